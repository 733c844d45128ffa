"""The checkpoint to keep: how it is chosen, what best.json says, and who follows it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_games
from helpers import TINY, evaluate, query, read_csv, save_player, train_args

import export
import league_eval
import play
import ppo_selfplay
import trueskill_eval
from cleanleague import cli
from cleanleague.storage.best import checkpoint_for
from cleanleague.util.errors import UserError
from cleanleague.web.lineup import find_lineup

FOLDER = Path("runs/ratings/duel")
RATE = "--models-dir runs --num-games 2 --highest-sigma 9 --playoff-games 600"
LEDGER = FOLDER / "ledger.sqlite"


@pytest.fixture
def odds(monkeypatch):
    """Short duels in which each higher number adds 15 points to the chance of winning."""

    def outcome(_, table):
        lead = table.moves[0][0] - table.moves[1][0]
        return 1 if np.random.default_rng(table.seed).random() < 0.5 + 0.15 * lead else -1

    monkeypatch.setattr(toy_games.Duel, "outcome", outcome)
    monkeypatch.setattr(toy_games.Duel, "length", lambda *_: 2)


def save_run(*actions, run="runs/a"):
    for step, action in enumerate(actions, start=1):
        save_player(f"{run}/models/main_{step}.safetensors", action=action, seed=step, step=step)


def best():
    return json.loads((FOLDER / "best.json").read_text())


@pytest.mark.slow
def test_the_playoff_finds_the_best_where_the_rating_does_not(odds):
    save_run(2, 3, 2, 1, 2, 2)
    chosen = {}
    for seed in range(4):
        for games in (0, 1000):
            evaluate(trueskill_eval, f"{RATE} --seed {seed} --playoff-games {games}")
            chosen.setdefault(games, set()).add(best()["name"])
        shutil.rmtree(FOLDER)
    assert chosen[1000] == {"main_2"} != chosen[0]


def test_the_final_is_fresh_within_its_budget_and_played_once(odds, capsys):
    save_run(1, 3, 0, 1)
    save_player("runs/a/models/exploiter1_4.safetensors", action=3, seed=9, player="exploiter1", step=4)
    evaluate(trueskill_eval, RATE)
    sentence, found = capsys.readouterr().out.splitlines()[-1], best()
    assert sentence.startswith("Keep runs/a/models/main_2.safetensors: it scores")
    assert "against the last checkpoint, main_4, in 72 fresh games" in sentence
    assert (found["name"], found["level_with"], found["format_version"]) == ("main_2", [], 1)
    assert Path(found["path"]) == Path("runs/a/models/main_2.safetensors").resolve()

    def count(condition):
        return query(LEDGER, f"SELECT COUNT(*) FROM games JOIN settings s ON settings = s.id WHERE {condition}")[0][0]

    assert count("json LIKE '%with the last%'") == sum(found["against_last"][n] for n in ("wins", "draws", "losses"))
    assert 300 < count("json LIKE '%purpose%'") <= 600
    assert query(LEDGER, "SELECT COUNT(DISTINCT seed) = COUNT(*) FROM games") == [(1,)]
    assert {row["games"] for row in read_csv(FOLDER / "leaderboard.csv")} == {"12"}

    total = count("1")
    for script, flags in ((trueskill_eval, RATE), (league_eval, "--num-games 2")):
        evaluate(script, flags)
        assert (best(), count("1")) == (found, total)


def test_a_playoff_that_max_games_leaves_no_room_for_is_reported(odds, capsys):
    save_run(1, 3, 0)
    evaluate(trueskill_eval, f"{RATE} --max-games 12")
    assert "the rating alone chose it, with no playoff" in capsys.readouterr().out.splitlines()[-1]
    assert "leaves the playoff 0 of its 600 games" in (FOLDER / "report.html").read_text()


def test_the_second_half_of_the_final_goes_on_to_other_maps(odds, monkeypatch):
    monkeypatch.setattr(toy_games.Duel, "num_starts", 500)
    monkeypatch.setattr(trueskill_eval, "knock_out", lambda *_: "main_3")
    save_run(3, 3, 3)
    evaluate(trueskill_eval, f"{RATE} --bots")
    games = (
        "SELECT first, second, seed % 500 FROM games JOIN settings s ON settings = s.id WHERE json LIKE '%final {}%'"
    )
    first_half, second_half = ({*query(LEDGER, games.format(half))} for half in (1, 2))
    assert len(first_half) == len(second_half) == 72
    assert not first_half & second_half


def test_equals_are_named_and_a_choice_that_loses_to_the_last_is_undone(odds, monkeypatch):
    save_run(0, 3, 3)
    monkeypatch.setattr(trueskill_eval, "knock_out", lambda *_: "main_1")
    evaluate(trueskill_eval, RATE)
    assert (best()["name"], best()["level_with"]) == ("main_3", ["main_2"])


def test_a_few_named_checkpoints_have_no_last_and_do_not_speak_for_their_run(odds):
    save_run(0, 3, 1)
    evaluate(trueskill_eval, f"{RATE} --evals main_1 main_2")
    assert (best()["name"], best()["last"]) == ("main_2", None)
    assert "True" not in {row["is_last"] for row in read_csv(FOLDER / "checkpoints.csv")}
    with pytest.raises(UserError, match="No rating has chosen"):
        checkpoint_for(Path("runs/a"))
    assert checkpoint_for(FOLDER).name == "main_2.safetensors"
    evaluate(trueskill_eval, "--models-dir runs --evals high low --max-games 2")
    assert not (FOLDER / "best.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"), [(trueskill_eval, "--max-games 30"), (league_eval, "--max-checkpoints 1")]
)
def test_exact_exploitability_decides(script, flags, capsys):
    for step in range(4):
        save_player(f"runs/a/models/main_{step}.safetensors", "tictactoe", seed=step, greedy=step > 1, step=step)
    evaluate(script, f"--models-dir runs --bots random --num-games 2 {flags}")
    figures = {row["name"]: float(row["points"]) for row in read_csv("runs/ratings/tictactoe/exploitability.csv")}
    chosen = json.loads(Path("runs/ratings/tictactoe/best.json").read_text())["name"]
    assert len(figures) == 4
    assert figures[chosen] == min(figures.values()) < figures["main_3"]
    assert f"exact exploitability is the lowest, {figures[chosen]:.4f}" in capsys.readouterr().out


def test_a_rated_run_stands_for_its_best_checkpoint(odds, monkeypatch, capsys):
    save_run(0, 1, 1)
    save_run(0, 0, run="runs/b")
    key = save_player("runs/a/pool/main_2.safetensors", action=3, step=2).key
    evaluate(trueskill_eval, RATE)
    Path("runs").rename("moved")
    kept = Path("moved/a/pool/main_2.safetensors").resolve()
    assert train_args(ppo_selfplay, f"--env-id duel {TINY} --pretrain moved/a").pretrain == kept
    lineup = find_lineup(cli.parse_args(play.Args, None, ["moved/a", "moved/b"]))
    first, unrated = (lineup.checkpoints[name] for name in lineup.first_match)
    assert (first.key, unrated.global_step) == (key, 2)
    monkeypatch.setattr(export, "graphs_to_write", lambda *_: {})
    export.main(args := export.Args(Path("moved/a")))
    assert args.model == kept
    with pytest.raises(UserError, match="No rating has chosen a checkpoint of moved/b"):
        export.main(export.Args(Path("moved/b")))

    capsys.readouterr()
    save_player("moved/a/models/main_9.safetensors", step=9)
    assert checkpoint_for(Path("moved")) == kept
    assert "later models" in capsys.readouterr().err
    save_player(kept, action=0)
    with pytest.raises(UserError, match="has since gone or changed"):
        checkpoint_for(Path("moved/a"))


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"path": 3}', "damaged"), ('{"format_version": 2}', "Upgrade")],
)
def test_a_damaged_or_newer_best_file_is_refused(text, message):
    Path("best.json").write_text(text)
    with pytest.raises(UserError, match=message):
        checkpoint_for(Path("best.json"))


def test_a_slow_game_gives_up_on_a_bot_that_never_loses_and_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setattr(toy_games.Duel, "slow", True)
    monkeypatch.setattr("cleanleague.rating.terminal.LINE_SECONDS", -1)
    evaluate(trueskill_eval, "--env-id duel --evals high low --num-workers 0")
    assert read_csv("ratings/duel/leaderboard.csv")[0]["games"] in ("40", "42")
    assert "2 of about 2 games, 0:00:00 left." in capsys.readouterr().out
