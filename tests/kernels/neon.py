"""`make test-neon`: cross-compile the kernels, and check them against the reference under QEMU."""

import os
import shutil
import sys
import tempfile

from tests.kernels.cases import all_plans, build_driver, compare_with_reference

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def main():
    plans = all_plans(4000)
    if absent := [name for name in (COMPILER, EMULATOR) if not shutil.which(name)]:
        print(
            f"skipped: {' and '.join(absent)} missing (Debian: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)"
        )
        print(f"0 passed, 0 failed, {len(plans)} skipped")
        return bool(os.environ.get("PADSERVE_TEST_STRICT"))
    with tempfile.TemporaryDirectory() as folder:
        build_driver(COMPILER, f"{folder}/driver", "-O2", "-static")
        wrong = compare_with_reference([EMULATOR, f"{folder}/driver"], plans)
    failed = {*wrong["neon"], *wrong["portable"]}
    for plan in list(failed)[:20]:
        print("wrong:", plan)
    print(f"{len(plans) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
