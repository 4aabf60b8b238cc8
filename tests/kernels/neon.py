"""`make test-neon`: cross-compile the kernels, and check them against the reference under QEMU."""

import os
import shutil
import sys
import tempfile

from tests.kernels.cases import all_plans, build_driver, compare_with_reference
from tests.kernels.letterboxes import compare_letterboxes
from tests.support.letterboxes import draw_letterboxes

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def main():
    plans, letterboxes = all_plans(4000), list(draw_letterboxes(1500, seed=5))
    count = len(plans) + len(letterboxes)
    if absent := [name for name in (COMPILER, EMULATOR) if not shutil.which(name)]:
        print(
            f"skipped: {' and '.join(absent)} missing (Debian: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)"
        )
        print(f"0 passed, 0 failed, {count} skipped")
        return bool(os.environ.get("PADSERVE_TEST_STRICT"))
    with tempfile.TemporaryDirectory() as folder:
        build_driver(COMPILER, f"{folder}/driver", "-O2", "-static")
        command = [EMULATOR, f"{folder}/driver"]
        results = compare_with_reference(command, plans), compare_letterboxes(command, letterboxes)
    failed = {case for wrong in results for name in ("neon", "portable") for case in wrong[name]}
    for case in list(failed)[:20]:
        print("wrong:", case)
    print(f"{count - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
