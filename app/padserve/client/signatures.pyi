"""The types of the clients' methods whose result depends on their arguments.

Each protocol takes its results as type parameters, so that it serves the client that awaits them too.
"""

from collections.abc import Coroutine, Iterable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from padserve.api.types import (
    Amounts,
    AnyKeywords,
    Axes,
    ItemKeywords,
    Items,
    LetterboxKeywords,
    Mappings,
    Mask,
    NoMask,
    OnePicture,
    PadKeywords,
    Pairs,
    Pictures,
    SampleKeywords,
    Tuples,
)
from padserve.core.dtypes import Array
from padserve.core.placement import Placement

_T = TypeVar("_T")
_Awaited: TypeAlias = Coroutine[Any, Any, _T]

class _PadKeywords(PadKeywords, total=False):
    model: str | None
    out: Array | None

_One = TypeVar("_One", covariant=True)
_Two = TypeVar("_Two", covariant=True)
_Dict = TypeVar("_Dict", covariant=True)
_Tuple = TypeVar("_Tuple", covariant=True)

class _Pad(Protocol[_One, _Two]):
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[_PadKeywords],
    ) -> _One: ...
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[True],
        **keywords: Unpack[_PadKeywords],
    ) -> _Two: ...

Pad: TypeAlias = _Pad[Array, tuple[Array, Pairs]]
AsyncPad: TypeAlias = _Pad[_Awaited[Array], _Awaited[tuple[Array, Pairs]]]

class _Collate(Protocol[_One, _Two, _Dict, _Tuple]):
    @overload
    def __call__(
        self, tensors: Iterable[Any], *, return_paddings: Literal[True], **keywords: Unpack[AnyKeywords]
    ) -> _Tuple: ...
    @overload
    def __call__(self, tensors: Mappings, **keywords: Unpack[SampleKeywords]) -> _Dict: ...
    @overload
    def __call__(self, tensors: Items, *, mask: NoMask = None, **keywords: Unpack[ItemKeywords[Array]]) -> _One: ...
    @overload
    def __call__(self, tensors: Items, *, mask: Mask, **keywords: Unpack[ItemKeywords[Array]]) -> _Two: ...
    @overload
    def __call__(self, tensors: Tuples, **keywords: Unpack[SampleKeywords]) -> _Tuple: ...

Collate: TypeAlias = _Collate[Array, tuple[Array, Array], dict[str, Any], tuple[Any, ...]]
AsyncCollate: TypeAlias = _Collate[
    _Awaited[Array], _Awaited[tuple[Array, Array]], _Awaited[dict[str, Any]], _Awaited[tuple[Any, ...]]
]

class _LetterboxKeywords(LetterboxKeywords, total=False):
    model: str | None
    out: Array | None

class _Letterbox(Protocol[_One, _Two, _Tuple]):
    @overload
    def __call__(
        self,
        picture: OnePicture,
        size: Axes | None = None,
        *,
        regions: None = None,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> _One: ...
    @overload
    def __call__(
        self,
        picture: OnePicture | Pictures,
        size: Axes | None = None,
        *,
        regions: ArrayLike | None = None,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> _Two: ...
    @overload
    def __call__(
        self,
        picture: OnePicture | Pictures,
        size: Axes | None = None,
        *,
        regions: ArrayLike | None = None,
        return_mask: bool,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> _Tuple: ...

_Placed: TypeAlias = tuple[Array, Placement]
_PlacedBatch: TypeAlias = tuple[Array, list[Placement]]
Letterbox: TypeAlias = _Letterbox[_Placed, _PlacedBatch, tuple[Any, ...]]
AsyncLetterbox: TypeAlias = _Letterbox[_Awaited[_Placed], _Awaited[_PlacedBatch], _Awaited[tuple[Any, ...]]]
