"""From `import` to a first letterbox, each time in a new process that has imported NumPy and nothing else."""

import os
import statistics
import subprocess
import sys
import tempfile

from timing import processor, show

PROGRAMS = {
    "OpenCV": "import cv2; cv2.copyMakeBorder(cv2.resize(frame, (640, 360)), 140, 140, 0, 0, cv2.BORDER_CONSTANT)",
    "padserve": "import padserve; padserve.letterbox(frame, 640)",
    "pydantic alone, with one field": "import pydantic; pydantic.create_model('Fields', size=int)(size=640)",
}
TIMED = """
import time, numpy
frame, start = numpy.ones((1080, 1920, 3), numpy.uint8), time.perf_counter()
{}
print(1000 * (time.perf_counter() - start))
"""

if __name__ == "__main__":
    times: dict[str, list[float]] = {name: [] for name in PROGRAMS}
    with tempfile.TemporaryDirectory() as folder:  # The first round compiles the bytecode, as an install would have.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(12):
            for name, program in PROGRAMS.items():
                command = [sys.executable, "-c", TIMED.format(program)]
                times[name].append(float(subprocess.check_output(command, env=environment)))
    show(processor(), [{"program": name, "ms": statistics.median(each[1:])} for name, each in times.items()])
