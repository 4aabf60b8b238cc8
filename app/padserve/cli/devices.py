"""`padserve devices`."""

import json

import click


@click.command()
@click.option("--opencl-device", envvar="PADSERVE_OPENCL_DEVICE", metavar="NAME", help="An index, or part of a name.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def devices(opencl_device: str | None, as_json: bool) -> None:
    """Self-test this machine's backends, and say why any does not work.

    \b
    Example:
      padserve devices --json
    """
    from tabulate import tabulate

    from padserve.backends.probe import list_safe_devices
    from padserve.backends.registry import Registry

    registry = Registry(1, lambda: list_safe_devices(opencl_device))
    registry.test_host_backends()
    registry.open_devices()
    statuses = registry.statuses()
    if as_json:
        click.echo(json.dumps({"backends": [status._asdict() for status in statuses]}, indent=2))
    else:
        rows = [(s.name, s.device, "available" if s.available else f"unavailable: {s.reason}") for s in statuses]
        click.echo(tabulate(rows, ["backend", "device", "state"]))
