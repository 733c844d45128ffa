"""The ratings that a run makes while it trains."""

import sqlite3
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from helpers import TINY, read_csv, save_player, train
from toy_games import Duel

import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.storage.run_files import was_rated_in
from cleanleague.storage.run_folder import read_state
from cleanleague.storage.tracking import Tracker
from cleanleague.training import live_rating
from cleanleague.training.run import Run

FLAGS = f"--env-id duel {TINY} --total-timesteps 600 --num-models 2 --max-eval-workers 1"


@pytest.fixture(autouse=True)
def jobs(monkeypatch):
    """Runs the background jobs at once, in this process, and lists them by name."""
    names = []

    def submit(job, *arguments):
        names.append(job.__name__)
        (future := Future()).set_result(job(*arguments))
        return future

    monkeypatch.setattr(live_rating, "LocalRunner", lambda *_: MagicMock(submit=submit))
    return names


@pytest.fixture
def edit_the_game(monkeypatch):
    return lambda version: monkeypatch.setattr(Duel, "settings", {"source": version})


def resume(jobs, flags=""):
    jobs.clear()
    train(ppo_selfplay, f"--resume run {flags}")
    return jobs


def test_a_resume_rates_the_bots_and_models_again_only_after_the_game_has_changed(jobs, edit_the_game):
    train(ppo_selfplay, FLAGS)
    assert resume(jobs) == []
    for version in ("new", "newer", "new"):
        edit_the_game(version)
        assert not was_rated_in(Path("run"), load_game("duel"))
        assert resume(jobs) == ["rate_bots", "play_bots", "play_bots"]
        assert was_rated_in(Path("run"), load_game("duel")) and read_csv("run/anchors.csv")
        assert resume(jobs) == []


def test_stale_anchors_go_even_if_the_resume_rates_nothing(jobs, edit_the_game):
    train(ppo_selfplay, FLAGS)
    edit_the_game("new")
    assert resume(jobs, "--max-eval-workers 0") == []
    assert not Path("run/anchors.csv").exists()
    assert resume(jobs, "--max-eval-workers 1") == ["rate_bots", "play_bots", "play_bots"]


def test_anchors_that_the_user_gave_outlast_an_edit(jobs, edit_the_game):
    Path("given.csv").write_text("name,mu,sigma\nlow,5,1\n")
    train(ppo_selfplay, f"{FLAGS} --anchors given.csv")
    edit_the_game("new")
    assert resume(jobs) == ["play_bots", "play_bots"]
    assert read_csv("run/anchors.csv") == [{"name": "low", "mu": "5.0", "sigma": "1.0"}]


def test_an_older_runs_anchors_count_only_if_it_was_rated_in_one_version_of_the_game(jobs, edit_the_game):
    def is_trusted_without_the_note():
        with closing(sqlite3.connect("run/ledger.sqlite")) as ledger, ledger:
            ledger.execute("DELETE FROM notes")
        return was_rated_in(Path("run"), load_game("duel"))

    train(ppo_selfplay, FLAGS)
    assert is_trusted_without_the_note()
    edit_the_game("new")
    resume(jobs)
    assert not is_trusted_without_the_note()


def test_a_game_that_a_model_only_repeats_counts_once(monkeypatch):
    monkeypatch.setattr(type(game := load_game("fixed")), "random", True)
    checkpoint = save_player("model.safetensors", "fixed", action=3)
    assert len(live_rating.meet_bots(game, checkpoint, ["low"], seed=1)) == 2


def test_a_rating_shares_its_row_with_the_minutes_at_which_its_model_was_saved(jobs, monkeypatch):
    monkeypatch.setattr(Run, "seconds", property(lambda run: 6.0 * run.league.global_step + 6))
    train(ppo_selfplay, f"{FLAGS} --max-eval-workers 0")
    monkeypatch.setattr(Tracker, "log", log := MagicMock())
    resume(jobs, "--max-eval-workers 1")
    rows = {step: row["charts/minutes"] for (row, step), _ in log.call_args_list if "eval/score" in row}
    assert rows == {step: pytest.approx((step + 1) / 10) for step in rows}
    assert [f"main_{step}" for step in rows] == read_state(Path("run"))["models"]
