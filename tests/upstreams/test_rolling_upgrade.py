"""Two real Tritons go from version 1 to 2 under load, one after the other. No request is lost, and none is wrong."""

import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.upstream import pack, unpack
from tests.upstreams.whole.models import scale
from tools import upstreams
from tools.launcher import Server, wait_until

pytestmark = [pytest.mark.upstreams, pytest.mark.timeout(600)]
HERE = Path(__file__).parent / "whole"
FILE = """
upstream.model = "scale"
batch.max_size = 8
inputs.ids = { axes = 1, mask = "mask" }
outputs.scaled.unpad = "ids"
"""
CLIENTS = 12


def install(repository, version):
    """In place of any other."""
    shutil.rmtree(repository, ignore_errors=True)
    (repository / "scale" / version).mkdir(parents=True)
    (repository / "scale" / version / "model.py").symlink_to(HERE / "triton_model.py")
    shutil.copy(HERE / "triton/scale/config.pbtxt", repository / "scale")


@pytest.mark.parametrize("protocol", ["url", "grpc_url"])
def test_a_rolling_upgrade(tmp_path, protocol):
    repositories, seen, is_over = [tmp_path / "first", tmp_path / "second"], Counter(), threading.Event()
    for repository in repositories:
        install(repository, "1")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/batched.toml").write_text(FILE)

    def client(seed):
        """Some requests are split into batches, and over REST some pass through."""
        rng = np.random.default_rng(seed)
        name = "scale" if seed < 2 and protocol == "url" else "batched"
        while not is_over.is_set():
            ids = rng.integers(1, 1000, (rng.choice([1, 1, 2, 20]), rng.integers(1, 30)))
            body, headers = pack({"ids": ids, "mask": np.ones_like(ids)}, "inputs")
            reply = gateway.http.post(f"/v2/models/{name}/infer", content=body, headers=headers)
            if not reply.is_success:
                seen[name, reply.status_code, reply.text] += 1
                continue
            outputs, document = unpack(reply.content, reply.headers, "outputs")
            expected = scale(document["model_version"], ids, np.ones_like(ids))
            is_right = all(np.array_equal(outputs[key], array) for key, array in expected.items())
            seen[document["model_version"] if is_right else "wrong"] += 1

    def await_answers(version):
        before = seen[version]
        wait_until(lambda: seen[version] > before + 200 or any(each.done() for each in clients), 120)

    with (
        upstreams.triton(repositories[0], with_example=False) as first,
        upstreams.triton(repositories[1], with_example=False) as second,
        Server(
            "--models", tmp_path / "models", "--upstream", f"{getattr(first, protocol)},{getattr(second, protocol)}"
        ) as gateway,
        ThreadPoolExecutor(CLIENTS) as threads,
    ):
        clients = [threads.submit(client, seed) for seed in range(CLIENTS)]
        try:
            for replica, repository in zip((first, second), repositories, strict=True):
                await_answers("1" if replica is first else "2")
                replica.stop()
                install(repository, "2")
                replica.start()
            await_answers("2")
        finally:
            is_over.set()
        for each in clients:
            each.result()
        assert seen.keys() == {"1", "2"}, seen
        assert gateway.metric("padserve_gateway_batch_rows_count") < gateway.metric("padserve_gateway_batch_rows_sum")
        assert "Traceback" not in gateway.log
