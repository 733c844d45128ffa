"""torchrun and a Ray cluster on this machine, for the benchmarks and the tests.

Both listen on every address, so they run in a network namespace that has only loopback.
"""

import contextlib
import functools
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from cleanleague.util.errors import require
from cleanleague.util.files import CACHE_SETTING, cache_folder

RAY_ADDRESS = "127.0.0.1:6379"
NEEDS = "Linux's user namespaces, with the commands unshare, nsenter and ip"
_UNSHARE = ["unshare", "--map-root-user", "--net", "sh", "-c"]


@functools.cache
def has_private_networks() -> bool:
    found = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return found and subprocess.run([*_UNSHARE, "ip link set lo up"], capture_output=True).returncode == 0


@contextlib.contextmanager
def private_network() -> Iterator[list[str]]:
    """The words that put a command inside it."""
    require(has_private_networks(), f"This needs {NEEDS}.")
    hold = [*_UNSHARE, "ip link set lo up && echo && cat"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        settings = ["GLOO_SOCKET_IFNAME=lo", "RAY_USAGE_STATS_ENABLED=0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"]
        settings.append(f"RAY_AUTH_TOKEN={secrets.token_hex(32)}")  # Shared by a cluster in here and its drivers.
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials", "env", *settings]


def torchrun(network: list[str], options: str, script: Path, flags: str) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--master-port=29500"]
    return [*network, *launcher, *shlex.split(options), str(script), *shlex.split(flags)]


def kill_family(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def ray_cluster(network: list[str], cpus: int, **settings: str) -> Iterator[None]:
    """One node at RAY_ADDRESS, whose workers have `settings` in their environment."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # The paths of its sockets must be short.
        # Without this file, Ray asks the clouds' metadata services where it is, even with usage reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {"HOME": home, CACHE_SETTING: str(cache_folder()), **settings}
        options = f"--head --block --node-ip-address=127.0.0.1 --num-cpus={cpus} --include-dashboard=false"
        options += f" --disable-usage-stats --object-store-memory={200 << 20} --temp-dir={home}"
        log = Path(home, "start.log")
        with log.open("w") as output:
            start = [*network, sys.executable, "-u", "-m", "ray.scripts.scripts", "start", *options.split()]
            head = subprocess.Popen(start, env=environment, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 120
            while "Ray runtime started" not in log.read_text():
                require(head.poll() is None and time.monotonic() < deadline, f"Ray did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield
        finally:
            kill_family(head)
