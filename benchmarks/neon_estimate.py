"""Estimates of the NEON inner loops from llvm-mca, for want of an Arm board. They assume that all data is in L1."""

import argparse
import re
import subprocess
from collections.abc import Iterator

from tabulate import tabulate
from timing import HERE

CORES = ("cortex-a72", "neoverse-n1")
FUNCTIONS = ("copy_long", "fill", "table_blocks", "rows", "reverse", "splat", "streamed")
_VECTORS_STORED = {"str": 1, "stur": 1, "stp": 2, "stnp": 2}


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


if __name__ == "__main__":
    main()
