import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from padserve.errors import MalformedBody, TooLarge
from padserve.models.onnx.process import READER
from tests.models.running import only_operator
from tests.support.needs import need_module

need_module("onnx")

from tests.models.onnx_cases import GOOD  # noqa: E402

DATA, LAYER = GOOD["opset 18"]


@pytest.mark.parametrize(
    ("death", "refusal", "cause"), [(signal.SIGSEGV, MalformedBody, "crashed"), (signal.SIGPROF, TooLarge, "8 s")]
)
def test_a_child_that_dies_on_a_file_costs_one_refusal(death, refusal, cause, monkeypatch):
    only_operator(DATA)
    child = READER._child
    monkeypatch.setattr(child.connection, "send", lambda _: child.process.send_signal(death))
    with pytest.raises(refusal, match=cause):
        only_operator(DATA)
    assert only_operator(DATA)["layer"] == LAYER


def test_a_child_that_died_while_idle_is_replaced():
    only_operator(DATA)
    READER._child.process.kill()
    READER._child.process.wait()
    assert only_operator(DATA)["layer"] == LAYER


def test_an_idle_child_is_stopped(monkeypatch):
    only_operator(DATA)
    process = READER._child.process
    monkeypatch.setattr("padserve.models.onnx.process._IDLE_SECONDS", 0)
    only_operator(DATA)
    READER._idle_timer.join()
    assert process.returncode is not None


def test_each_thread_gets_its_own_answer():
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(only_operator, [data for data, _ in GOOD.values()])
    assert [operator["layer"] for operator in found] == [layer for _, layer in GOOD.values()]


def test_the_libraries_stay_out_of_the_calling_process():
    code = (
        "import sys, padserve.repository.files as named; named.inspect_model(sys.stdin.buffer.read());"
        "print({'onnx', 'tflite', 'flatbuffers'} & sys.modules.keys())"
    )
    result = subprocess.run([sys.executable, "-c", code], input=DATA, capture_output=True, check=True)
    assert (result.stdout, result.stderr) == (b"set()\n", b"")
