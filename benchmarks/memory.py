"""Peak memory of the README's league command, summed over all of its processes, beside that of importing torch."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.common import command, state


def peak_gigabytes(arguments: list[str], folder: str) -> float:
    """Resident memory, so that a library shared by two processes counts twice."""
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    peak = 0
    with subprocess.Popen(arguments, cwd=folder, env=environment) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)]))
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return peak / 1e9


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        floor = peak_gigabytes([sys.executable, "-c", "import time, torch; time.sleep(1)"], folder)
        peak = peak_gigabytes(command("ppo_league.py", "--num-bot-envs 24 --num-selfplay-envs 24 --track"), folder)
    print(f"Importing torch alone: {floor:.2f} GB")
    state("Peak memory", peak, " GB", must=1.5, at_most=True)


if __name__ == "__main__":
    main()
