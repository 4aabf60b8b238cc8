"""Pads many small items in one launch, each by its own plan."""

from collections.abc import Iterator, Sequence

from padserve.backends.gpu.geometry import ORIGIN, Geometry
from padserve.backends.gpu.grids import Extent, make_grid
from padserve.backends.opencl.lanes import Lane, Lanes
from padserve.backends.opencl.launch import upload_table
from padserve.backends.opencl.programs import Programs
from padserve.core.dtypes import Array
from padserve.core.memory import Memory, as_bytes


def pad_in_groups(
    programs: Programs, lanes: Lanes, geometry: Geometry, fill: bytes, items: Sequence[Memory], out: Array
) -> None:
    """Each item must fit a lane alone."""
    plans, sizes, slot = geometry.plans(32), geometry.input_sizes, geometry.output_bytes

    def start_group(lane: Lane, group: range) -> None:
        pinned, used = lane.pinned(), 0
        for index in group:
            # Tiles share an input, which is sent once.
            if index == group.start or items[index] is not items[index - 1]:
                start, used = used, used + sizes[index]
                pinned[start:used] = as_bytes(items[index])
            plans[index, ORIGIN] += start
        lane.start_upload(used)
        table = upload_table(programs.context, plans[group.start : group.stop], fill)
        grid = make_grid(32, Extent(range(used)), Extent(range(slot)))
        programs.general(32).launch(lane.queue, (lane.scratch(0), lane.scratch(1), table), *grid, len(group))
        lane.start_download(1, out[group.start * slot : group.stop * slot])

    lanes.run(start_group, _group_items(items, sizes, slot, lanes.capacity))


def _group_items(items: Sequence[Memory], sizes: Sequence[int], slot: int, capacity: int) -> Iterator[range]:
    """Runs of items whose inputs fit the capacity together, and their outputs too."""
    first = input_bytes = 0
    for index, size in enumerate(sizes):
        input_bytes += size * (index == first or items[index] is not items[index - 1])
        if max(input_bytes, (index + 1 - first) * slot) > capacity:
            yield range(first, index)
            first, input_bytes = index, size
    yield range(first, len(items))
