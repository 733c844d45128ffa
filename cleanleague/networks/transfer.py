"""Moves many arrays between the host and a GPU in one copy, through pinned memory. On a CPU nothing is copied."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks.packed import PackedRows

ALIGNMENT = 16
_CPU = torch.device("cpu")
_NUMPY_TYPES = {torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32}


def _offsets(tensors: Sequence[Tensor]) -> list[int]:
    return [0, *itertools.accumulate(-(-tensor.nbytes // ALIGNMENT) * ALIGNMENT for tensor in tensors)]


def unpack(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Views of `packed` with the shapes and types of `like`."""
    places = zip(_offsets(like), like, strict=False)
    return [packed[start : start + each.nbytes].view(each.dtype).view(each.shape) for start, each in places]


def pack(tensors: Sequence[Tensor], pinned: bool = False) -> Tensor:
    # torch keeps a cache of pinned blocks, and reuses one only after its copy has finished.
    packed = torch.empty(_offsets(tensors)[-1], dtype=torch.uint8, device=tensors[0].device, pin_memory=pinned)
    for place, tensor in zip(unpack(packed, tensors), tensors, strict=True):
        place.copy_(tensor)
    return packed


def upload(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """It does not wait for the device."""
    tensors = [*map(torch.from_numpy, arrays)]
    if device == _CPU:
        return tensors
    return unpack(pack(tensors, pinned=device.type == "cuda").to(device, non_blocking=True), tensors)


def download(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """It waits for the device, once. Tensors that are on the host already share their memory with the result."""
    if away := [tensor.detach() for tensor in tensors if not tensor.is_cpu]:
        packed = pack(away)
        landed = torch.empty(len(packed), dtype=torch.uint8, pin_memory=packed.is_cuda)
        arrived = iter(unpack(landed.copy_(packed) if len(packed) else landed, away))
        tensors = [tensor if tensor.is_cpu else next(arrived) for tensor in tensors]
    return [tensor.numpy(force=tensor.requires_grad) for tensor in tensors]


def take_rows(columns: Sequence[Tensor], rows: np.ndarray) -> list[Tensor]:
    """The same rows of every column, whichever device each is on. An empty column stays empty."""
    if any(isinstance(each, PackedRows) for each in columns):
        others = iter(take_rows([each for each in columns if not isinstance(each, PackedRows)], rows))
        return [each.rows(rows) if isinstance(each, PackedRows) else next(others) for each in columns]
    if all(each.is_cpu and each.dtype in _NUMPY_TYPES and not each.requires_grad for each in columns):
        # torch takes several times as long over short rows.
        return [torch.from_numpy(each.numpy().take(rows, 0)) if each.shape[0] else each for each in columns]
    devices = [column.device if column.shape[0] else None for column in columns]
    indices = {device: upload([rows], device)[0] for device in set(devices) if device}
    return [each.index_select(0, indices[at]) if at else each for each, at in zip(columns, devices, strict=True)]
