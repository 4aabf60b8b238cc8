cmake_minimum_required(VERSION 3.18)
project(padserve LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS kernels/cpu/*.c kernels/cpu/*/*.c)
Python_add_library(_native MODULE WITH_SOABI ${sources})
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
# -O2, because at -O3 compilers vectorise and unroll loops that were shaped by hand.
# A fused multiply-add would round antialiasing's weights differently from one processor to the next.
target_compile_options(_native PRIVATE -O2 -ffp-contract=off -Wall -Wextra)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads)

# On 32-bit Arm, NEON is optional: two files are built with it, and are chosen at run time. The compiler is asked, since
# a 32-bit system may run on a 64-bit kernel.
include(CheckSymbolExists)
check_symbol_exists(__arm__ "" IS_ARM32)
if(IS_ARM32)
  set_source_files_properties(kernels/cpu/neon.c kernels/cpu/antialias/neon.c
    PROPERTIES COMPILE_OPTIONS "-march=armv7-a;-mfpu=neon")
endif()

install(TARGETS _native DESTINATION padserve)
install(DIRECTORY kernels/opencl kernels/cuda DESTINATION padserve/kernels)
