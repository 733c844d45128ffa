"""Training speed on a CPU core and on the GPU."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from benchmarks.common import curve, run, steps_per_second
from cleanleague.cli import parse_args, run_script

SETTINGS = {
    "SlimeVolley": "--total-timesteps 4e6",
    "SlimeVolley, 512 x 512": "--hidden-sizes 512 512 --total-timesteps 4e5",
    "Connect Four": "--env-id connect4 --total-timesteps 3e5",
    "Connect Four, cnn": "--env-id connect4 --agent cnn --total-timesteps 1e5",
    "microRTS": "--env-id microrts --total-timesteps 1.5e5",
    "microRTS, gridnet": "--env-id microrts --agent gridnet --num-steps 16 --total-timesteps 3e4",
}


@dataclass
class Args:
    device: Literal["cuda", "cpu"] = "cuda"
    """where the network trains"""


def speed(flags: str) -> float:
    """Over the last two thirds of the run, which leaves out compiling."""
    with tempfile.TemporaryDirectory() as name:
        run("ppo_selfplay.py", f"{flags} --max-eval-workers 0 --num-models 0 --run-dir", name)
        return steps_per_second(Path(name), after_step=curve(Path(name), "charts/SPS")[-1][0] // 3)


def main(args: Args) -> None:
    if args.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch finds no CUDA GPU. --device cpu times a CPU core alone.")
        return
    print(torch.cuda.get_device_name() if args.device == "cuda" else "One CPU core")
    for title, flags in SETTINGS.items():
        on_cpu = speed(f"{flags} --no-cuda")
        print(f"{title}: {on_cpu:,.0f} steps/s on a CPU core", flush=True)
        if args.device == "cuda":
            print(f"  {speed(f'{flags} --cuda') / on_cpu:.2f}x on the GPU", flush=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
