"""Estimates of the NEON inner loops from llvm-mca, for want of an Arm board. They assume that all data is in L1.

Also the instructions that whole pads execute on AArch64 and ARMv7, counted under QEMU.
"""

import argparse
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator

import numpy as np
from tabulate import tabulate
from timing import HERE, Workload, load_workloads, show

from padserve.core.plan import MODES

CORES = ("cortex-a72", "neoverse-n1")
FUNCTIONS = ("copy_long", "fill", "table_blocks", "rows", "reverse", "splat", "transpose")
COUNTED = ("RGB to RGBA", "tiny rows NCHW", "reflect image NHWC", "large batch")
# The compiler, its flags for neon.c, and the emulator.
TARGETS = {
    "AArch64": ("aarch64-linux-gnu-gcc", (), "qemu-aarch64"),
    "ARMv7": ("arm-linux-gnueabihf-gcc", ("-march=armv7-a", "-mfpu=neon"), "qemu-arm"),
}
_COUNTED_BYTES = 200_000
_VECTORS_STORED = {"str": 1, "stur": 1, "stp": 2}


def inner_loops(assembly: str) -> Iterator[tuple[str, list[str]]]:
    """Each run of instructions from a label to a branch back to it, with its function."""
    function, label, lines = "", "", []
    for line in assembly.splitlines():
        if found := re.fullmatch(r"([\w.]+):", line):
            label, lines = found[1], []
            function = function if label.startswith(".") else label.partition(".")[0]
        elif re.match(r"\t[a-z]", line):
            lines.append(line)
            if line.split()[-1] == label and not any(line.split()[0] == "bl" for line in lines):
                yield function, lines.copy()


def cycles(mca: str, core: str, lines: list[str]) -> float:
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    report = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 200


def build(compiler: str, neon_flags: tuple[str, ...], program: str) -> None:
    kernels = HERE.parent / "kernels/cpu"
    subprocess.run([compiler, "-O2", *neon_flags, "-c", kernels / "neon.c", "-o", f"{program}.o"], check=True)
    sources = [path for path in (*kernels.glob("*.c"), *kernels.glob("letterbox/*.c")) if path.name != "neon.c"]
    sources += [f"{program}.o", HERE / "repeat_pad.c"]
    subprocess.run([compiler, "-O2", "-static", "-pthread", f"-I{kernels}", *sources, "-o", program], check=True)


def instructions_a_byte(emulator: str, program: str, instruction_set: int, workload: Workload) -> float:
    """What a second run adds to QEMU's log of single steps. The outer axes are cut short, since that log is slow."""
    width, shape, paddings = np.dtype(workload["dtype"]).itemsize, list(workload["shape"]), workload["paddings"]

    def output_bytes() -> int:
        return width * math.prod(length + sum(pair) for length, pair in zip(shape, paddings, strict=True))

    for axis in range(len(shape) - 1):
        shape[axis] = min(shape[axis], max(shape[axis] * _COUNTED_BYTES // output_bytes(), sum(paddings[axis]) * 4, 1))
    axes = [number for length, pair in zip(shape, paddings, strict=True) for number in (length, *pair)]
    arguments = [str(number) for number in (instruction_set, MODES.index(workload["mode"]), width, *axes)]

    def steps(repeats: str) -> int:
        command = [emulator, "-singlestep", "-d", "exec,nochain", program, repeats, *arguments]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            count = sum(1 for _ in process.stderr)
        assert process.returncode == 0, command
        return count

    return (steps("2") - steps("1")) / output_bytes()


def count_instructions() -> None:
    workloads = [item for item in load_workloads(HERE / "workloads.jsonl", "cpu") if item["name"] in COUNTED]
    rows = [{"workload": workload["name"]} for workload in workloads]
    with tempfile.TemporaryDirectory() as folder:
        for target, (compiler, flags, emulator) in TARGETS.items():
            build(compiler, flags, f"{folder}/pad")
            for row, workload in zip(rows, workloads, strict=True):
                row[f"{target}, NEON"] = instructions_a_byte(emulator, f"{folder}/pad", 0, workload)
                if target == "ARMv7":
                    row[f"{target}, plain C"] = instructions_a_byte(emulator, f"{folder}/pad", 1, workload)
    show("Instructions for each byte of output", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-19", help="before LLVM 17, both cores share one model")
    parser.add_argument("--show", action="store_true", help="print each loop")
    options = parser.parse_args()
    compile_neon = ["aarch64-linux-gnu-gcc", "-O2", "-S", "-o", "-", HERE.parent / "kernels/cpu/neon.c"]
    groups: dict[tuple[str, bool], list[list[float]]] = {}
    for function, lines in inner_loops(subprocess.run(compile_neon, capture_output=True, text=True, check=True).stdout):
        words = [line.split() for line in lines]
        stored = 16 * sum(_VECTORS_STORED.get(w[0], 0) for w in words if w[1].startswith("q") and "[sp," not in w)
        if function in FUNCTIONS and stored:
            shuffles = any(word[0] in ("tbl", "tbx") for word in words)
            groups.setdefault((function, shuffles), []).append([stored / cycles(options.mca, c, lines) for c in CORES])
            if options.show:
                print(function, *lines, sep="\n")
    rows = [
        [function, "yes" * shuffles, len(loops), *(f"{min(r):.1f} to {max(r):.1f}" for r in zip(*loops, strict=True))]
        for (function, shuffles), loops in groups.items()
    ]
    print(tabulate(rows, ["function", "shuffles", "loops", *(f"bytes a cycle, {core}" for core in CORES)], "github"))
    count_instructions()


if __name__ == "__main__":
    main()
