"""The user's Java bots. fixtures/bots.jar holds fixtures/bots/my/*.java, compiled with `javac --release 17`."""

import shutil
import uuid
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, evaluate, query, read_csv, scalars, train
from microrts_helpers import microrts, write_map

import league_eval
import play
import ppo_selfplay
import pretrain
import trueskill_eval
from cleanleague.games.microrts import own_bots
from cleanleague.games.microrts.jvm import borrow_class, java_class
from cleanleague.games.microrts.trial import try_out
from cleanleague.storage.run_files import read_config
from cleanleague.util.errors import UserError
from cleanleague.web.lineup import find_lineup

RAIDER = "bots.jar:my.Raider"
SMALL = "--env-id microrts --train-maps row.xml --num-bot-envs 2 --num-selfplay-envs 0 --num-steps 16 --hidden-sizes 8"


@pytest.fixture(autouse=True)
def jar_and_map():
    shutil.copy(ROOT / "tests/fixtures/bots.jar", "bots.jar")
    write_map("row.xml", "L....l", stocks=(0, 0))


def repack(target, **more):
    with zipfile.ZipFile(ROOT / "tests/fixtures/bots.jar") as old, zipfile.ZipFile(target, "w") as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
        for name, content in more.items():
            new.writestr(name, content)


@pytest.mark.parametrize("script", [league_eval, trueskill_eval])
def test_a_bot_is_rated_under_its_class_name_and_known_by_its_jars_contents(script):
    def rate(word):
        evaluate(script, f"--evals '{word}' passiveAI --eval-maps row.xml --num-games 6 --num-workers 0")
        best = read_csv("ratings/microrts/leaderboard.csv")[0]
        return best["name"], best["wins"], *query("ratings/microrts/ledger.sqlite", "SELECT COUNT(*) FROM games")[0]

    assert rate(RAIDER) == ("Raider", "2", 2), "It has no dice, so there is one game for each seat."
    repack("my new.jar", **{"META-INF/MANIFEST.MF": "Built: later"})
    assert rate("my new.jar:my.Raider") == ("Raider", "2", 2)
    repack("bots.jar", weights="other")
    assert rate(RAIDER) == ("Raider", "2", 4)


def test_two_versions_of_a_bot_meet_in_workers_under_different_names():
    repack("new.jar", weights="other")
    evaluate(league_eval, f"--evals {RAIDER} new.jar:my.Raider --eval-maps row.xml --num-workers 1")
    rows = read_csv("ratings/microrts/leaderboard.csv")
    assert [(row["name"][:7], row["games"]) for row in rows] == [("Raider@", "2")] * 2
    assert rows[0]["name"] != rows[1]["name"]


def test_a_trial_finds_dice_and_a_clock():
    words = (RAIDER, "bots.jar:my.Dawdler", "microrts.jar:ai.mcts.naivemcts.NaiveMCTS")
    game = microrts(own_bots=words)
    found = [game.bots[game.bot_key(word)] for word in words]
    assert [(bot.random, bot.timed) for bot in found] == [(False, False), (True, False), (True, True)]
    assert not microrts().bots.keys() & set(map(game.bot_key, words))


def test_a_trial_plays_both_seats_of_the_maps_in_use():
    for maps, has_dice in (((), False), (("basesWorkers8x8A", "row.xml"), True)):
        game = microrts(*maps, own_bots=(word := "bots.jar:my.Faulty$Gambler",))
        assert game.bots[game.bot_key(word)].random == has_dice


def test_a_trial_finds_dice_that_leave_half_of_all_short_games_alike():
    bot, maps = own_bots.read_own_bot("bots.jar:my.Faulty$Gambler"), tuple(microrts("row.xml").maps)
    assert all(try_out.__wrapped__(bot, maps, partial_obs=False).random for _ in range(15))


@pytest.mark.parametrize("fog", ["", "--partial-obs"])
@pytest.mark.parametrize("name", ["Meddler", "Lawmaker"])
def test_a_bot_that_changes_the_game_is_refused_by_name(name, fog):
    with pytest.raises(UserError, match=f"{name} changed the game that it was shown"):
        evaluate(league_eval, f"--evals bots.jar:my.Faulty${name} passiveAI --eval-maps row.xml {fog}")
    assert not Path("ratings").exists()


@pytest.mark.parametrize(
    ("name", "wins", "warning"),
    [("Loner", 2, ""), ("Reader", 2, ""), ("Usurper", 0, "not for a unit of its own"), ("Mumbler", 0, "is null")],
)
def test_statics_and_resources_work_and_bad_orders_are_dropped(name, wins, warning, capsys):
    flags = "--eval-maps row.xml --max-ticks 200 --num-workers 0"
    evaluate(league_eval, f"--evals bots.jar:my.Faulty${name} passiveAI {flags}")
    own = next(row for row in read_csv("ratings/microrts/leaderboard.csv") if name in row["name"])
    assert (int(own["wins"]), int(own["draws"])) == (wins, 2 - wins)
    warnings = capsys.readouterr().err
    assert warning in warnings if warning else not warnings


def test_a_jars_class_comes_before_the_built_in_one_of_its_name():
    bot = own_bots.read_own_bot("microrts.jar:ai.abstraction.LightRush")
    assert borrow_class(bot) != java_class("ai.abstraction.LightRush").class_


def played(run):
    return list(run.league.game.own_bots)


@pytest.mark.slow
def test_a_run_trains_against_a_bot_and_resumes_with_its_own_copy_of_the_jar(capsys):
    first = played(train(ppo_selfplay, f"{SMALL} --bots {RAIDER} --total-timesteps 1000"))
    assert [tag for tag in scalars("run") if tag.startswith("win_rate/") and "Raider" in tag]
    repack("bots.jar", note="rebuilt")
    assert played(train(ppo_selfplay, f"{SMALL} --bots {RAIDER} --total-timesteps 1 --run-dir other")) != first
    Path("run").rename("moved")
    run = train(ppo_selfplay, "--resume moved --total-timesteps 2000")
    assert (played(run), run.league.global_step >= 2000) == (first, True)
    assert played(train(ppo_selfplay, f"--resume moved --bots {RAIDER}")) == first
    assert "has changed. The run plays its own copy" in capsys.readouterr().err
    Path("bots.jar").unlink()
    assert played(ppo_selfplay.main(ppo_selfplay.Args(env_id="microrts", resume=Path("moved")))) == first
    assert read_config(Path("moved"))["args"]["bots"] == [RAIDER]


def test_a_strangers_jar_plays_only_once_the_user_has_named_that_very_file():
    ours = played(train(ppo_selfplay, f"{SMALL} --bots {RAIDER} --total-timesteps 1"))
    (copy,) = Path("run/jars").glob("*/bots.jar")
    repack(copy, note=uuid.uuid4().hex)
    shutil.copytree("run", "again")
    with pytest.raises(UserError, match=f"If you trust it, add --bots {copy}:my.Raider"):
        train(ppo_selfplay, "--resume run")
    with pytest.raises(UserError, match="If you trust it"):
        ppo_selfplay.main(ppo_selfplay.Args(env_id="microrts", resume=Path("run")))
    assert played(train(ppo_selfplay, f"--resume again --bots {RAIDER}")) == ours
    assert played(train(ppo_selfplay, f"--resume run --bots {copy}:my.Raider")) != ours
    assert played(train(ppo_selfplay, "--resume run")) != ours


def test_a_bot_can_be_cloned(capsys):
    train(pretrain, f"{SMALL} --clone {RAIDER} --bots passiveAI --learning-rate 0.02 --total-timesteps 6000")
    assert "clone of Raider:" in capsys.readouterr().out
    assert scalars("run")["losses/agreement"][-1][1] > 0.9


def test_a_bot_can_be_watched():
    lineup = find_lineup(play.Args(models=(RAIDER, "rojo")))
    assert lineup.first_match == (lineup.game.bot_key(RAIDER), "rojo")
    assert lineup.first_match[0] in set(lineup.bots) & lineup.game.bots.keys()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("bots.jar", "names no class"),
        ("gone.jar:my.Raider", "no file at gone.jar"),
        ("bots.jar:Raider", "Did you mean my.Raider"),
        ("text.jar:my.Raider", "cannot be read as a jar"),
        ("bots.jar:my.Helper", "extends ai.core.AI"),
        ("bots.jar:my.Broken", "no weights file"),
    ],
)
def test_a_bot_that_cannot_play_is_refused_before_anything_is_written(word, message):
    Path("text.jar").write_text("<html>Not found</html>")
    for start in (
        lambda: train(ppo_selfplay, f"{SMALL} --bots {word}"),
        lambda: evaluate(league_eval, f"--evals {word} rojo"),
    ):
        with pytest.raises(UserError, match=message):
            start()
    assert not Path("run").exists() and not Path("ratings").exists()


def test_a_mistyped_bot_is_offered_the_words_that_work():
    for start in (
        lambda: train(ppo_selfplay, f"{SMALL} --bots {RAIDER} Raider"),
        lambda: evaluate(league_eval, f"--evals {RAIDER} Raider"),
    ):
        with pytest.raises(UserError, match=f"Choose from: .*{RAIDER}") as error:
            start()
        assert "@" not in str(error.value)


def test_another_game_refuses_a_jar():
    with pytest.raises(UserError, match="tictactoe"):
        train(ppo_selfplay, f"--env-id tictactoe --num-bot-envs 2 --bots {RAIDER}")
