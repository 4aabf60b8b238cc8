"""The types of the clients' methods whose result depends on their arguments."""

from collections.abc import Coroutine
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from padserve.api.types import (
    Amounts,
    Axes,
    CollateKeywords,
    Items,
    LetterboxKeywords,
    MappingKeywords,
    Mappings,
    Mask,
    NoMask,
    OnePicture,
    PadKeywords,
    Pairs,
    Pictures,
    Samples,
    TupleKeywords,
    TuplePaddings,
)
from padserve.core.dtypes import Array
from padserve.core.placement import Placement

_T = TypeVar("_T")
_Awaited: TypeAlias = Coroutine[Any, Any, _T]

class _PadKeywords(PadKeywords, total=False):
    model: str | None
    out: Array | None

class Pad(Protocol):
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[_PadKeywords],
    ) -> Array: ...
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[True],
        **keywords: Unpack[_PadKeywords],
    ) -> tuple[Array, Pairs]: ...

class AsyncPad(Protocol):
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[_PadKeywords],
    ) -> _Awaited[Array]: ...
    @overload
    def __call__(
        self,
        tensor: ArrayLike,
        paddings: Amounts | None = None,
        *,
        return_paddings: Literal[True],
        **keywords: Unpack[_PadKeywords],
    ) -> _Awaited[tuple[Array, Pairs]]: ...

class Collate(Protocol):
    @overload
    def __call__(
        self, tensors: Samples, *, return_paddings: Literal[False] = False, **keywords: Unpack[TupleKeywords]
    ) -> tuple[Any, ...]: ...
    @overload
    def __call__(
        self, tensors: Samples, *, return_paddings: Literal[True], **keywords: Unpack[TupleKeywords]
    ) -> tuple[tuple[Any, ...], TuplePaddings]: ...
    @overload
    def __call__(
        self, tensors: Mappings, *, return_paddings: Literal[False] = False, **keywords: Unpack[MappingKeywords]
    ) -> dict[str, Any]: ...
    @overload
    def __call__(
        self, tensors: Mappings, *, return_paddings: Literal[True], **keywords: Unpack[MappingKeywords]
    ) -> tuple[dict[str, Any], dict[str, list[Pairs]]]: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: NoMask = None,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[CollateKeywords],
    ) -> Array: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: Mask,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[CollateKeywords],
    ) -> tuple[Array, Array]: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: NoMask = None,
        return_paddings: Literal[True],
        **keywords: Unpack[CollateKeywords],
    ) -> tuple[Array, list[Pairs]]: ...
    @overload
    def __call__(
        self, tensors: Items, *, mask: Mask, return_paddings: Literal[True], **keywords: Unpack[CollateKeywords]
    ) -> tuple[Array, Array, list[Pairs]]: ...

class AsyncCollate(Protocol):
    @overload
    def __call__(
        self, tensors: Samples, *, return_paddings: Literal[False] = False, **keywords: Unpack[TupleKeywords]
    ) -> _Awaited[tuple[Any, ...]]: ...
    @overload
    def __call__(
        self, tensors: Samples, *, return_paddings: Literal[True], **keywords: Unpack[TupleKeywords]
    ) -> _Awaited[tuple[tuple[Any, ...], TuplePaddings]]: ...
    @overload
    def __call__(
        self, tensors: Mappings, *, return_paddings: Literal[False] = False, **keywords: Unpack[MappingKeywords]
    ) -> _Awaited[dict[str, Any]]: ...
    @overload
    def __call__(
        self, tensors: Mappings, *, return_paddings: Literal[True], **keywords: Unpack[MappingKeywords]
    ) -> _Awaited[tuple[dict[str, Any], dict[str, list[Pairs]]]]: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: NoMask = None,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[CollateKeywords],
    ) -> _Awaited[Array]: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: Mask,
        return_paddings: Literal[False] = False,
        **keywords: Unpack[CollateKeywords],
    ) -> _Awaited[tuple[Array, Array]]: ...
    @overload
    def __call__(
        self,
        tensors: Items,
        *,
        mask: NoMask = None,
        return_paddings: Literal[True],
        **keywords: Unpack[CollateKeywords],
    ) -> _Awaited[tuple[Array, list[Pairs]]]: ...
    @overload
    def __call__(
        self, tensors: Items, *, mask: Mask, return_paddings: Literal[True], **keywords: Unpack[CollateKeywords]
    ) -> _Awaited[tuple[Array, Array, list[Pairs]]]: ...

class _LetterboxKeywords(LetterboxKeywords, total=False):
    model: str | None
    out: Array | None

class Letterbox(Protocol):
    @overload
    def __call__(
        self,
        picture: OnePicture,
        size: Axes | None = None,
        *,
        regions: None = None,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> tuple[Array, Placement]: ...
    @overload
    def __call__(
        self,
        picture: OnePicture,
        size: Axes | None = None,
        *,
        regions: ArrayLike,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> tuple[Array, list[Placement]]: ...
    @overload
    def __call__(
        self, picture: Pictures, size: Axes | None = None, **keywords: Unpack[_LetterboxKeywords]
    ) -> tuple[Array, list[Placement]]: ...

class AsyncLetterbox(Protocol):
    @overload
    def __call__(
        self,
        picture: OnePicture,
        size: Axes | None = None,
        *,
        regions: None = None,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> _Awaited[tuple[Array, Placement]]: ...
    @overload
    def __call__(
        self,
        picture: OnePicture,
        size: Axes | None = None,
        *,
        regions: ArrayLike,
        **keywords: Unpack[_LetterboxKeywords],
    ) -> _Awaited[tuple[Array, list[Placement]]]: ...
    @overload
    def __call__(
        self, picture: Pictures, size: Axes | None = None, **keywords: Unpack[_LetterboxKeywords]
    ) -> _Awaited[tuple[Array, list[Placement]]]: ...
