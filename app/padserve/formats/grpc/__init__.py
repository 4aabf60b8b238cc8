"""Open Inference over gRPC: its messages, and the tensors in them. This needs the extra padserve[grpc]."""

from importlib.util import find_spec

from padserve.errors import InvalidRequest


def check_installed(user: str) -> None:
    """`user` is what asked for gRPC. This module alone can be imported without the extra."""
    if not all(find_spec(name) for name in ("grpc", "psutil", "google", "google.protobuf")):
        raise InvalidRequest(f'{user} needs the extra padserve[grpc]: run pip install ".[grpc]" in a clone of padserve')
