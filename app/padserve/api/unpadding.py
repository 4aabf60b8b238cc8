"""`padserve.unpad`."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar, overload

from padserve.api.arrays.reading import read_array
from padserve.api.types import Axes, Scale
from padserve.core.content import Unpadding
from padserve.core.dtypes import Array


class _Sliceable(Protocol):
    @property
    def shape(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


_Tensor = TypeVar("_Tensor", bound=_Sliceable)
_Pairs = Sequence[Sequence[int]]


@overload
def unpad(y: _Tensor, paddings: _Pairs, *, scale: Scale = 1, axes: Axes | None = None) -> _Tensor: ...
@overload
def unpad(y: _Tensor, paddings: Sequence[_Pairs], *, scale: Scale = 1, axes: Axes | None = None) -> list[_Tensor]: ...
@overload
def unpad(
    y: Sequence[Any] | Array, paddings: Array | Sequence[Any], *, scale: Scale = 1, axes: Axes | None = None
) -> Array | list[Array]: ...
def unpad(
    y: _Tensor | Sequence[Any],
    paddings: _Pairs | Sequence[_Pairs] | Array,
    *,
    scale: Scale = 1,
    axes: Axes | None = None,
) -> _Tensor | Array | list[_Tensor] | list[Array]:
    """A view of all of `y` that overlaps the content, given the `paddings` that `pad` or `collate` returned.

    `scale` is how many times as long as the padded tensor `y` is: one number, or one for each pair. `axes` names the
    axis of `y` that each pair speaks of; by default they are the leading ones. For a batch the result is a list.
    """
    request = Unpadding.parse({"paddings": paddings, "scale": scale, "axes": axes})
    tensor: Any = y if hasattr(y, "shape") else read_array(y, "y")
    if request.is_for_items:
        return [tensor[(item, *index, ...)] for item, index in enumerate(request.contents(tensor.shape))]
    return tensor[(*request.content(tensor.shape), ...)]  # type: ignore[no-any-return]
