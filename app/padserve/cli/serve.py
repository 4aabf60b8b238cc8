"""`padserve serve`."""

import logging
import os
import sys
from typing import Any

import click

from padserve.errors import InvalidRequest

_FLAGS = [
    ("host", "ADDRESS", "Where to listen. [127.0.0.1]"),
    ("port", "PORT", "[8000]"),
    ("grpc-port", "PORT", "Serve Open Inference over gRPC too, on --host. Needs padserve[grpc]."),
    ("uds", "PATH", "Listen on a Unix socket instead."),
    ("workers", "N", "Processes. [1]"),
    ("threads", "N", "Kernel threads in each process. [the CPUs on offer, shared among the workers]"),
    ("max-body-bytes", "SIZE", "Of a request, also once decompressed. [256MiB]"),
    ("max-output-bytes", "SIZE", "Of any layer's output. [512MiB]"),
    ("max-inflight-bytes", "SIZE", "Requests and replies held at once, per process. [1GiB]"),
    ("queue-timeout", "SECONDS", "How long a request waits its turn before a 503. [10]"),
    ("stall-timeout", "SECONDS", "How long an upload or a reply may make no progress. [30]"),
    ("device-timeout", "SECONDS", "An OpenCL device that makes no progress for this long counts as hung. [10]"),
    ("api-key", "KEY", "Require Authorization: Bearer KEY. The variable keeps it out of the process list."),
    ("models", "DIR", "Load the .toml, .tflite and .onnx files there as named models."),
    ("upstream-api-key", "KEY", "The bearer key of --upstream. A client's own is never sent on."),
    ("upstream-timeout", "SECONDS", "How long a request that passes through may make no progress. [300]"),
    ("opencl-device", "NAME", "Use only this OpenCL device: an index, or part of its name. [all]"),
    ("tls-cert", "FILE", "Serve HTTPS, and gRPC over TLS, with this PEM certificate."),
    ("tls-key", "FILE", "Its key, unless the certificate's file holds it."),
    ("log-level", "LEVEL", "debug, info, warning or error. [info]"),
]


@click.command(
    params=[
        *(click.Option([f"--{name}"], metavar=metavar, help=text) for name, metavar, text in _FLAGS),
        click.Option(["--cors-origin"], multiple=True, metavar="ORIGIN", help="Let its pages call. May be repeated."),
        click.Option(
            ["--upstream"],
            multiple=True,
            metavar="URL",
            help="The model server behind padserve, which gets what padserve does not answer. May be repeated.",
        ),
        click.Option(["--watch-models"], is_flag=True, help="Load --models again when it changes, as SIGHUP does."),
        click.Option(["--access-log"], is_flag=True, help="Log every request, not only those that fail."),
        click.Option(["--compress-replies"], is_flag=True, help="On /v2, for a client that accepts just one encoding."),
    ]
)
def serve(**flags: Any) -> None:
    """Run the server.

    Every flag is also a variable: --max-body-bytes is PADSERVE_MAX_BODY_BYTES.

    \b
    Examples:
      padserve serve --models examples/models
      PADSERVE_API_KEY=secret padserve serve --host 0.0.0.0 --workers 4
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here uses it, and each of its threads takes memory
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # its own lines are not JSON
    from padserve.server.run import run
    from padserve.service.settings import read_settings

    try:
        settings = read_settings(**{name: value for name, value in flags.items() if value})
    except InvalidRequest as error:
        name = str(error.field)
        raise click.UsageError(
            error.message.replace(name, f"--{name.replace('_', '-')} (PADSERVE_{name.upper()})", 1)
        ) from None
    code = run(settings)
    logging.shutdown()
    sys.stdout.flush()
    os._exit(code)  # a driver that is building, or hung, can crash or block the ordinary way out
