"""Rows of bytes that are kept without their trailing zeros, so that a short row costs less than the longest."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

SPARE = 16  # A row's last real values may be zeros too.


def pack_rows(rows: np.ndarray) -> np.ndarray:
    """An array of `bytes` objects. NumPy's byte strings drop trailing zeros, and put them back."""
    width = math.prod(rows.shape[1:])
    return np.ascontiguousarray(rows, np.uint8).reshape(-1, width).view(f"S{width}")[:, 0].astype(object)


def unpack_rows(packed: np.ndarray, row_shape: tuple[int, ...]) -> np.ndarray:
    return packed.astype(f"S{math.prod(row_shape)}").view(np.uint8).reshape(-1, *row_shape)


class PackedRows(Tensor):
    """A uint8 tensor that stays packed under `split`, `chunk`, `take_rows` and `on_host`.

    Anything else unpacks it, once and for good, and then works as on any tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    packed: np.ndarray
    unpacked: Tensor | None

    def __new__(cls, packed: np.ndarray, row_shape: tuple[int, ...]) -> Self:
        rows = Tensor._make_wrapper_subclass(cls, (len(packed), *row_shape), dtype=torch.uint8)
        rows.packed, rows.unpacked = packed, None
        return rows

    def __init__(self, packed: np.ndarray, row_shape: tuple[int, ...]) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls.whole, (args, kwargs or {}))
        return func(*args, **kwargs)

    def whole(self) -> Tensor:
        if self.unpacked is None:
            self.unpacked = torch.from_numpy(unpack_rows(self.packed, self.shape[1:]))
        return self.unpacked

    def rows(self, rows: np.ndarray | slice) -> Tensor:
        return PackedRows(self.packed[rows], self.shape[1:]) if self.unpacked is None else self.unpacked[rows]

    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        if dim or not isinstance(split_size, int):
            return tuple(torch.split(self.whole(), split_size, dim))
        return tuple(self.rows(slice(start, start + split_size)) for start in range(0, len(self), split_size))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        return self.split(math.ceil(self.shape[dim] / chunks), dim)

    def numpy(self, *, force: bool = False) -> np.ndarray:
        return self.whole().numpy()

    def tolist(self) -> list[Any]:
        return self.whole().tolist()


def on_host(rows: Tensor, least: int = 0) -> np.ndarray:
    """To read from. Packed rows come only as long as the longest needs, or as `least`."""
    if not isinstance(rows, PackedRows) or rows.unpacked is not None:
        return rows.cpu().numpy()
    length, *inner = rows.shape[1:]
    needed = max(map(len, rows.packed), default=0) // math.prod(inner) + SPARE
    return unpack_rows(rows.packed, (min(length, max(least, needed)), *inner))
