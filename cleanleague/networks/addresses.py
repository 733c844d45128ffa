"""Hands many tensors to one compiled call. An array and a call for each would take longer than the arithmetic."""

from collections.abc import Iterable
from typing import Any

import numba
import numpy as np
import torch
from numba import types
from numba.extending import intrinsic
from torch import Tensor, nn

from cleanleague.util.jit import jit


def addresses_of(tensors: Iterable[Tensor]) -> np.ndarray:
    """A row with each one's address and size. It has none unless all are dense, contiguous, of float32 and on the CPU.

    The caller must keep the tensors for as long as it uses the rows.
    """
    found: list[int] = []
    for each in tensors:
        is_plain = type(each) in (Tensor, nn.Parameter) and each.layout is torch.strided and each.dtype is torch.float32
        # torch may keep a gradient of zeros without any memory, and a negated view without the minus.
        if not (is_plain and each.is_cpu and each.is_contiguous() and each.data_ptr()) or each.is_neg():
            return np.zeros((0, 2), np.int64)
        found += each.data_ptr(), each.numel()
    return np.array(found, np.int64).reshape(-1, 2)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), emit


@jit
def numbers_at(row: np.ndarray) -> np.ndarray:
    """For compiled code: a flat view of the tensor that this row stands for."""
    numbers: np.ndarray = numba.carray(_pointer(row[0]), row[1])
    return numbers
