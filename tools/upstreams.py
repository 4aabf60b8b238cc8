"""Starts real model servers, each from the venv that the Makefile makes for it, and padserve in front of them."""

import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tools.launcher import Process, Server, free_port

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples" / "gateway"
MINILM = (EXAMPLE / "models" / "minilm.toml").read_text()


class ModelServer(Process):
    def __init__(self, command: Sequence[object], port: int, grpc_port: int, **options: Any) -> None:
        self.grpc_port, self.grpc_url = grpc_port, f"grpc://127.0.0.1:{grpc_port}"
        super().__init__(command, port, **options)


def triton(
    *more_models: Path, prefix: Sequence[object] = (), with_example: bool = True, venv: str = ".venv-triton"
) -> ModelServer:
    """It serves the example's MiniLM, and the model repositories in `more_models`."""
    port, grpc_port = free_port(), free_port()
    command = [
        *(*prefix, ROOT / venv / "bin/python", EXAMPLE / "run_triton.py", "--allow-metrics=false"),
        *("--http-address=127.0.0.1", f"--http-port={port}", "--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"),
        *(f"--model-repository={folder}" for folder in [EXAMPLE / "triton"] * with_example + list(more_models)),
    ]
    return ModelServer(command, port, grpc_port, ready_path="/v2/health/ready")


def mlserver(models: Path, imports: Path = EXAMPLE / "triton/minilm/1", ready_model: str = "minilm") -> ModelServer:
    """Its models may import the modules in `imports`."""
    port, grpc_port = free_port(), free_port()
    settings = {"HOST": "127.0.0.1", "HTTP_PORT": port, "GRPC_PORT": grpc_port, "PARALLEL_WORKERS": 0}
    settings |= {"METRICS_ENDPOINT": "", "METRICS_DIR": tempfile.gettempdir(), "DEBUG": "false"}
    env = {f"MLSERVER_{name}": str(value) for name, value in settings.items()}
    env["PYTHONPATH"] = str(imports)
    command = [ROOT / ".venv-mlserver/bin/mlserver", "start", models]
    return ModelServer(command, port, grpc_port, env=env, ready_path=f"/v2/models/{ready_model}/ready")


def kserve(program: Path) -> ModelServer:
    """`program` starts KServe's own server with its models."""
    port, grpc_port = free_port(), free_port()
    command = [ROOT / ".venv-kserve/bin/python", program, "--http_port", port, "--grpc_port", grpc_port]
    return ModelServer(command, port, grpc_port, ready_path="/v2/health/ready")


@contextmanager
def gateway(
    url: str | list[str], *flags: object, prefix: Sequence[object] = (), python: str = sys.executable, **models: str
) -> Iterator[Server]:
    """padserve with these named models, each given as its file's text, in which `url` replaces the upstream's."""
    with tempfile.TemporaryDirectory(prefix="padserve-models-") as folder:
        for name, text in models.items():
            Path(folder, f"{name}.toml").write_text(re.sub(r"(?m)^(default_)?url = .*", f"url = {url!r}", text))
        with Server("--models", folder, *flags, prefix=prefix, python=python) as server:
            yield server
