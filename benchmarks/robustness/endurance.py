"""An hour of the default league, watched for memory and speed."""

import contextlib
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass

import psutil

from benchmarks.common import command, state
from cleanleague.cli import parse_args, run_script


@dataclass
class Args:
    minutes: float = 60
    """how long to train"""


def main(args: Args) -> None:
    samples = []  # Step, the trainer's CPU seconds, and megabytes over all processes, at each line of progress.
    with tempfile.TemporaryDirectory() as folder:
        arguments = command("ppo_league.py", f"--max-minutes {args.minutes} --no-cuda --run-dir", folder)
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
            trainer = psutil.Process(process.pid)
            for line in process.stdout or ():
                if (found := re.search(r"step ([\d,]+)", line)) and not line.startswith("100%"):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        memory = sum(each.memory_info().rss for each in (trainer, *trainer.children(recursive=True)))
                        samples.append((int(found[1].replace(",", "")), sum(trainer.cpu_times()[:2]), memory / 1e6))
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, arguments)
    speeds, memories, size = [], [], len(samples) // 6
    for number in range(6):
        part = samples[number * size : (number + 1) * size]
        speeds.append((part[-1][0] - part[0][0]) / (part[-1][1] - part[0][1]))
        memories.append(statistics.median(memory for *_, memory in part))
        print(f"Sixth {number + 1}: {speeds[-1]:,.0f} steps a CPU second, {memories[-1]:,.0f} MB")
    print(f"{samples[-1][0]:,} steps. The pool fills during the first two sixths.")
    state("Memory in the last sixth, against the third", 100 * memories[-1] / memories[2], "%", must=105, at_most=True)
    state("Speed in the last sixth, against the third", 100 * speeds[-1] / speeds[2], "%", must=90)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
