"""Runs that cannot be learning, and rollouts that outlast --max-minutes."""

import itertools
import re
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import hopeless_games
import pytest
import toy_games
from helpers import evaluate, query, save_player, scalars, train

import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from cleanleague.play.jobs import LocalRunner
from cleanleague.storage.run_folder import read_state
from cleanleague.training import agreement, health, output, run
from cleanleague.training.learner import Learner
from cleanleague.training.run import Run
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 16 --num-steps 8 --num-minibatches 1 --update-epochs 1 --hidden-sizes 8 --num-models 1"


def warnings(capsys):
    return re.findall("Warning: (.*)", capsys.readouterr().err)


@pytest.fixture
def ratings_never_finish(monkeypatch):
    monkeypatch.setattr(LocalRunner, "submit", lambda *_: Future())


@pytest.mark.parametrize(
    ("game", "message", "draws", "truncations"),
    [
        ("Unpaid", r"No game has paid a reward in 1\d\d games, so there is nothing to learn from. Check", 1, 0),
        ("UnpaidAndTruncated", r"No game has paid a reward in 1\d\d games.* Every game was truncated", 1, 1),
        ("Drawn", r"Every game so far \(1\d\d\) was a draw, so", 1, 0),
        ("Truncated", r"Every game so far \(1\d\d\) was truncated", 44 / 256, 1),
        ("DrawnOrTruncated", r"Every game so far \(1\d\d\) was a draw or was truncated", 0.5, 0.5),
        ("Same", r"Every game so far \(1\d\d\) was the same", 0, 0),
    ],
)
def test_each_symptom_is_told_early_and_once_and_its_rates_are_logged(game, message, draws, truncations, capsys):
    train(ppo_selfplay, f"--env-id hopeless_games:{game} {SMALL} --total-timesteps 1000")
    train(ppo_selfplay, "--resume run --total-timesteps 2000")
    (warning,) = warnings(capsys)
    assert re.match(message, warning)
    for name, wanted in (("draw_rate", draws), ("truncation_rate", truncations)):
        rates = [rate for _, rate in scalars("run")[f"charts/{name}"]]
        assert sum(rates) / len(rates) == pytest.approx(wanted, abs=0.07 * (0 < wanted < 1))


def test_a_run_too_short_for_the_usual_evidence_is_told_at_its_end(capsys):
    train(ppo_selfplay, f"--env-id hopeless_games:Unpaid {SMALL} --total-timesteps 1")
    assert int(re.match(r"No game has paid a reward in (\d+)", warnings(capsys)[0])[1]) < health.ENOUGH_GAMES


@pytest.mark.slow
@pytest.mark.parametrize("game", ["hopeless_games:Sound", "tictactoe", "connect4"])
def test_a_sound_game_gets_no_warning(game, capsys):
    train(ppo_league, f"--env-id {game} {SMALL} --total-timesteps 5000")
    assert query("run/ledger.sqlite", "SELECT COUNT(*) FROM games")[0][0] > health.ENOUGH_GAMES
    assert warnings(capsys) == []


def test_draws_late_in_a_run_get_no_warning_even_after_a_resume(monkeypatch, capsys):
    train(ppo_selfplay, f"--env-id hopeless_games:Sound {SMALL} --total-timesteps 1")
    monkeypatch.setattr(hopeless_games.Sound, "pay", hopeless_games.Unpaid.pay)
    train(ppo_selfplay, "--resume run --total-timesteps 1500")
    assert scalars("run")["charts/draw_rate"][-1][1] == 1
    assert warnings(capsys) == []


def test_players_that_start_out_strong_may_draw(monkeypatch, capsys):
    monkeypatch.setattr(toy_games.Duel, "outcome", lambda *_: 0)
    save_player("strong.safetensors")
    flags = "--env-id duel --num-steps 64 --total-timesteps 2500"
    train(ppo_selfplay, f"{flags} --pretrain strong.safetensors")
    train(pretrain, f"--env-id hopeless_games:Unpaid {SMALL} --total-timesteps 1000 --run-dir clone")
    assert "so far" not in (printed := capsys.readouterr().err) and "No game" not in printed
    train(ppo_selfplay, f"{flags} --run-dir beginner")
    assert len(warnings(capsys)) == 1


def test_a_truncation_on_another_rank_still_counts(monkeypatch):
    episodes, finish = [], Learner.finish_games
    monkeypatch.setattr(Learner, "finish_games", lambda *given: episodes.extend(new := finish(*given)) or new)
    train(ppo_selfplay, f"--env-id hopeless_games:DrawnOrTruncated {SMALL} --total-timesteps 1")
    sent = [health.is_truncated(agreement._without_observations(episode)) for episode in episodes]
    assert sent == [episode.outcome != 0 for episode in episodes]
    assert set(sent) == {False, True}


@pytest.mark.parametrize(("steps", "told_at"), [(100, "128"), (3000, "2,048")])
def test_an_endless_game_is_told_and_its_ratings_are_not_waited_for(steps, told_at, ratings_never_finish, capsys):
    flags = "--num-selfplay-envs 2 --num-steps 64 --max-eval-workers 1"
    train(ppo_selfplay, f"--env-id hopeless_games:Endless {SMALL} {flags} --total-timesteps {steps}")
    train(ppo_selfplay, "--resume run")
    printed = capsys.readouterr()
    assert re.findall("No game has ended after (.*) steps", printed.err) == [told_at]
    assert printed.out.count("saved, but not rated") == 2


def test_the_wait_for_a_rating_game_that_never_ends_has_a_limit(ratings_never_finish, monkeypatch, capsys):
    monkeypatch.setattr(output, "LONGEST_JOB_SECONDS", 0.06)
    train(ppo_selfplay, f"--env-id hopeless_games:Sound {SMALL} --total-timesteps 1 --max-eval-workers 1")
    assert warnings(capsys)[0].startswith("No rating or video has finished")


@pytest.fixture
def a_second_a_step(monkeypatch):
    """The run's clock counts the steps of its batches of games."""
    steps, send = [], toy_games.DuelBatch.send
    monkeypatch.setattr(toy_games.DuelBatch, "send", lambda *given: steps.append(send(*given)))
    monkeypatch.setattr(Run, "seconds", property(lambda run: len(steps) + 1e-9))
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=itertools.count(1).__next__))
    return steps


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])
def test_max_minutes_ends_a_first_rollout_that_shows_its_progress(
    script, a_second_a_step, ratings_never_finish, capsys
):
    flags = "--num-bot-envs 0 --num-selfplay-envs 8 --num-steps 50 --max-minutes 0.5 --max-eval-workers 1"
    assert train(script, f"--env-id duel {flags}").league.global_step == 0
    assert len(a_second_a_step) == 30 + run.OVERTIME_SECONDS
    printed = capsys.readouterr()
    assert re.search(r" 7%  step 0 .* rollout [01]%", printed.out)
    assert "Done." in printed.out
    assert "the models are untrained" in printed.err


def test_a_run_that_the_clock_cut_short_resumes_whole(a_second_a_step, capsys):
    first = train(ppo_selfplay, "--env-id duel --num-steps 20 --latest-fraction 0 --max-minutes 2")
    assert len(a_second_a_step) == 120 + run.OVERTIME_SECONDS
    step, state = first.league.global_step, read_state(Path("run"))
    assert state["league"]["global_step"] == step > 0
    assert Path(f"run/models/main_{step}.safetensors").is_file()
    booked = sum(record[3] for record in state["league"]["payoff"]["main"].values())
    assert [(booked,)] == query("run/ledger.sqlite", "SELECT COUNT(*) FROM games") == [(len(toy_games.FINISHED),)]
    assert train(ppo_selfplay, f"--resume run --total-timesteps {step + 1}").league.global_step > step
    assert warnings(capsys) == []


@pytest.mark.parametrize(
    ("reward", "flags", "message"),
    [(1e20, "", r"A reward of 1e\+20 .* pay smaller"), (0.0, "--reward-scale 1e25", r"--reward-scale from 1e\+25")],
)
def test_an_overflow_is_blamed_on_the_reward(reward, flags, message, monkeypatch):
    monkeypatch.setattr(toy_games.Duel, "shaping", reward)
    monkeypatch.setattr(ppo_selfplay, "update", lambda *_: {"losses/value_loss": float("inf")})
    with pytest.raises(UserError, match=message):
        train(ppo_selfplay, f"--env-id duel {flags}")


@pytest.mark.parametrize(
    ("game", "steps", "message"),
    [("Levied", 2000, "nearly the same large return"), ("MostlyEndless", 18_000, "No game has ended in the last 1,0")],
)
def test_a_constant_reward_and_games_that_stop_ending_are_warned_of(game, steps, message, capsys):
    train(ppo_selfplay, f"--env-id hopeless_games:{game} {SMALL} --latest-fraction 1 --total-timesteps {steps}")
    (warning,) = warnings(capsys)
    assert message in warning


@pytest.mark.failing_games
def test_a_tournament_whose_every_game_fails_ends_with_a_message():
    with pytest.raises(UserError, match=r"No game was finished|fail"):
        evaluate(trueskill_eval, "--env-id hopeless_games:Quits --evals zero random --num-games 2 --max-games 2")


def test_losing_every_game_is_no_constant_reward(monkeypatch, capsys):
    flags = "--env-id duel --num-bot-envs 16 --num-selfplay-envs 0 --bots high --total-timesteps 4000"
    monkeypatch.setattr(toy_games.Duel, "outcome", lambda _, table: 1 if table.seats[0].bot else -1)
    train(ppo_selfplay, flags)
    assert warnings(capsys) == []
