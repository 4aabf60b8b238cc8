import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import padserve
from padserve.backends import supervisor
from padserve.backends.costs import Cost, Costs
from padserve.backends.discovery import Device
from padserve.backends.processors import cpus_on_offer
from padserve.backends.reference import ReferenceBackend
from padserve.backends.registry import Registry
from tests.support.server import wait_until

LARGE = np.arange(1 << 20, dtype=np.int32)


class Flaky(ReferenceBackend):
    """Its kernels call `fault`, if that is set."""

    name, device = "opencl", "flaky"
    fault = None
    calls = 0

    def prepare(self, plans, specialise=False):
        kernel = super().prepare(plans)

        def run(source, out):
            Flaky.calls += 1
            return Flaky.fault() if Flaky.fault else kernel(source, out)

        return run


def break_down():
    raise padserve.BackendFailed("CL_OUT_OF_RESOURCES")


@pytest.fixture
def registry(monkeypatch):
    """Calls in process get a device that `auto` prefers."""
    monkeypatch.setattr(supervisor, "measure_costs", lambda cpu, device: Costs(Cost(1, 1), Cost(0, 0)))
    monkeypatch.setattr(supervisor, "FIRST_RETEST_SECONDS", 60)
    monkeypatch.setattr(Flaky, "fault", None)
    flaky = Registry(1, lambda: [Device("flaky", Flaky)])
    for module in ("graph", "arrays.host"):
        monkeypatch.setattr(f"padserve.api.{module}.local_registry", lambda: flaky)
    assert flaky.choose("opencl").device == "flaky"
    yield flaky
    flaky.close()


def configure(backend="auto"):
    return padserve.Graph([padserve.PadLayer(1)]).configure(LARGE.shape, LARGE.dtype, backend=backend)


@pytest.mark.parametrize("call", [lambda: configure()(LARGE)[1:-1], lambda: padserve.collate([LARGE])[0]])
def test_auto_falls_back_and_a_failed_device_is_not_chosen_again(registry, call):
    Flaky.fault, Flaky.calls = break_down, 0
    for _ in range(3):
        np.testing.assert_array_equal(call(), LARGE)
    assert Flaky.calls == 1
    assert configure().backend == "cpu"
    with pytest.raises(padserve.BackendFailed, match="CL_OUT_OF_RESOURCES"):
        configure("opencl")


def test_threads_that_fail_over_together(registry):
    run, together = configure(), threading.Barrier(4)
    Flaky.fault = lambda: (together.wait(20), break_down())
    with ThreadPoolExecutor(4) as threads:
        assert all(np.array_equal(result, np.pad(LARGE, 1)) for result in threads.map(run, [LARGE] * 4))
    assert run.backend == "cpu"


def test_a_device_is_taken_back_once_it_works(registry, monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_RETEST_SECONDS", 0.01)
    run, Flaky.fault = configure("opencl"), break_down
    with pytest.raises(padserve.BackendFailed):
        run(LARGE)
    Flaky.fault = None
    wait_until(lambda: registry.statuses()[1].available)
    np.testing.assert_array_equal(run(LARGE), np.pad(LARGE, 1))


def test_a_job_too_large_for_a_device_leaves_it_in_service(registry):
    def refuse():
        raise padserve.TooLarge("past its largest buffer")

    Flaky.fault = refuse
    np.testing.assert_array_equal(configure()(LARGE), np.pad(LARGE, 1))
    assert registry.statuses()[1].available


def run_script(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100, check=False)
    assert done.returncode == 0, done.stderr


FORK = """
import os, signal, sys, threading, time
import padserve

def in_child(call):
    if not (pid := os.fork()):
        signal.alarm(30)
        call()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def test_opencl_in_a_forked_child_is_refused(opencl):
    run_script(
        FORK
        + """
import pytest
run = padserve.Graph([padserve.PadLayer(1)]).configure([1], "int64", backend="opencl")
assert run([5]).tolist() == [0, 5, 0]

def child():
    named = {"backend": "opencl"}
    for call in (lambda: run([5]), lambda: padserve.pad([5], 2, **named), lambda: padserve.collate([[5]], **named)):
        with pytest.raises(padserve.BackendUnavailable, match="forked.*spawn"):
            call()
    assert padserve.pad([5], 1).tolist() == [0, 5, 0]

in_child(child)
assert run([6]).tolist() == [0, 6, 0]
"""
    )


@pytest.mark.parametrize("module", ["numpy", "padserve.core.layer", "pydantic.plugin._loader"])
def test_a_fork_during_another_threads_first_pad(module):
    run_script(
        FORK
        + f"""
importing = threading.Event()

def linger(event, arguments):
    if event == "exec" and not importing.is_set() and getattr(sys.modules.get("{module}"), "__spec__", None):
        importing.set()
        time.sleep(0.3)

sys.addaudithook(linger)
threading.Thread(target=lambda: padserve.pad([1], 1)).start()
assert importing.wait(30)
in_child(lambda: padserve.pad([1], 1))
"""
    )


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/system.slice/a.service", {"system.slice/a.service/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("4:cpu,cpuacct:/docker/1f\n3:memory:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("4:cpuacct,cpu:/a.service", {"cpu/a.service/cpu.cfs_quota_us": "50000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_the_cpu_quota(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    periods = {name.replace("quota", "period"): "100000" for name in files if "quota" in name}
    below = {f"sys/fs/cgroup/{name}": text for name, text in (files | periods).items()}
    for name, text in {"proc/self/cgroup": groups, **below}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpus_on_offer(tmp_path) == expected
