"""A Ray cluster as a tournament's workers. It has the interface of `LocalRunner`, and never starts a cluster itself."""

import faulthandler
import io
import logging
import pickle
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import urlsplit

import ray
from ray import exceptions

from cleanleague.games.interface import Game
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.util import heartbeat
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.processes import DEFAULT_TIMEOUT, WATCH_SECONDS, WorkerLost, portable
from cleanleague.util.version import VERSION

T = TypeVar("T")
CONNECT_SECONDS = 10.0
_STDERR = 2
_LOSSES = (exceptions.WorkerCrashedError, exceptions.NodeDiedError, exceptions.LocalRayletDiedError)
_LOSSES_OF_MEMORY = (exceptions.OutOfMemoryError, exceptions.ObjectLostError)
_START_ADVICE = "Start one with `ray start --head`, and give its address as host:port, or `auto` on one of its nodes."


def _code_of(arguments: tuple[Any, ...]) -> list[Any]:
    return [VERSION, *(dict(each.settings) for each in arguments if isinstance(each, Game))]


class _Deadline(list[int]):
    """Stands in for `heartbeat.counts`, and ends the process unless beats keep coming. Ray notices only that.

    faulthandler's timer needs no GIL, which a hung game may be holding.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__([0])
        self._timeout, self._renew_at = timeout, 0.0
        faulthandler.dump_traceback_later(max(timeout, DEFAULT_TIMEOUT), exit=True, file=_STDERR)  # To fetch an engine.

    def __setitem__(self, index: Any, value: Any) -> None:
        if time.monotonic() > self._renew_at:
            self._renew_at = time.monotonic() + WATCH_SECONDS
            faulthandler.dump_traceback_later(self._timeout + WATCH_SECONDS, exit=True, file=_STDERR)


def _run_job(pickled: bytes, code: list[Any], timeout: float, *checkpoints: Checkpoint) -> tuple[Any, Exception | None]:
    """The job is unpickled here and not by Ray, so that a game which cannot be built gives its own message."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Checkpoint:
            return checkpoints[number]

    if not isinstance(heartbeat.counts, _Deadline):
        tune_process(1)
    try:
        job, arguments = Unpickler(io.BytesIO(pickled)).load()
        require(_code_of(arguments) == code, "Its cleanleague or its game differs from the driver's. Install the same.")
        heartbeat.counts = _Deadline(timeout)
        return job(*arguments), None
    except UserError as error:
        return None, UserError(f"On the Ray node {socket.gethostname()}: {error}")
    except Exception as error:
        return None, portable(error)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _require_a_listener(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not a host and a port")
        socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at {address} ({error}). {_START_ADVICE}") from None


class RayRunner:
    """Each job takes one of the cluster's CPUs. A checkpoint goes into the object store once, for all of its jobs."""

    def __init__(self, address: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        if address != "auto":
            _require_a_listener(address)
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise UserError(f"Could not join Ray at {address}: {str(error).strip()} {_START_ADVICE}") from None
        if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Ray's own handler would end the script without a word.
            signal.signal(signal.SIGTERM, on_sigterm)
        self._timeout = timeout
        self._stored: dict[str, Any] = {}
        self._task: Any = ray.remote(num_cpus=1, max_retries=0)(_run_job)  # The tournament decides what to play again.
        if not ray.cluster_resources().get("CPU"):
            warn("The Ray cluster has no CPUs yet, so the games wait for a node that has some.")

    @property
    def count(self) -> int:
        """Nodes may come and go."""
        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        stored, needed, buffer = self._stored, list[Any](), io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if not isinstance(value, Checkpoint):
                    return None
                if value.key not in stored:
                    stored[value.key] = ray.put(value)
                needed.append(stored[value.key])
                return len(needed) - 1

        Pickler(buffer).dump((job, arguments))
        future: Future[T] = Future()
        remote = self._task.remote(buffer.getvalue(), _code_of(arguments), self._timeout, *needed)
        remote.future().add_done_callback(lambda done: _pass_on(done, future))
        return future

    def close(self) -> None:
        ray.shutdown()  # This cancels our jobs, and leaves the cluster running.


def _pass_on(done: Future[Any], future: Future[Any]) -> None:
    try:
        value, error = done.result()
    except _LOSSES + _LOSSES_OF_MEMORY as loss:
        value, error = None, WorkerLost(f"A Ray worker died, or passed --worker-timeout ({type(loss).__name__}).")
    except Exception as failure:
        cause = str(failure).strip().rpartition("\n")[2]
        value, error = None, UserError(f"Ray could not run a job ({cause}). Install cleanleague on every node.")
    if error:
        future.set_exception(error)
    else:
        future.set_result(value)
