import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_games
from helpers import evaluate, import_file, query, read_csv, save_player

import league_eval
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.slimevolley import SlimeVolley
from cleanleague.networks import build_network
from cleanleague.storage.checkpoints import Checkpoint, copy_weights
from cleanleague.util.errors import UserError

LEDGER = "runs/ratings/slimevolley/ledger.sqlite"


def board(folder):
    return {row["name"]: row for row in read_csv(f"{folder}/leaderboard.csv")}


def save_run(folder, count, first_seed=0):
    for step in range(count):
        save_player(f"{folder}/models/main_{step}.safetensors", "slimevolley", seed=first_seed + step, step=step)


@pytest.mark.parametrize("script", [trueskill_eval, league_eval])
def test_ten_games_are_ten_records_five_a_seat(script):
    evaluate(
        script, "--env-id duel --evals high low --num-games 10" + " --highest-sigma 9" * (script is trueskill_eval)
    )
    games = query("ratings/duel/ledger.sqlite", "SELECT first, second, outcome, COUNT(*) FROM games GROUP BY 1, 2, 3")
    assert games == [("high", "low", 1, 5), ("low", "high", -1, 5)]
    assert Path("ratings/duel/payoff.csv").read_text() == "player,opponent,wins,draws,losses\nhigh,low,10,0,0\n"
    high = read_csv("ratings/duel/leaderboard.csv")[0]
    assert list(high) == [
        "name",
        "mu",
        "sigma",
        "trueskill",
        "games",
        "wins",
        "draws",
        "losses",
        "score",
        "run",
        "step",
    ]
    assert (high["name"], high["games"], high["wins"]) == ("high", "10", "10")
    assert float(high["trueskill"]) == pytest.approx(float(high["mu"]) - 3 * float(high["sigma"]), abs=1e-5)


def test_short_wins_and_long_losses_still_give_half():
    save_player("slow.safetensors", "lottery")
    evaluate(league_eval, "--evals slow.safetensors high --num-games 400")
    assert int(board("ratings/lottery")["high"]["wins"]) == pytest.approx(200, abs=30)
    assert len(toy_games.FINISHED) == 400


@pytest.mark.parametrize(("greedy", "games"), [(True, 2), (False, 30)])
def test_repeats_of_a_game_without_chance_count_once(greedy, games, capsys):
    save_player("player.safetensors", "fixed", greedy=greedy)
    evaluate(trueskill_eval, "--evals player.safetensors low --num-games 30 --highest-sigma 0.1 --max-games 30")
    assert int(board("ratings/fixed")["player"]["games"]) == games
    assert ("No game is left to play" in capsys.readouterr().out) == greedy


def test_waiting_for_sigma_stops_at_the_cap_and_says_so(capsys):
    evaluate(trueskill_eval, "--env-id duel --evals high low --max-games 55")
    assert "Reached --max-games 55" in capsys.readouterr().out
    assert board("ratings/duel")["high"]["games"] == "55"
    evaluate(trueskill_eval, "--env-id duel --evals high low --max-games-per-player 100")
    assert "Reached --max-games-per-player 100" in capsys.readouterr().out


def test_every_sigma_gets_under_the_limit_and_a_second_run_plays_only_what_is_new(capsys):
    save_run("runs/a", 14)
    flags = "--models-dir runs --bots random --highest-sigma 0.7 --playoff-games 0"
    evaluate(trueskill_eval, flags)
    first, games = board("runs/ratings/slimevolley"), query(LEDGER, "SELECT * FROM games")
    assert len(first) == 15
    assert max(float(row["sigma"]) for row in first.values()) < 0.7

    Path("runs/a/models/main_3.safetensors").rename("runs/a/models/renamed.safetensors")
    shutil.copy("runs/a/models/main_4.safetensors", "runs/a/models/z_copy.safetensors")
    evaluate(trueskill_eval, flags)
    assert "z_copy = main_4" in capsys.readouterr().out
    assert query(LEDGER, "SELECT * FROM games") == games
    assert board("runs/ratings/slimevolley")["renamed"] == first["main_3"] | {"name": "renamed"}

    key = save_player("runs/a/models/main_0.safetensors", "slimevolley", seed=99).key  # New contents, old name.
    evaluate(trueskill_eval, "--models-dir runs --bots random --highest-sigma 1.4 --playoff-games 0")
    new = query(LEDGER, f"SELECT first, second FROM games WHERE id > {len(games)}")
    assert new
    assert all(key in pair for pair in new)
    assert query(LEDGER, "SELECT COUNT(DISTINCT seed) = COUNT(*) FROM games") == [(1,)]


def test_games_under_other_settings_are_kept_but_not_counted(monkeypatch):
    evaluate(league_eval, "--evals random chaser --num-games 4")
    monkeypatch.setattr(SlimeVolley, "settings", {"rules": -1})
    evaluate(league_eval, "--evals random chaser --num-games 2")
    assert board("ratings/slimevolley")["random"]["games"] == "2"
    assert query("ratings/slimevolley/ledger.sqlite", "SELECT COUNT(*) FROM games") == [(6,)]


@pytest.mark.slow
def test_workers_play_the_same_games_as_the_main_process():
    save_run("runs/a", 3)
    save_player("runs/a/models/sampler.safetensors", "slimevolley", greedy=False)
    for workers in (0, 2):
        evaluate(league_eval, f"--num-workers {workers} --output-dir out{workers}")
    first, second = (query(f"out{workers}/slimevolley/ledger.sqlite", "SELECT * FROM games") for workers in (0, 2))
    assert first == second
    assert len(first) == 28 * 40


def test_each_game_is_rated_apart_and_runs_keep_their_names():
    save_run("runs/a", 1)
    save_run("runs/b", 1, first_seed=5)
    save_player("runs/c/models/high.safetensors", "duel", action=1)
    evaluate(trueskill_eval, "--max-games 200")
    assert set(board("runs/ratings/slimevolley")) == {"a/main_0", "b/main_0", *SlimeVolley.bots}
    low, ours, high = sorted(board("runs/ratings/duel").values(), key=lambda row: float(row["mu"]))
    assert (low["name"], ours["name"][:5], high["name"]) == ("low", "high@", "high")


def test_run_names_are_as_short_as_they_can_be():
    for seed, stamp in ((1, 1800000000), (2, 1800000000), (2, 1800000001)):
        save_player(f"runs/duel__ppo_league__{seed}__{stamp}/models/main_0.safetensors", seed=seed + stamp)
    evaluate(league_eval, "--bots --num-games 2")
    runs = {name.removesuffix("/main_0") for name in board("runs/ratings/duel")}
    assert runs == {"ppo_league__1", "duel__ppo_league__2__1800000000", "duel__ppo_league__2__1800000001"}


def test_with_evals_only_the_named_players_and_anchors_play():
    save_run("runs/a", 3)
    Path("anchors.csv").write_text("name,mu,sigma\nrandom,10,0.5\nmain_2,11,1\n")
    evaluate(trueskill_eval, "--models-dir runs --evals main_0 --bots chaser --anchors anchors.csv --max-games 200")
    rows = board("runs/ratings/slimevolley")
    assert set(rows) == {"main_0", "main_2", "random", "chaser"}
    assert (rows["random"]["mu"], rows["random"]["sigma"], rows["main_2"]["mu"]) == ("10.0", "0.5", "11.0")
    Path("anchors.csv").write_text("name,mu,sigma\nRandum,10,0.5\n")
    with pytest.raises(UserError, match="No player is named"):
        evaluate(trueskill_eval, "--anchors anchors.csv")


def test_an_earlier_leaderboard_anchors_the_same_contents_and_not_the_same_name():
    save_run("runs/a", 1)
    save_run("runs/b", 1, first_seed=7)
    evaluate(league_eval, "--models-dir runs/a --bots random --num-games 2")
    earlier = board("runs/a/ratings/slimevolley")["main_0"]["sigma"]
    anchors = "--anchors runs/a/ratings/slimevolley/leaderboard.csv --bots random"
    for folder, name, frozen in (("runs/b", "main_0", False), ("runs", "a/main_0", True)):
        evaluate(league_eval, f"--models-dir {folder} {anchors}")
        assert (board(f"{folder}/ratings/slimevolley")[name]["sigma"] == earlier) == frozen


@pytest.mark.figures
def test_a_large_field_is_thinned_evenly_and_either_evaluator_rebuilds_the_report():
    save_run("runs/a", 9)
    save_run("runs/b", 2, first_seed=20)
    evaluate(league_eval, "--max-checkpoints 5 --bots --num-games 4")
    folder = Path("runs/ratings/slimevolley")
    nash = read_csv(folder / "nash.csv")
    assert {row["name"] for row in nash} == {"a/main_0", "a/main_4", "a/main_8", "b/main_0", "b/main_1"}
    assert sum(float(row["nash_weight"]) for row in nash) == pytest.approx(1, abs=1e-5)
    assert len(read_csv(folder / "crossplay.csv")) == 20
    evaluate(league_eval, "--models-dir runs --evals random chaser")
    for name in ("nash.csv", "crossplay.csv", "report.html", "leaderboard.csv", "payoff.csv"):
        (folder / name).unlink()
    evaluate(trueskill_eval, "--bots --num-games 4 --playoff-games 100")
    report = (folder / "report.html").read_text()
    assert {row["name"] for row in read_csv(folder / "nash.csv")} == {row["name"] for row in nash}
    assert len(read_csv(folder / "crossplay.csv")) == 20
    for heading in ("Leaderboard", "Rating over training", "Who beats whom", "Nash averaging", "Run against run"):
        assert f"<h2>{heading}</h2>" in report
    assert not re.search(r'(src|href)="(?!data:|#)', report)


@pytest.mark.parametrize("count", [3, 45])
@pytest.mark.figures
def test_names_stay_text(count, capsys):
    name = "=<img src=x> [bold] $a_$"
    save_player(f"runs/{name}/models/main_0.safetensors", player=name, seed=99)
    for step in range(count):
        save_player(f"runs/plain/models/main_{step}.safetensors", seed=step, step=step)
    evaluate(trueskill_eval, "--num-games 2 --highest-sigma 9 --playoff-games 100")
    assert "<img" not in Path("runs/ratings/duel/report.html").read_text()
    assert f"'{name}/main_0" in board("runs/ratings/duel")
    assert count > 30 or name in capsys.readouterr().out
    evaluate(trueskill_eval, "--results runs/ratings/duel/payoff.csv")
    unknown = {"score": "", "run": "", "step": ""}
    assert board("ratings/results") == {name: row | unknown for name, row in board("runs/ratings/duel").items()}


def test_results_join_played_games_and_never_count_twice(capsys):
    Path("results.csv").write_text("winner,loser\nhuman,high\nhuman,high\nx,y\n")
    for _ in range(2):
        evaluate(league_eval, "--env-id duel --evals high low --num-games 4 --results results.csv")
        assert {name: row["games"] for name, row in board("ratings/duel").items()} == {
            "human": "2", "high": "6", "low": "4", "x": "1", "y": "1"
        }  # fmt: skip
    assert "2 groups that never met" in capsys.readouterr().err


def test_a_damaged_or_newer_ledger_is_left_alone():
    evaluate(league_eval, "--env-id duel --evals high low")
    query("ratings/duel/ledger.sqlite", "PRAGMA user_version = 7")
    with pytest.raises(UserError, match="format version 7"):
        evaluate(league_eval, "--env-id duel --evals high low")
    Path("ratings/duel/ledger.sqlite").write_text("not a database, but someone's file")
    with pytest.raises(UserError, match="damaged"):
        evaluate(league_eval, "--env-id duel --evals high low")
    assert Path("ratings/duel/ledger.sqlite").read_text() == "not a database, but someone's file"


def test_a_checkpoints_key_never_changes_since_ledgers_hold_it():
    weights = {"w": np.arange(3, dtype=np.float32)}
    checkpoint = Checkpoint(weights, "duel", "mlp", {"hidden_sizes": [8]}, 2, True, "main", 0)
    assert checkpoint.key == "f77f64dd2ea16b36b1b47b45b58860cd"
    assert dataclasses.replace(checkpoint, classic=True).key != checkpoint.key


def test_a_networks_games_count_only_while_every_file_of_its_code_is_the_same():
    Path("my_layers.py").write_text("WIDTH = 8")
    import_file("my_net.py", "from ppo_selfplay import Agent\nclass Net(Agent):\n    def f(): import my_layers")
    weights = copy_weights(build_network(load_game("duel"), "my_net:Net", {"hidden_sizes": [8]}))
    dataclasses.replace(save_player("a.safetensors"), agent="my_net:Net", weights=weights).save(Path("a.safetensors"))
    for source, stored in (("WIDTH = 8", 4), ("WIDTH = 8", 4), ("WIDTH = 9", 8), ("WIDTH = 8", 8)):
        Path("my_layers.py").write_text(source)
        evaluate(league_eval, "--evals a.safetensors low --agent my_net:Net --num-games 4")
        assert board("ratings/duel")["a"]["games"] == "4"
        assert query("ratings/duel/ledger.sqlite", "SELECT COUNT(*) FROM games") == [(stored,)]


@pytest.mark.parametrize("rank_by", ["wins", "score"])
def test_a_table_by_score_says_so(rank_by, capsys):
    evaluate(league_eval, f"--env-id duel --evals high low --num-games 4 --rank-by {rank_by}")
    assert ("Leaderboard: duel, ranked by score" in capsys.readouterr().out) == (rank_by == "score")


def test_a_checkpoint_whose_game_has_changed_is_refused(monkeypatch):
    save_player("a.safetensors")
    monkeypatch.setattr(toy_games.Duel, "differences", lambda *_: ["when the game had other spaces"])
    with pytest.raises(UserError, match="was trained when the game had other spaces"):
        evaluate(league_eval, "--evals a.safetensors low")
