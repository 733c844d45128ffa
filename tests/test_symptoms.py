"""The evaluators say when a game's results cannot mean much."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, query, read_csv, save_player
from toy_games import Duel, DuelBatch

import league_eval
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.interface import LastStep, Match
from cleanleague.rating import symptoms
from cleanleague.rating.matches import play_matches
from cleanleague.training.live_rating import rate_bots
from cleanleague.util.errors import UserError

BOTS = "--env-id duel --evals high low"


def change_results(monkeypatch, **fields):
    recv = DuelBatch.recv

    def changed(batch):
        ready = recv(batch)
        return ready._replace(finished=[result._replace(**fields) for result in ready.finished])

    monkeypatch.setattr(DuelBatch, "recv", changed)


@pytest.mark.parametrize("games", [4, 200])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"outcome": 0}, "every game is a draw."),
        ({"last_steps": (LastStep(1, 1, np.zeros(3)),) * 2}, "every game is truncated."),
        ({"last_steps": (LastStep(0, 1),) * 2}, "no game has paid a reward."),
        ({"outcome": 0, "last_steps": (LastStep(0, 1),) * 2}, "every game is a draw and no game has paid a reward."),
    ],
)
def test_results_that_say_nothing_get_one_early_warning(fields, message, games, monkeypatch, capsys):
    monkeypatch.setattr(Duel, "games_a_job", symptoms.EARLY_GAMES)
    change_results(monkeypatch, **fields)
    evaluate(league_eval, f"{BOTS} --num-games {games}")
    (line,) = capsys.readouterr().err.splitlines()
    assert f"After {min(games, symptoms.EARLY_GAMES)} games, {message}" in line


def test_draws_in_the_ledger_are_pointed_out_again(monkeypatch, capsys):
    change_results(monkeypatch, outcome=0)
    for _ in range(2):
        evaluate(league_eval, BOTS)
        assert capsys.readouterr().err.count("every game is a draw") == 1


@pytest.mark.parametrize("flags", [BOTS, pytest.param("--env-id tictactoe --bots all", marks=pytest.mark.slow)])
def test_a_sound_game_gets_no_warning(flags, capsys):
    evaluate(league_eval, f"{flags} --num-games 20")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("sees_its_seed", [False, True])
@pytest.mark.parametrize("players", ["high low", "a.safetensors low", "a.safetensors high low"])
def test_one_game_counted_many_times_is_told_from_games_that_only_end_alike(
    players, sees_its_seed, monkeypatch, capsys
):
    monkeypatch.setattr(Duel, "length", lambda game, seed: 4)
    if sees_its_seed:
        monkeypatch.setattr(DuelBatch, "observe", lambda _, table, seat: np.full(3, table.seed % 7, np.float32))
    save_player("a.safetensors", action=2)
    evaluate(league_eval, f"--env-id duel --evals {players}")
    assert {row["games"] for row in read_csv("ratings/duel/crossplay.csv")} == {"40" if sees_its_seed else "2"}
    assert capsys.readouterr().err == ""
    assert query("ratings/duel/ledger.sqlite", "SELECT COUNT(*) FROM games") in ([(40,)], [(120,)])


def sure_sampler(path, action):
    save_player(path, "fixed", action=action, greedy=False)


@pytest.mark.parametrize("script", [league_eval, trueskill_eval])
@pytest.mark.parametrize("rank_by", ["wins", "score"])
def test_every_pair_of_sure_samplers_counts_its_two_games_once(script, rank_by):
    for action in range(3):
        sure_sampler(f"runs/{action}.safetensors", action)
    Path("more.csv").write_text("player,opponent,payoff\n" + "2,0,1\n" * 3)
    for _ in range(2):
        evaluate(script, f"--models-dir runs --bots --num-games 200 --rank-by {rank_by} --results more.csv")
        records = [list(row.values()) for row in read_csv("runs/ratings/fixed/payoff.csv")]
        assert records == [["0", "1", "0", "0", "2"], ["0", "2", "0", "0", "5"], ["1", "2", "0", "0", "2"]]
        assert {row["games"] for row in read_csv("runs/ratings/fixed/seats.csv")} == {"2"}
        assert query("runs/ratings/fixed/ledger.sqlite", "SELECT COUNT(*) FROM games") == [(600,)]
    if script is league_eval and rank_by == "wins":
        lows = {(row["player"], row["opponent"]): row["low"] for row in read_csv("runs/ratings/fixed/crossplay.csv")}
        assert float(lows["1", "0"]) == pytest.approx(0.342, abs=1e-3)


def test_a_pair_counts_in_full_again_once_rare_chance_changes_a_result(monkeypatch):
    monkeypatch.setattr(Duel, "length", lambda game, seed: 4)
    sure_sampler("a.safetensors", 2)
    evaluate(league_eval, "--evals a.safetensors low --num-games 10")
    assert read_csv("ratings/fixed/crossplay.csv")[0]["games"] == "2"
    usual = Duel.outcome
    monkeypatch.setattr(Duel, "outcome", lambda game, table: usual(game, table) * (table.seed % 50 > 0))
    evaluate(league_eval, "--evals a.safetensors low --num-games 400")
    assert read_csv("ratings/fixed/crossplay.csv")[0]["games"] == "400"


def test_a_pair_that_has_played_every_possible_game_has_no_interval(capsys):
    for _ in range(2):
        evaluate(league_eval, "--env-id fixed --evals high low")
        row = read_csv("ratings/fixed/crossplay.csv")[0]
        assert (row["games"], row["score"], row["low"], row["high"]) == ("2", "1.0", "1.0", "1.0")
    assert capsys.readouterr().err == ""


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(symptoms, "_histories", defaultdict(symptoms._History))
    for name, steps in (("WARN_STEPS", 150), ("MAX_STEPS", 300), ("MAX_STEPS_ONCE_ONE_ENDED", 900)):
        monkeypatch.setattr(symptoms, name, steps)


def test_a_game_that_never_ends_gets_a_warning_and_then_stops_every_rating(short_patience, monkeypatch, capsys):
    monkeypatch.setattr(Duel, "length", lambda game, seed: 10**9)
    save_player("a.safetensors")
    with pytest.raises(UserError, match="has not ended after 300 steps"):
        evaluate(league_eval, "--evals a.safetensors low --num-games 4")
    assert capsys.readouterr().err.count("No game has ended in the last 150 steps") == 1
    with pytest.raises(UserError, match="has not ended after 300 steps"):
        rate_bots(load_game("duel"))


def test_a_long_game_is_played_out_once_others_have_ended(short_patience, monkeypatch):
    monkeypatch.setattr(Duel, "length", lambda game, seed: seed)
    game, players = load_game("duel"), {"a": save_player("a.safetensors")}
    records = play_matches(game, players, [Match(("a", "low"), 2), Match(("a", "low"), 1000)])
    assert [record.ticks for record in records] == [2, 1000]
    with pytest.raises(UserError, match="has not ended after 900 steps"):
        play_matches(game, players, [Match(("a", "low"), 10**9)])
