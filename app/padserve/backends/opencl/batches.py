"""Pads many small items in one launch, each by its own plan."""

from collections.abc import Iterator, Sequence

from padserve.backends.opencl.geometry import Geometry
from padserve.backends.opencl.grids import Extent, make_grid
from padserve.backends.opencl.lanes import Lane
from padserve.backends.opencl.launch import upload_table
from padserve.backends.opencl.programs import Programs
from padserve.core.dtypes import Array
from padserve.core.memory import Memory, as_bytes


def group_items(geometries: Sequence[Geometry], items: Sequence[Memory], capacity: int) -> Iterator[range]:
    """Runs of items whose inputs fit the capacity together, and their outputs too. Each item must fit alone."""
    first = input_bytes = 0
    for index, geometry in enumerate(geometries):
        input_bytes += geometry.input_bytes * (index == first or items[index] is not items[index - 1])
        if max(input_bytes, (index + 1 - first) * geometry.output_bytes) > capacity:
            yield range(first, index)
            first, input_bytes = index, geometry.input_bytes
    yield range(first, len(geometries))


def start_group(
    programs: Programs,
    geometries: Sequence[Geometry],
    fill: bytes,
    items: Sequence[Memory],
    out: Array,
    lane: Lane,
    group: range,
) -> None:
    pinned, used, plans = lane.pinned(), 0, []
    for index in group:
        geometry = geometries[index]
        if index == group.start or items[index] is not items[index - 1]:  # Tiles share an input, which is sent once.
            start, used = used, used + geometry.input_bytes
            pinned[start:used] = as_bytes(items[index])
        plans.append(geometry.fields(32, source_offset=start))
    lane.start_upload(used)
    slot = geometries[0].output_bytes
    buffers = (lane.scratch(0), lane.scratch(1), upload_table(programs.context, plans, 32, fill))
    grid = make_grid(32, Extent(range(used)), Extent(range(slot)))
    programs.general(32).launch(lane.queue, buffers, *grid, len(group))
    lane.start_download(1, out[group.start * slot : group.stop * slot])
