"""Which setting is better? Runs with one --exp-name are the seeds of one experiment."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from cleanleague.rating.careers import Level, careers_of
from cleanleague.rating.entrants import Entrant
from cleanleague.storage.checkpoints import MAIN
from cleanleague.storage.run_files import read_config
from cleanleague.util.command_line import flag
from cleanleague.util.errors import UserError, printable

LEAST_SEEDS = 3  # For a verdict.
CURVE_POINTS = 50
UNEVEN_STEPS = 1.2  # The ratio of two lengths of training beyond which they are not alike.
# Flags in which the seeds of one experiment may differ.
_NO_SETTINGS = {"seed", "run_dir", "resume", "cuda", "num_threads", "num_workers"}
_NO_SETTINGS |= {"track", "wandb_project_name", "wandb_entity", "capture_video", "max_eval_workers", "num_models"}
_NO_SETTINGS |= {"anchors", "eval_maps", "worker_timeout", "rank_timeout", "total_timesteps", "max_minutes"}
_FILES = ("pretrain", "opponents", "teacher")  # Each seed may have its own, so only their presence counts.


class ExperimentRow(NamedTuple):
    experiment: str
    seeds: int
    mean: float  # Of the final models' levels.
    low: float | None  # One seed has no interval.
    high: float | None
    steps: int


class ExperimentPair(NamedTuple):
    experiment: str
    opponent: str
    probability: float  # That a seed of the first ends above a seed of the second.
    difference: float
    low: float | None
    high: float | None
    verdict: str


class Curve(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray  # NaN for one seed.
    high: np.ndarray


class _Run(NamedTuple):
    flags: Mapping[str, Any]
    points: np.ndarray  # [point, (step, level, error)]


def _flags_of(folder: Path) -> Mapping[str, Any]:
    """A run whose models were copied without its config.json may still have the usual name."""
    with contextlib.suppress(UserError, OSError):
        return {name: bool(value) if name in _FILES else value for name, value in read_config(folder)["args"].items()}
    named = re.fullmatch(r".+?__(.+)__(\d+)__\d{10,}", folder.name)
    return {"exp_name": named[1], "seed": int(named[2])} if named else {}


def _interval(samples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of one mean, or of the first less the second. Each sample is [seed, ..., (level, error)].

    With a handful of seeds the bootstrap alone is far too narrow, so it is widened to Welch's t interval. The seeds'
    spread includes the luck of their games, but is never taken for less than that.
    """

    def statistic(*values: np.ndarray, axis: int = 0) -> np.ndarray:
        return np.asarray(values[0].mean(axis) - sum(each.mean(axis) for each in values[1:]))

    values = [each[..., 0] for each in samples]
    mean = statistic(*values)
    if min(map(len, values)) < 2:
        return mean * np.nan, mean * np.nan
    resampled = stats.bootstrap(values, statistic, n_resamples=2000, method="percentile", random_state=0)
    spreads = [np.maximum(each[..., 0].var(0, ddof=1), (each[..., 1] ** 2).mean(0)) + 1e-18 for each in samples]
    variances = [spread / len(each) for spread, each in zip(spreads, samples, strict=True)]
    degrees = sum(variances) ** 2 / sum(v**2 / (len(each) - 1) for v, each in zip(variances, samples, strict=True))
    reach, (low, high) = stats.t.ppf(0.975, degrees) * np.sqrt(sum(variances)), resampled.confidence_interval
    return np.minimum(low, mean - reach), np.maximum(high, mean + reach)


def _bounds(*samples: np.ndarray) -> tuple[float | None, float | None]:
    low, high = map(float, _interval(samples))
    return (None, None) if np.isnan(low) else (low, high)


class Experiments:
    """A run counts by its first main agent. Runs that share a seed are no independent evidence, and are averaged."""

    def __init__(self, entrants: Mapping[str, Entrant], levels: Mapping[str, Level]) -> None:
        self.cautions: list[str] = []
        self._seeds: defaultdict[str, dict[str, list[_Run]]] = defaultdict(dict)
        for (run, player), career in sorted(careers_of(entrants, levels).items()):
            final, final_level = career[-1]
            flags = _flags_of(final.folder) if final.folder and player == MAIN else {}
            if "exp_name" in flags and not final_level:
                self.cautions.append(f"The last model of {run} has no games, so its experiment goes without it.")
            elif "exp_name" in flags:
                points = {entrant.age[0]: (entrant.age[0], *level) for entrant, level in career if level}
                own = self._seeds[printable(str(flags["exp_name"]))].setdefault(str(flags.get("seed")), [])
                own.append(_Run(flags, np.array(list(points.values()))))
        self._finals = {
            name: np.array([np.mean([run.points[-1] for run in runs], 0) for runs in seeds.values()])
            for name, seeds in self._seeds.items()
        }
        self.rows = sorted(map(self._row, self._finals), key=lambda row: -row.mean)
        self.pairs = [self._pair(*rows) for rows in itertools.combinations(self.rows, 2)]
        for name in self._seeds:
            self._check(name)
        if self.pairs and max(steps := [row.steps for row in self.rows]) > UNEVEN_STEPS * min(steps):
            self.cautions.append(
                f"The experiments trained for unequal lengths, {min(steps):,} to {max(steps):,} steps."
            )

    @property
    def compares_runs(self) -> bool:
        return sum(len(runs) for seeds in self._seeds.values() for runs in seeds.values()) > 1

    def finals(self, name: str) -> np.ndarray:
        return self._finals[name][:, 1]

    def curve(self, name: str) -> Curve:
        """Over the steps that all of its runs cover, with straight lines between each run's rated checkpoints."""
        seeds = list(self._seeds[name].values())
        own_steps = [run.points[:, 0] for runs in seeds for run in runs]
        last = min(each[-1] for each in own_steps)
        steps = np.linspace(min(max(each[0] for each in own_steps), last), last, CURVE_POINTS)

        def along(run: _Run) -> np.ndarray:
            return np.column_stack([np.interp(steps, run.points[:, 0], column) for column in run.points.T[1:]])

        sample = np.array([np.mean(list(map(along, runs)), 0) for runs in seeds])
        return Curve(steps, sample[..., 0].mean(0), *_interval([sample]))

    def _row(self, name: str) -> ExperimentRow:
        steps, mean, _ = self._finals[name].mean(0).tolist()
        return ExperimentRow(name, len(self._finals[name]), mean, *_bounds(self._finals[name][:, 1:]), round(steps))

    def _pair(self, better: ExperimentRow, other: ExperimentRow) -> ExperimentPair:
        names = better.experiment, other.experiment
        low, high = _bounds(*(self._finals[name][:, 1:] for name in names))
        probability = float(np.sign(np.subtract.outer(*map(self.finals, names))).mean() + 1) / 2
        verdict = "better" if low is not None and low > 0 else "not settled by these seeds"
        if min(better.seeds, other.seeds) < LEAST_SEEDS:
            verdict = "too few seeds to tell"
        return ExperimentPair(*names, probability, better.mean - other.mean, low, high, verdict)

    def _check(self, name: str) -> None:
        runs = [run for runs in self._seeds[name].values() for run in runs]
        shared = set.intersection(*(set(run.flags) for run in runs)) - _NO_SETTINGS
        if mixed := sorted(key for key in shared if any(run.flags[key] != runs[0].flags[key] for run in runs)):
            self.cautions.append(
                f"The runs of {name} differ in {', '.join(map(flag, mixed[:5]))}{' and more' * (len(mixed) > 5)}, "
                "so its mean mixes settings. Give each setting its own --exp-name."
            )
        elif max(steps := [int(run.points[-1, 0]) for run in runs]) > UNEVEN_STEPS * min(steps):
            self.cautions.append(f"The runs of {name} have unequal lengths, {min(steps):,} to {max(steps):,} steps.")
        if len(runs) > len(self._seeds[name]):
            self.cautions.append(f"Some runs of {name} share a --seed, and count as one. Give each its own.")
