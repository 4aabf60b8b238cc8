"""The types of the clients' methods whose result depends on their arguments.

Each is generic in its results, so that it serves `Client` and, with awaitables of them, `AsyncClient`.
"""

from collections.abc import Iterable
from typing import Literal, Protocol, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from padserve.api.types import BorderKeywords, DTypeName

_Batch_co = TypeVar("_Batch_co", covariant=True)
_Masked_co = TypeVar("_Masked_co", covariant=True)


class Collate(Protocol[_Batch_co, _Masked_co]):
    @overload
    def __call__(
        self, tensors: Iterable[ArrayLike], *, mask: Literal[False] | None = None, **keywords: Unpack[BorderKeywords]
    ) -> _Batch_co: ...
    @overload
    def __call__(
        self, tensors: Iterable[ArrayLike], *, mask: Literal[True] | DTypeName, **keywords: Unpack[BorderKeywords]
    ) -> _Masked_co: ...
