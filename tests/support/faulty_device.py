"""`padserve serve` with one pretend OpenCL device, which does as the file named by FAULT_FILE says."""

import os
import time
from pathlib import Path

from padserve.backends import supervisor
from padserve.backends.costs import Cost, Costs
from padserve.backends.discovery import Device
from padserve.backends.reference import ReferenceBackend
from padserve.cli import main
from padserve.service import service

FAULT = Path(os.environ["FAULT_FILE"])


class Pretend(ReferenceBackend):
    name, device = "opencl", "pretend"

    def prepare(self, plans, specialise=False):
        while FAULT.read_text() == "hang":
            time.sleep(0.05)
        if FAULT.read_text() == "fail":
            raise RuntimeError("CL_OUT_OF_RESOURCES")
        return super().prepare(plans)


service.list_safe_devices = lambda selector, threads: [Device("pretend", Pretend)]
supervisor.measure_costs = lambda cpu, device: Costs(Cost(1, 1), Cost(0, 0))
supervisor.FIRST_RETEST_SECONDS = supervisor.LAST_RETEST_SECONDS = 0.2
main()
