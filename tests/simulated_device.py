"""A torch device that computes on the CPU, refuses what CUDA refuses, and counts what would make a GPU slow.

Its tensors are plain ones, whose memory belongs to a hidden CPU storage. It is a backend, below autograd, vmap and
TorchScript, so it sees the operations that CUDA's kernels would. It rests on torch's private API, which no other file
may use for this. It knows nothing of time, streams, cuDNN, NCCL or a GPU's rounding.
"""

import contextlib
import functools
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils import backend_registration

from cleanleague.training import hardware

NAME = "simulated"
_aten, _CPU_KERNEL = torch.ops.aten, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

# On CUDA these read from the device: a value, the size of their result, or a solver's error code.
_WAITING = """
    _local_scalar_dense equal nonzero masked_select _unique _unique2 unique_dim unique_consecutive bincount histc
    repeat_interleave _linalg_eigh linalg_eig _linalg_svd linalg_lstsq _linalg_check_errors
""".split()  # noqa: SIM905
_INDEXING = ("index", "index_put_", "_index_put_impl_")
# These change only a tensor's shape or storage, and CUDA shares their code with the CPU.
_METADATA = ("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "set_", "is_set_to")
_ALLOCATING = ("empty", "empty_strided")


@dataclass
class Counts:
    """By the name of the operation. A copy counts as a launch, and a view or an allocation does not."""

    launches: Counter[str] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)


class Backend(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to a GPU. It is available only inside `plugged_in`."""

    def __init__(self) -> None:
        self.count, self.total_bytes, self.used_bytes = 0, 2**34, 0
        self.counting: list[Counts] = []

    def is_available(self) -> bool:
        return self.count > 0

    def device_count(self) -> int:
        return self.count

    def mem_get_info(self, device: object = None) -> tuple[int, int]:
        return self.total_bytes - self.used_bytes, self.total_bytes

    def get_rng_state(self, device: object = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: object = None) -> None:
        torch.set_rng_state(state)

    def note(self, name: str, waits: bool) -> None:
        for counts in self.counting:
            counts.launches[name] += 1
            counts.waits.update([name] * waits)

    def take_memory(self, size: int) -> None:
        self.used_bytes += size


_backend = Backend()


@contextlib.contextmanager
def plugged_in() -> Iterator[Backend]:
    """The trainers take this device for the machine's GPU."""
    _register()
    _backend.count, _backend.total_bytes = 1, 2**34
    try:
        # torch makes its threads for devices at the first backward pass, which may have come before this device.
        with mock.patch.object(hardware, "GPU", NAME), torch.autograd.set_multithreading_enabled(False):
            yield _backend
    finally:
        _backend.count = 0


@contextlib.contextmanager
def counting() -> Iterator[Counts]:
    _backend.counting.append(counts := Counts())
    try:
        yield counts
    finally:
        _backend.counting.pop()


def _each(change: Any, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_each(change, each) for each in value)
    return change(value) if isinstance(value, Tensor) else value


def _on_host(tensor: Tensor) -> Tensor:
    """A CPU tensor with the same memory."""
    if tensor.is_cpu:
        return tensor
    memory = getattr(tensor.untyped_storage(), "host", None)
    if memory is None:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return torch.empty(0, dtype=tensor.dtype).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _on_device(host: Tensor, tensor: Tensor | None = None) -> Tensor:
    """A tensor of the device with the same memory. It is `tensor`, if one is given."""
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), torch.device(NAME, 0), memory.nbytes())
    storage.host = memory  # type: ignore[attr-defined]
    _backend.take_memory(memory.nbytes())
    weakref.finalize(storage, _backend.take_memory, -memory.nbytes())
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype) if tensor is None else tensor
    place = (storage, host.storage_offset(), host.shape, host.stride())
    _aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, tensor, *place)
    return tensor


def _refuse_mixing(name: str, args: tuple[Any, ...], tensors: list[Tensor]) -> None:
    """CUDA takes from the host only what it copies, indices, and single numbers that it does not write to."""
    if name in _INDEXING:
        tensors = [each for each in tensors if not any(each is index for index in args[1])]
    writes_to_host = name.endswith("_") and isinstance(args[0], Tensor) and args[0].is_cpu
    if name != "copy_" and (writes_to_host or any(each.is_cpu and each.ndim for each in tensors)):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {NAME}:0 and cpu.")


def _waits(name: str, args: tuple[Any, ...]) -> bool:
    if name == "copy_":  # Whoever reads a download has to wait for it, even if the copy itself does not.
        return bool(args[0].numel() and (args[0].is_cpu or (args[1].is_cpu and not any(args[2:]))))
    if name in _INDEXING:  # A mask goes through nonzero, and indices on the host take a blocking upload.
        return any(each is not None and (each.is_cpu or each.dtype is torch.bool) for each in args[1])
    return name in _WAITING


def _launch(name: str, compute: Any, *args: Any, **kwargs: Any) -> Any:
    given: dict[int, tuple[Tensor, Tensor]] = {}

    def lower(tensor: Tensor) -> Tensor:
        host = _on_host(tensor)
        given[id(host)] = tensor, host
        return host

    def lift(host: Tensor) -> Tensor:
        if id(host) not in given:
            return _on_device(host)
        tensor = given[id(host)][0]  # The operation has written to it, and may have resized it.
        return tensor if tensor.shape == host.shape else _on_device(host, tensor)

    own = {key: torch.device("cpu") if key == "device" else _each(lower, value) for key, value in kwargs.items()}
    lowered = _each(lower, args)
    _refuse_mixing(name, args, [tensor for tensor, _ in given.values()])
    if name not in _ALLOCATING:
        _backend.note(name, _waits(name, args))
    with torch.no_grad():
        return _each(lift, compute(*lowered, **own))


def _on_cpu(operation: Any, *args: Any, **kwargs: Any) -> Any:
    """torch hands Python the 7 of `x % 7` as a number again, which only another overload may take."""
    pairs = zip(operation._schema.arguments, args, strict=False)
    has_number = any(isinstance(own, int | float) and each.type == torch.TensorType.get() for each, own in pairs)
    return (operation.overloadpacket if has_number else operation)(*args, **kwargs)


def _resize(tensor: Tensor, shape: list[int], memory_format: Any = None) -> Tensor:
    host = _on_host(tensor)
    return tensor if [*tensor.shape] == shape else _on_device(host.clone().resize_(shape), tensor)


def _gru_cell(inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any, hidden_bias: Any) -> tuple[Tensor, ...]:
    """torch sends a GRU on any GPU to this kernel and the next, which the CPU lacks."""
    own, recalled = (inputs + input_bias).chunk(3, 1), (hidden + hidden_bias).chunk(3, 1)
    reset, keep = (own[0] + recalled[0]).sigmoid(), (own[1] + recalled[1]).sigmoid()
    new = (own[2] + reset * recalled[2]).tanh()
    return (state - new) * keep + new, torch.cat([reset, keep, new, state, recalled[2]], 1)


def _gru_cell_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor, ...]:
    reset, keep, new, state, recalled = workspace.chunk(5, 1)
    of_new = gradient * (1 - keep) * (1 - new * new)
    gates = [of_new * recalled * reset * (1 - reset), gradient * (state - new) * keep * (1 - keep)]
    inputs, hidden = torch.cat([*gates, of_new], 1), torch.cat([*gates, of_new * reset], 1)
    return inputs, hidden, gradient * keep, inputs.sum(0), hidden.sum(0)


def _clone_storage(storage: Any, usual: Any = torch.UntypedStorage.clone) -> Any:
    """For deepcopy. torch's own would need an allocator, which Python cannot give it."""
    if storage.device.type != NAME:
        return usual(storage)
    return torch.empty(0, dtype=torch.uint8, device=NAME).set_(storage).clone().untyped_storage()


def _load_storage(storage: Any, location: str) -> Any:
    """For torch.load, which needs an allocator too."""
    is_own = location.startswith(NAME)
    return torch.empty(0, dtype=torch.uint8).set_(storage).to(NAME).untyped_storage() if is_own else None


@functools.cache
def _register() -> torch.library.Library:
    """It cannot be undone, and from then on torch no longer takes a real GPU for its accelerator."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _backend)
    torch.UntypedStorage.clone = _clone_storage  # type: ignore[method-assign]
    torch.serialization.register_package(1, lambda storage: None, _load_storage)
    library = torch.library.Library("aten", "IMPL")
    own = {"_thnn_fused_gru_cell": _gru_cell, "_thnn_fused_gru_cell_backward": _gru_cell_backward}
    whole = ("copy_", "convolution", "convolution_backward", "_linalg_check_errors", *own)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, overloaded = full_name.partition("::")
        name, _, overload = overloaded.partition(".")
        if space != "aten" or has_kernel(full_name, "CompositeImplicitAutograd"):
            continue
        if has_kernel(full_name, "CPU") or name in whole or name.startswith("_foreach_"):
            operation = getattr(getattr(_aten, name), overload or "default")
            kernel: Any = functools.partial(_launch, name, own.get(name) or functools.partial(_on_cpu, operation))
            if name in _METADATA:
                kernel = functools.partial(operation.redispatch, _CPU_KERNEL)
            library.impl(operation, _resize if name == "resize_" else kernel, "PrivateUse1")
    return library
