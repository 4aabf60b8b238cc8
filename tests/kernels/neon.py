"""`make test-neon`: cross-compile the kernels for AArch64 and ARMv7, and check them under QEMU."""

import os
import shutil
import sys
import tempfile

from tests.kernels.cases import all_plans, build_driver, compare_with_reference
from tests.kernels.letterboxes import compare_letterboxes, compare_maps
from tests.support.letterboxes import draw_antialiased, draw_frames, draw_letterboxes
from tests.support.pillow import pillow_cases

# The compiler, the emulator, and Debian's packages of the first.
TARGETS = (
    ("aarch64-linux-gnu-gcc", "qemu-aarch64", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"),
    ("arm-linux-gnueabihf-gcc", "qemu-arm", "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross"),
)
ARMV7_NEON = ("-march=armv7-a", "-mfpu=neon")  # As in CMakeLists.txt.
WITHOUT_NEON = ("-cpu", "cortex-a9,neon=off")
WITHOUT_DOT_PRODUCTS = ("-cpu", "cortex-a72")


def find_failures(compiler, emulator, plans, letterboxes):
    is_armv7 = emulator == "qemu-arm"
    with tempfile.TemporaryDirectory() as folder:
        driver = f"{folder}/driver"
        build_driver(compiler, driver, "-O2", "-static", neon_flags=ARMV7_NEON * is_armv7)
        results = (
            compare_with_reference([emulator, driver], plans),
            compare_letterboxes([emulator, driver], letterboxes),
            compare_maps([emulator, driver]),
        )
        failed = {case for wrong in results for name in ("neon", "portable") for case in wrong[name]}
        if is_armv7:
            command = [emulator, *WITHOUT_NEON, driver]
            for wrong in compare_with_reference(command, plans[::20]), compare_letterboxes(command, letterboxes[::20]):
                assert list(wrong) == ["portable"], f"a processor without NEON is given {list(wrong)}"
                failed.update(wrong["portable"])
        else:
            antialiased = [case for case in letterboxes if "antialias" in case[1]]
            failed.update(compare_letterboxes([emulator, *WITHOUT_DOT_PRODUCTS, driver], antialiased)["neon"])
    return failed


def main():
    plans, letterboxes = all_plans(4000), [*draw_letterboxes(800, seed=5), *draw_frames(1000, seed=5)]
    letterboxes += [*pillow_cases(300, seed=5), *draw_antialiased(400, seed=5)]
    count, failed, skipped = len(plans) + len(letterboxes), 0, 0
    for compiler, emulator, packages in TARGETS:
        if absent := [name for name in (compiler, emulator) if not shutil.which(name)]:
            print(f"skipped: {' and '.join(absent)} missing (Debian: {packages} qemu-user)")
            skipped += count
            continue
        failures = find_failures(compiler, emulator, plans, letterboxes)
        for case in list(failures)[:20]:
            print(f"wrong under {emulator}:", case)
        failed += len(failures)
    print(f"{count * len(TARGETS) - failed - skipped} passed, {failed} failed" + f", {skipped} skipped" * bool(skipped))
    return bool(failed or (skipped and os.environ.get("PADSERVE_TEST_STRICT")))


if __name__ == "__main__":
    sys.exit(main())
