"""What the benchmarks share: running a script, reading its curves and stating a figure."""

import contextlib
import csv
import io
import logging
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).resolve().parent.parent
# Edits that a user might make, as what replaces each `nn.Tanh()` in the script's `Agent`.
EDITS = {"silu": "nn.SiLU()", "layernorm": "nn.LayerNorm(outputs), nn.ReLU()", "residual": "Residual(outputs)"}
RESIDUAL = """
class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner, self.gain = nn.Linear(width, width), nn.Parameter(torch.ones(width))

    def forward(self, units):
        return F.elu(units + self.gain * self.inner(F.gelu(units)))
"""


def edited_copy(script: Path, edit: str | None, folder: Path) -> Path:
    source = script.read_text(encoding="utf-8")
    if edit:
        assert source.count("nn.Tanh()") == 1
        source = source.replace("nn.Tanh()", EDITS[edit]).replace("\nclass Agent(", f"{RESIDUAL}\n\nclass Agent(")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "mine.py").write_text(source, encoding="utf-8")
    return folder / "mine.py"


def command(script: str, flags: str, *more: str | Path) -> list[str]:
    return [sys.executable, str(ROOT / script), *shlex.split(flags), *map(str, more)]


def run(script: str, flags: str, *more: str | Path) -> str:
    return subprocess.run(command(script, flags, *more), check=True, stdout=subprocess.PIPE, text=True).stdout


def watch_memory(arguments: list[str], folder: str, output: IO[str] | None = None) -> list[float]:
    """Gigabytes resident in a command's processes, five times a second. A library that two share counts twice."""
    environment = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    samples = []
    with subprocess.Popen(arguments, cwd=folder, env=environment, stdout=output) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [parent, *parent.children(recursive=True)]
                samples.append(sum(each.memory_info().rss for each in family) / 1e9)
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return samples


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def final_model(folder: Path) -> Path:
    return folder / "models" / f"main_{curve(folder, 'charts/SPS')[-1][0]}.safetensors"


def keep_to_one_core() -> None:
    """Child processes inherit this. Systems without CPU affinity rely on the thread counts alone."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def events(folder: Path, tag: str) -> list[Any]:
    # It drops what a resumed run logged twice, and warns about that.
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    return list(EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload().Scalars(tag))


def curve(folder: Path, tag: str) -> list[tuple[int, float]]:
    return [(event.step, event.value) for event in events(folder, tag)]


def steps_per_second(folder: Path, after_step: int = 0) -> float:
    """From the first logged point after `after_step`, which leaves out compiling and warming up."""
    points = [(step, step / speed) for step, speed in curve(folder, "charts/SPS") if step > after_step]
    return (points[-1][0] - points[0][0]) / (points[-1][1] - points[0][1])


def decisions_per_second(folder: Path, after_step: int = 0) -> float:
    """A decision may last several steps: two in SlimeVolley, and in a board game the opponent's move too."""
    steps, decisions = curve(folder, "charts/decisions")[-1]
    return steps_per_second(folder, after_step) * decisions / steps


def original_slimevolley() -> Any:
    """slimevolleygym's own environment, without the notice that the old gym prints."""
    with contextlib.redirect_stderr(io.StringIO()):
        from slimevolleygym.slimevolley import SlimeVolleyEnv
    return SlimeVolleyEnv()


def state(
    what: str, value: float, unit: str, must: float | None = None, aim: float | None = None, at_most: bool = False
) -> None:
    """Print a figure beside its targets, and fail if it misses the one that it must meet."""

    def meets(target: float) -> bool:
        return value <= target if at_most else value > target

    targets = {name: target for name, target in (("must", must), ("aim", aim)) if target is not None}
    verdicts = (f"{name} {target:g}{unit}: {'met' if meets(target) else 'MISSED'}" for name, target in targets.items())
    print(f"{what}: {value:.4g}{unit}" + f"  ({'; '.join(verdicts)})" * bool(targets))
    if must is not None and not meets(must):
        sys.exit(1)
