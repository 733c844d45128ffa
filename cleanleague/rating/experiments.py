"""Which setting is better? Runs with the same --exp-name and flags are the seeds of one experiment."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.leaderboard import Level, learning_curves
from cleanleague.storage.checkpoints import MAIN
from cleanleague.storage.run_files import CONFIG_FILE, STATE_FILE, read_config
from cleanleague.util.command_line import flag_words
from cleanleague.util.errors import UserError, printable, require

LEAST_SEEDS = 3  # For a verdict.
SAME_STEP = 0.02  # Runs save at the end of an update, so their steps may differ by this share of their length.
UNEVEN_STEPS = 1.2  # The ratio of two lengths of training beyond which they are not alike.
# Flags in which the seeds of one experiment may differ, since they do not change what is learnt.
_NO_SETTINGS = {"seed", "run_dir", "resume", "cuda", "compile", "num_threads", "num_workers", "lock_step"}
_NO_SETTINGS |= {"track", "wandb_project_name", "wandb_entity", "capture_video", "max_eval_workers", "num_models"}
_NO_SETTINGS |= {"anchors", "eval_maps", "worker_timeout", "rank_timeout", "inference_batch_size", "showdown_server"}
_NO_SETTINGS |= {"output"}
_FILES = ("pretrain", "opponents", "teacher")  # Each seed may have its own.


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


class SeedRow(NamedTuple):
    experiment: str
    seed: str
    run: str
    level: float  # Of its final model.
    step: int


class Curve(NamedTuple):
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray  # NaN for one seed.
    high: np.ndarray


class _Run(NamedTuple):
    name: str
    flags: Mapping[str, Any]
    points: np.ndarray  # [point, (step, level, error)]


def _flags_of(folder: Path) -> Mapping[str, Any]:
    """A run whose models were copied without its config.json may still have the usual name."""
    with contextlib.suppress(UserError, OSError):
        config = read_config(folder)
        return {"script": Path(str(config.get("script"))).stem.replace("-", "_"), **config["args"]}
    named = re.fullmatch(r".+?__(.+)__(\d+)__\d{10,}", folder.name)
    return {"exp_name": named[1], "seed": int(named[2])} if named else {}


def check_configs(entrants: Sequence[Entrant]) -> None:
    """Without its flags a run would drop out of its experiment, and change the verdict."""
    files = [each for entrant in entrants for each in (entrant, *entrant.copies)]
    runs = {each.folder for each in files if each.folder and each.path and each.path.parent.name == "models"}
    if len(runs) < 2 or not any((folder / CONFIG_FILE).exists() for folder in runs):
        return
    for folder in sorted(runs):
        fix = "It says which experiment the run belongs to. Restore it, or rate the other runs without this one."
        if (folder / CONFIG_FILE).exists():
            read_config(folder, fix)
        else:
            is_named_copy = _flags_of(folder) and not (folder / STATE_FILE).exists()
            require(is_named_copy, f"{folder / CONFIG_FILE} is missing. {fix}")


def _differing_flags(runs: Sequence[_Run]) -> list[list[str]]:
    """For each run, its words for the flags on which these runs disagree.

    A config that is older or newer than a flag lacks it, which is no disagreement.
    """
    words: list[list[str]] = [[] for _ in runs]
    for name in sorted({name for run in runs for name in run.flags} - _NO_SETTINGS):
        values = {number: run.flags[name] for number, run in enumerate(runs) if name in run.flags}
        owners = {(str(value), str(runs[number].flags.get("seed"))) for number, value in values.items() if value}
        if name in _FILES and all(len({*column}) == len(owners) > 1 for column in zip(*owners, strict=True)):
            values = {number: "(one for each seed)" if value else None for number, value in values.items()}
        if any(value != values[min(values)] for value in values.values()):
            for number, value in values.items():
                value = next(each for each in values.values() if each == value)  # 1 and 1.0 are spelt alike.
                words[number] += flag_words(name, tuple(value) if isinstance(value, list) else value)
    return words


def _split(exp_name: str, runs: Sequence[_Run]) -> Iterator[tuple[str, _Run]]:
    """Each run with its experiment's name. One that stopped well short of its fellows is no seed of theirs."""
    names = [" ".join([exp_name, *words]) for words in _differing_flags(runs)]
    for name, run in zip(names, runs, strict=True):
        longest = max(other.points[-1, 0] for own, other in zip(names, runs, strict=True) if own == name)
        is_short = UNEVEN_STEPS * run.points[-1, 0] < longest and not run.flags.get("max_minutes")
        yield printable(name + f" (stopped at step {run.points[-1, 0]:,.0f})" * bool(is_short)), run


def _interval(samples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of one mean, or of the first less the second. Each sample is [seed, ..., (level, error)].

    It is Student's t interval, or Welch's. The seeds' spread includes the luck of their games, but is never taken for
    less than that.
    """
    mean = samples[0][..., 0].mean(0) - sum(each[..., 0].mean(0) for each in samples[1:])
    if min(map(len, samples)) < 2:
        return mean * np.nan, mean * np.nan
    spreads = [np.maximum(each[..., 0].var(0, ddof=1), (each[..., 1] ** 2).mean(0)) + 1e-18 for each in samples]
    variances = [spread / len(each) for spread, each in zip(spreads, samples, strict=True)]
    degrees = sum(variances) ** 2 / sum(v**2 / (len(each) - 1) for v, each in zip(variances, samples, strict=True))
    reach = stats.t.ppf(0.975, degrees) * np.sqrt(sum(variances))
    return mean - reach, mean + reach


def _bounds(*samples: np.ndarray) -> tuple[float | None, float | None]:
    low, high = map(float, _interval(samples))
    return (None, None) if np.isnan(low) else (low, high)


class Experiments:
    """A run counts by its first main agent. Runs that share a seed are no independent evidence, and are averaged."""

    def __init__(self, entrants: Mapping[str, Entrant], levels: Mapping[str, Level]) -> None:
        self.cautions: list[str] = []
        self._seeds: defaultdict[str, dict[str, list[_Run]]] = defaultdict(dict)
        by_name = defaultdict[str, list[_Run]](list)
        for (run, player), curve in sorted(learning_curves(entrants, levels).items()):
            final, final_level = curve[-1]
            flags = _flags_of(final.folder) if final.folder and player == MAIN else {}
            if "exp_name" in flags and not final_level:
                self.cautions.append(f"The last model of {run} has no games, so its experiment goes without it.")
            elif "exp_name" in flags:
                points = {entrant.age[0]: (entrant.age[0], *level) for entrant, level in curve if level}
                by_name[str(flags["exp_name"])].append(_Run(run, flags, np.array(list(points.values()))))
        for name, each in itertools.chain.from_iterable(itertools.starmap(_split, by_name.items())):
            self._seeds[name].setdefault(str(each.flags.get("seed")), []).append(each)
        self._finals = {
            name: np.array([np.mean([run.points[-1] for run in runs], 0) for runs in seeds.values()])
            for name, seeds in self._seeds.items()
        }
        self.rows = sorted(map(self._row, self._finals), key=lambda row: -row.mean)
        self.pairs = [self._pair(*rows) for rows in itertools.combinations(self.rows, 2)]
        self.seeds: list[SeedRow] = []
        for name in (row.experiment for row in self.rows):
            for seed, runs in self._seeds[name].items():
                self.seeds += [SeedRow(name, seed, run.name, run.points[-1, 1], int(run.points[-1, 0])) for run in runs]
                if len(runs) > 1:
                    listed = " and ".join(f"{run.name} (level {run.points[-1, 1]:.3g})" for run in runs)
                    self.cautions.append(f"{listed} share a --seed, {seed}, and count as one. Give each its own.")
        if self.pairs and max(steps := [row.steps for row in self.rows]) > UNEVEN_STEPS * min(steps):
            self.cautions.append(
                f"The experiments trained for unequal lengths, {min(steps):,} to {max(steps):,} steps."
            )

    @property
    def compares_runs(self) -> bool:
        return len(self.seeds) > 1

    def finals(self, name: str) -> np.ndarray:
        return self._finals[name][:, 1]

    def curve(self, name: str) -> Curve:
        """At the steps at which each of its runs has a rated checkpoint, and at the end of the shortest."""
        seeds = list(self._seeds[name].values())
        own_steps = [run.points[:, 0] for runs in seeds for run in runs]
        last = min(each[-1] for each in own_steps)
        steps = min(own_steps, key=len)
        gaps = np.max([np.abs(np.subtract.outer(steps, each)).min(1) for each in own_steps], 0)
        steps = np.append(steps[(gaps <= SAME_STEP * last) & (steps < (1 - SAME_STEP) * last)], last)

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
