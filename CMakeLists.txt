cmake_minimum_required(VERSION 3.18)
project(padserve LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS kernels/cpu/*.c kernels/cpu/*/*.c)
Python_add_library(_native MODULE WITH_SOABI ${sources})
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
# -O2, because at -O3 compilers vectorise and unroll loops that were shaped by hand.
target_compile_options(_native PRIVATE -O2 -Wall -Wextra)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads)

install(TARGETS _native DESTINATION padserve)
install(DIRECTORY kernels/opencl kernels/cuda DESTINATION padserve/kernels)
