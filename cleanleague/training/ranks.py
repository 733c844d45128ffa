"""The processes that torchrun starts, and what they compute together. In a process alone, none of it costs anything.

Every rank must call the collective functions here in the same order.
"""

import atexit
import contextlib
import hashlib
import os
import pickle
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

from cleanleague.training import shared_sums
from cleanleague.util import errors
from cleanleague.util.errors import UserError

T = TypeVar("T")
SPIN_SECONDS = shared_sums.SPIN_SECONDS if hasattr(os, "sched_yield") else 0.0
STORE_SETTING = "CLEANLEAGUE_RANK_STORE"  # The file through which the ranks of --num-ranks meet.
START_TIMEOUT = timedelta(minutes=15)  # A new machine may have an engine to fetch.


class RankLost(UserError):
    """Another rank has ended, or has not answered in time."""


@dataclass
class _World:
    rank: int = 0
    count: int = 1
    # torch's default group serves while the run starts. These have --rank-timeout.
    host_group: Any = None
    gpu_group: Any = None
    sums: shared_sums.SharedSums | None = None
    before_next_exchange: Callable[[], None] | None = None


_world = _World()


def rank() -> int:
    return _world.rank


def count() -> int:
    return _world.count


def count_here() -> int:
    """The ranks that share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if count() > 1 else 1


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


@contextlib.contextmanager
def _others_answering() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        errors.is_news = bool  # The store may have gone too, and asking it would take another timeout.
        cause = str(error).partition("\n")[0].split("] ")[-1].partition(". ")[0]
        if "NCCL" in str(error):  # It is as likely to be a fault in its set-up, which only the whole text tells.
            cause = " ".join(str(error).split())
        raise RankLost(
            f"Rank {rank()} stops, since another rank has ended or has not answered within --rank-timeout ({cause}). "
            "torchrun's --max-restarts carries on from the saved state, and so does --resume."
        ) from None


def _name_this_attempt(store: dist.Store) -> str:
    """torchrun keeps its store over a restart, so without a new prefix ranks would dial their dead forerunners.

    Any fixed key may be a forerunner's too, so a rank takes only an answer to the name that it has just made up.
    """
    name, give_up_at = uuid.uuid4().hex, time.monotonic() + START_TIMEOUT.total_seconds()
    if rank():
        store.set(f"asking/{rank()}", name)
        name = store.get(f"answer/{name}").decode()
        store.set(f"{name}/{rank()}", "")
    for other in range(1, count()) if rank() == 0 else ():
        while not store.check([f"{name}/{other}"]):
            store.set(f"answer/{store.get(f'asking/{other}').decode()}", name)
            if time.monotonic() > give_up_at:
                raise RuntimeError(f"rank {other} has not started")
            time.sleep(0.005)
    return name


def _open_store() -> tuple[dist.Store, int, int]:
    """With this rank and the number of ranks. If they are all on this machine, they listen on loopback alone."""
    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"]:
        interfaces = psutil.net_if_addrs().items()
        loopback = next((name for name, own in interfaces if any(each.address == "127.0.0.1" for each in own)), "lo")
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    if path := os.environ.get(STORE_SETTING):
        store = dist.FileStore(path)
        store.set_timeout(START_TIMEOUT)
        return store, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return next(dist.rendezvous("env://", timeout=START_TIMEOUT))


def join() -> None:
    """Meet the other ranks, if torchrun started any."""
    if count() > 1 or not under_torchrun() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return
    try:
        store, _world.rank, _world.count = _open_store()
        own = dist.PrefixStore(_name_this_attempt(dist.PrefixStore("cleanleague", store)), store)
        dist.init_process_group("gloo", store=own, rank=rank(), world_size=count(), timeout=START_TIMEOUT)
    except RuntimeError as error:
        errors.is_news = lambda message: os.environ.get("LOCAL_RANK") == "0"
        raise RankLost(
            f"The ranks could not reach each other ({str(error).splitlines()[0]}). Check that every node was "
            "started, and set GLOO_SOCKET_IFNAME to the network interface that they share."
        ) from None
    atexit.register(dist.destroy_process_group)

    def is_first_on_this_machine(message: str) -> bool:
        key = f"said/{os.environ.get('GROUP_RANK')}/{hashlib.sha256(os.fsencode(message)).hexdigest()}"
        with contextlib.suppress(RuntimeError):
            return own.add(key, 1) == 1
        return True

    errors.is_news = is_first_on_this_machine


@contextlib.contextmanager
def _starting_polite_threads() -> Iterator[None]:
    """Threads that start in here never push a running one off its core.

    With a rank on every core, Gloo's thread would displace the one whose lock it needs, and spin for a time slice.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(AttributeError, OSError):  # Only Linux has this policy, and a sandbox may bar it.
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def start_training(device: torch.device, timeout: float) -> None:
    """Wait for the others to be ready. From here on, a rank that is `timeout` seconds late counts as lost."""
    if count() == 1:
        return
    with _others_answering():
        dist.barrier()
        with _starting_polite_threads():
            _world.host_group = dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout))
        if device.type == "cuda":
            _world.gpu_group = dist.new_group(backend="nccl", timeout=timedelta(seconds=timeout))
    if shared_sums.IS_SUPPORTED and count_here() == count():
        with tempfile.TemporaryDirectory(prefix="cleanleague-") as folder:
            path = Path(folder, "sums")
            if rank() == 0:
                path.write_bytes(bytes(shared_sums.file_size(count())))
            _world.sums = shared_sums.SharedSums(gather(path)[0], rank(), gather(os.getpid()), timeout)
            gather(None)  # Once all have opened rank 0's file, it needs no name.


def before_next_exchange(action: Callable[[], None] | None) -> None:
    """Has `action` run once, just before the next collective function. Every rank must set it at the same point."""
    _world.before_next_exchange = action if count() > 1 else None


def is_before_exchange() -> bool:
    """Whether that action has still to run."""
    return _world.before_next_exchange is not None


def _begin_exchange() -> None:
    if action := _world.before_next_exchange:
        _world.before_next_exchange = None
        action()


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * count()
    if count() > 1:
        _begin_exchange()
        with _others_answering():
            if _world.sums and (messages := _world.sums.gather(pickle.dumps(value))):
                return [*map(pickle.loads, messages)]
            dist.all_gather_object(values, value, _world.host_group)
    return values


def from_first(make: Callable[[], T]) -> T:
    """What `make` returns on rank 0. If it raises there, the other ranks end without a word."""
    if count() == 1:
        return make()
    _begin_exchange()
    box: list[Any] = [None, 1]  # The value, and an exit code if there is none.
    try:
        if rank() == 0:
            box = [make(), None]
    except SystemExit as ending:  # As after --help.
        box[1] = int(bool(ending.code))
        raise
    finally:
        with _others_answering():
            dist.broadcast_object_list(box, 0, _world.host_group)
    if box[1] is not None:
        raise SystemExit(box[1])
    return box[0]


def average(tensor: Tensor) -> Tensor:
    """The mean over the ranks, the same on each to the last bit."""
    if count() == 1:
        return tensor
    _begin_exchange()
    total = tensor / count()
    is_plain = total.is_cpu and total.dtype in (torch.float32, torch.float64)
    with _others_answering():
        if _world.sums and is_plain and total.nbytes <= shared_sums.MOST_BYTES:
            return torch.from_numpy(_world.sums.add_up(total.detach().numpy()))
        work = dist.all_reduce(total, group=_world.gpu_group if total.is_cuda else _world.host_group, async_op=True)
        assert work
        sleep_at = time.monotonic() + SPIN_SECONDS
        while total.is_cpu and not work.is_completed() and time.monotonic() < sleep_at:
            os.sched_yield()
        work.wait()
    return total


def mean_and_std(values: Tensor) -> tuple[Tensor, Tensor]:
    """Of a minibatch's values on all ranks together."""
    if count() == 1:
        return torch.std_mean(values, correction=0)[::-1]
    mean, square = average(torch.stack([values.double().mean(), values.double().square().mean()]))
    return mean.to(values.dtype), (square - mean.square()).clamp(min=0).sqrt().to(values.dtype)


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """In one message. A weight that this rank's minibatch did not use counts as a gradient of zero."""
    if count() == 1:
        return
    gradients = []
    for weight in parameters:
        if weight.requires_grad:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(weight.grad)
    joined = average(torch._utils._flatten_dense_tensors(gradients))
    torch._foreach_copy_(gradients, torch._utils._unflatten_dense_tensors(joined, gradients))


def average_buffers(network: torch.nn.Module) -> None:
    """Those of its submodules. The network's own are constants."""
    for module in network.children():
        for buffer in module.buffers():
            if buffer.is_floating_point():
                buffer.copy_(average(buffer.double()))
