"""The `padserve` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

from typing import Any

import click

from padserve import __version__
from padserve.cli.bench import bench
from padserve.cli.devices import devices
from padserve.cli.inspect import inspect
from padserve.cli.letterbox import letterbox
from padserve.cli.pad import pad
from padserve.cli.probe import probe
from padserve.cli.serve import serve
from padserve.cli.verify import verify
from padserve.errors import PadError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PadError as error:
            raise click.ClickException(error.message) from None
        except MemoryError:
            raise click.ClickException("there is not enough memory for a tensor of that size") from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}" if error.filename else str(error)
            ) from None


@click.group(
    cls=_Commands,
    commands=[serve, pad, letterbox, inspect, probe, verify, devices, bench],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="padserve", message="%(prog)s %(version)s")
def main() -> None:
    """Tensor padding, in process and as a remote accelerator.

    \b
    Examples:
      padserve serve --port 8000
      padserve pad in.npy out.npy --paddings 1,1,2,2 --mode reflect
      padserve letterbox photo.jpg box.png --size 640
      padserve inspect model.tflite
    """
