"""Experiments over seeds, the figures, and the scale of the ratings."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from helpers import TINY, evaluate, read_csv, save_player, scalars, train

import league_eval
import ppo_selfplay
import trueskill_eval
from cleanleague.rating import experiments
from cleanleague.rating.experiments import Experiments
from cleanleague.rating.leaderboard import Level


@pytest.fixture
def compare(monkeypatch):
    """Each run is its name, seed, final level and any other flags. It rose there from 0 at step 0."""

    def experiments_of(*runs, error=0.01):
        flags, curves = {}, {}
        for number, (name, seed, level, *others) in enumerate(runs):
            folder = Path(str(number))
            flags[folder] = {"exp_name": name, "seed": seed, **dict(others)}
            points = ((0, 0), (flags[folder].pop("steps", 100), level))
            curves[folder.name, "main"] = [
                (SimpleNamespace(folder=folder, age=(s,)), Level(v, error)) for s, v in points
            ]
        monkeypatch.setattr(experiments, "learning_curves", lambda *_: curves)
        monkeypatch.setattr(experiments, "_flags_of", flags.get)
        return Experiments({}, {})

    return experiments_of


def seeds(name, *levels):
    return [(name, seed, level) for seed, level in enumerate(levels)]


def test_intervals_are_over_seeds_and_no_narrower_than_students(compare):
    first, second = (30, 32, 34, 27), (26, 28, 27)
    found = compare(*seeds("b", *second), *seeds("a", *first))
    row, (pair,) = found.rows[0], found.pairs
    assert (row.experiment, row.seeds, row.mean, row.steps) == ("a", 4, 30.75, 100)
    assert (row.low, row.high) == pytest.approx(tuple(scipy.stats.ttest_1samp(first, 0).confidence_interval()))
    welch = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (pair.low, pair.high) == pytest.approx(tuple(welch))
    assert (pair.probability, pair.verdict) == (pytest.approx(10.5 / 12), "not settled by these seeds")
    curve = found.curve("a")
    assert curve.steps.tolist() == [0, 100]  # Only where the runs were rated.
    np.testing.assert_allclose(curve.mean, curve.steps * 0.3075)
    assert (curve.low[-1], curve.high[-1]) == pytest.approx((row.low, row.high))


@pytest.mark.parametrize(
    ("first", "error", "verdict"),
    [
        ((30, 31, 32), 0.01, "better"),
        ((30, 31, 32), 9, "not settled by these seeds"),  # The seeds agree, but their games were too few.
        ((30, 31), 0.01, "too few seeds to tell"),
        ((30,), 0.01, "too few seeds to tell"),
    ],
)
def test_a_verdict_needs_seeds_and_games(compare, first, error, verdict):
    assert compare(*seeds("a", *first), *seeds("b", 20, 21, 22), error=error).pairs[0].verdict == verdict


def test_repeated_seeds_count_once(compare):
    found = compare(("a", 1, 10), ("a", 1, 20), ("a", 2, 30))
    assert found.rows[0][:3] == ("a", 2, 22.5)
    assert "share a --seed" in found.cautions[0]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            [{"gamma": 0.9}, {"gamma": 0.9}, {"gamma": 0.5}, {"gamma": 0.5}],
            {"a --gamma 0.9": 15, "a --gamma 0.5": 35},
        ),
        (
            [{"sizes": [8, 8], "greedy": True}] * 3 + [{"sizes": [8], "greedy": False}],
            {"a --greedy --sizes 8 8": 20, "a --no-greedy --sizes 8": 40},
        ),
        ([{"track": True, "run_dir": "x"}, {"track": False, "run_dir": "y"}, {"gone": 1}, {"new": 2}], {"a": 25}),
        ([{"lr": 1}, {"lr": 1.0}, {"lr": 2}, {}], {"a --lr 1": 15, "a --lr 2": 30, "a": 40}),
        ([{"pretrain": name} for name in "wxyz"], {"a": 25}),
        ([{"pretrain": name} for name in "xxyy"], {"a --pretrain x": 15, "a --pretrain y": 35}),
        (
            [{"pretrain": name} for name in ("x", "y", None, None)],
            {"a --pretrain (one for each seed)": 15, "a --pretrain None": 35},
        ),
        ([{}, {}, {}, {"steps": 30}], {"a": 20, "a (stopped at step 30)": 40}),
    ],
)
def test_runs_with_one_name_are_split_by_the_flags_that_matter(compare, flags, expected):
    found = compare(*(("a", seed, 10 * seed, *own.items()) for seed, own in enumerate(flags, start=1)))
    assert {row.experiment: row.mean for row in found.rows} == expected


@pytest.mark.figures
def test_the_evaluator_writes_the_tables_and_figures_and_keeps_identical_starts(capsys):
    for name, action in (("<b>high", 3), ("low", 0)):
        for seed in range(3):
            run = Path("runs", f"duel__{name}__{seed}__1700000000")
            save_player(run / "models/main_0.safetensors", action=1)
            save_player(run / "models/main_500.safetensors", action=action, seed=seed + 1, step=500)
    evaluate(league_eval, "--models-dir runs --num-games 20")
    folder = Path("runs/ratings/duel")
    rows = read_csv(folder / "experiments.csv")
    assert [(row["experiment"], row["seeds"], row["steps"]) for row in rows] == [
        (n, "3", "500") for n in ("<b>high", "low")
    ]
    (pair,) = read_csv(folder / "experiment_pairs.csv")
    assert (float(pair["probability"]), pair["verdict"]) == (1, "better")
    assert "better" in capsys.readouterr().out
    assert len({frozenset((row["run"], row["opponent"])) for row in read_csv(folder / "runs.csv")}) == 15
    assert "<b>high" not in (folder / "report.html").read_text(encoding="utf-8")
    for name in ("leaderboard", "ratings", "payoff", "experiments"):
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_evaluator_rates_on_the_scale_of_training_and_both_name_it(capsys):
    run = train(ppo_selfplay, f"--env-id tictactoe {TINY} --total-timesteps 500 --num-models 1 --max-eval-workers 1")
    assert "on the scale of run/anchors.csv" in capsys.readouterr().out
    logged, anchors = scalars("run"), {row["name"]: float(row["mu"]) for row in read_csv("run/anchors.csv")}
    assert logged["eval/score"][-1][1] == pytest.approx(run.summary.score)
    assert json.loads(Path("run/config.json").read_text())["args"]["exp_name"] == "ppo_selfplay"

    def rated(flags):
        evaluate(trueskill_eval, f"--models-dir run {flags}")
        return {row["name"]: float(row["mu"]) for row in read_csv("run/ratings/tictactoe/leaderboard.csv")}

    mus = rated("")
    assert "the scale of the ratings during training" in capsys.readouterr().out
    assert {bot: mus[bot] for bot in anchors} == pytest.approx(anchors, abs=0.01)
    assert mus[f"main_{run.league.global_step}"] == pytest.approx(logged["charts/trueskill_mu"][-1][1], abs=2)
    assert np.mean(list(rated("--no-training-scale").values())) == pytest.approx(25, abs=0.3)
    assert "a free scale" in capsys.readouterr().out
