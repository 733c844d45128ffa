"""All four scripts on real microRTS games."""

import json
import shutil
import signal
import subprocess
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import imageio_ffmpeg
import pytest
import torch
import trueskill
from helpers import command, evaluate, query, read_csv, same_weights, save_player, scalars, train
from microrts_helpers import fresh_network, microrts, save_agent, write_map

import league_eval
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague import cli
from cleanleague.games.interface import Match
from cleanleague.games.microrts import MicroRTS
from cleanleague.games.traits import GameOptions
from cleanleague.rating import dispatch, setup
from cleanleague.rating.entrants import find_entrants
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.errors import UserError

SMALL = "--env-id microrts --num-bot-envs 2 --num-selfplay-envs 2 --num-steps 16 --num-minibatches 2 --hidden-sizes 16"
DUEL = ("$W....", ".B..b.", "....w$")
LEDGER = "ratings/microrts/ledger.sqlite"


@pytest.mark.slow
def test_a_league_trains_on_the_users_map_is_rated_and_filmed_and_resumes_without_the_file(capsys):
    write_map("my maps/duel.xml", *DUEL)
    flags = "--train-maps 'my maps/duel.xml' --max-ticks 300 --phase-steps 200 --num-models 1 --bots coacAI"
    train(ppo_league, f"{SMALL} {flags} --total-timesteps 5000 --max-eval-workers 1 --capture-video")
    assert "--eval-maps 'my maps/duel.xml'" in capsys.readouterr().out
    logged = scalars("run")
    assert {"charts/trueskill", "eval/coacAI/win_rate", "win_rate/coacAI", "exploiter1/losses/entropy"} <= logged.keys()
    anchors = {row["name"]: float(row["mu"]) for row in read_csv("run/anchors.csv")}
    assert (len(anchors), anchors["coacAI"], "droplet" in anchors) == (7, 37.89, False)
    (video,) = Path("run/videos").glob("*.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] > 10
    kinds = query("run/ledger.sqlite", "SELECT json, training_step FROM games JOIN settings ON settings = settings.id")
    assert {(json.loads(settings)["max_ticks"], step is None) for settings, step in kinds} == {
        (300, False),
        (5000, True),
    }

    write_map("my maps/duel.xml", "B.b")
    shutil.move("run", "moved")
    for steps in (7000, 9000):
        run = train(ppo_league, f"--resume moved --total-timesteps {steps} --max-eval-workers 0 --no-capture-video")
        assert run.league.global_step >= steps
        assert run.league.game.maps[0].width == 6
        assert ("duel.xml has changed" in capsys.readouterr().err) == (steps == 7000)
        shutil.rmtree("my maps", ignore_errors=True)


def test_fog_has_its_own_bots_and_warns_of_what_cannot_see(capsys):
    torch.save(fresh_network(microrts(), "gridnet-large").state_dict(), "agent.pt")
    flags = "--partial-obs --train-maps basesWorkers8x8Obstacle --max-ticks 50 --total-timesteps 300"
    train(ppo_selfplay, f"{SMALL} {flags} --pretrain agent.pt --opponents agent.pt --bots coacAI")
    out, err = capsys.readouterr()
    assert "--eval-maps basesWorkers8x8Obstacle --partial-obs" in out
    for warning in ("no planes for terrain or visibility", "trained without --partial-obs", "see an enemy: coacAI"):
        assert warning in err
    save_agent("runs/ours.safetensors"), save_player("runs/slime.safetensors", "slimevolley")
    assert {bot for bot in field("--partial-obs")[0] if not bot.startswith(("PO", "random"))} == {"passiveAI"}
    assert set(MicroRTS.bots) - field("--partial-obs --bots all")[0] == {"mayari"}


def test_one_seed_gives_the_same_weights():
    flags = f"{SMALL} --bots randomBiasedAI mayari --total-timesteps 1500"
    first, second = (train(ppo_selfplay, f"{flags} --run-dir {name}").league.learners[0] for name in "ab")
    assert same_weights(first.network.state_dict(), second.network.state_dict())
    assert not same_weights(first.network.state_dict(), first.start_weights)


def test_pretrain_takes_the_network_and_the_classic_rules_of_a_pt_file():
    weights = type(fresh_network(microrts(), "gridnet"))(microrts(), False, False).state_dict()
    torch.save(weights, "agent.pt")
    run = train(ppo_selfplay, f"{SMALL} --pretrain agent.pt --total-timesteps 100")
    assert same_weights(run.league.learners[0].start_weights, weights)
    run = train(ppo_selfplay, "--resume run --total-timesteps 400")
    model = load_checkpoint(Path(f"run/models/main_{run.league.global_step}.safetensors"))
    assert (model.agent, model.classic, model.network["terrain"]) == ("gridnet", True, False)
    assert run.league.roster.seat("main").classic


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-id microrts --agent mlp", "cannot play microrts"),
        ("--agent gridnet", "cannot play slimevolley"),
        ("--env-id microrts --bots coac", "Did you mean 'coacAI'"),
        ("--env-id microrts --eval-maps basesWorkers16x16Z", "Did you mean"),
        ("--env-id microrts --reward-weight 1 2", "six numbers"),
        ("--env-id microrts --action-repeat 2", "Leave out --action-repeat"),
        ("--env-id microrts --max-ticks 0", "--max-ticks is 0"),
        ("--env-id microrts --anchors microrts-py-2022", "Did you mean 'microrts-py-202"),
        ("--partial-obs", "slimevolley has no maps"),
        ("--env-id microrts --partial-obs --bots mayari", "loop for ever"),
        ("--classic", "no classic mode"),
    ],
)
def test_impossible_flags_are_refused_before_anything_is_written(flags, message):
    with pytest.raises(UserError, match=message):
        train(ppo_selfplay, flags)
    assert not Path("run").exists()


@pytest.mark.slow
def test_ctrl_c_ends_a_run_within_ten_seconds_and_it_resumes():
    flags = f"{SMALL} --bots naiveMCTSAI coacAI --max-eval-workers 0 --run-dir run"
    with subprocess.Popen(command("ppo_selfplay.py", flags), stdout=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not Path("run/resume.state").exists():
                time.sleep(0.1)
            time.sleep(3)
            process.send_signal(signal.SIGINT)
            assert "--resume run" in process.communicate(timeout=10)[0]
        finally:
            process.kill()
    assert process.returncode == 130
    assert train(ppo_selfplay, "--resume run --bots passiveAI --total-timesteps 500").league.global_step >= 500


def test_both_evaluators_rate_our_agents_and_pt_files_beside_the_bots(capsys):
    write_map("a.xml", *DUEL), write_map("b.xml", "L..l")
    save_agent("models/ours.safetensors")
    torch.save(fresh_network(microrts(), "gridnet").state_dict(), "models/theirs.pt")
    flags = "--models-dir models --output-dir ratings --eval-maps a.xml b.xml --bots workerRushAI lightRushAI"
    evaluate(trueskill_eval, f"{flags} --highest-sigma 5 --playoff-games 0 --num-workers 2")
    assert "ours was trained on other maps" in capsys.readouterr().err
    names = [row["name"] for row in read_csv("ratings/microrts/leaderboard.csv")]
    assert sorted(names) == ["lightRushAI", "ours", "theirs", "workerRushAI"]
    evaluate(league_eval, f"{flags} --num-games 8 --num-workers 0")
    games = Counter(query(LEDGER, "SELECT first, second, seed % 2 FROM games"))
    assert len(games) == 4 * 3 * 2, "Every seating is played on both maps."
    for (first, second, _), count in games.items():
        assert count == (1 if first.endswith("AI") and second.endswith("AI") else 2)
    assert "Played on a, b." in Path("ratings/microrts/report.html").read_text()


def trained_on(path, *maps, fog=False, seed=0):
    save_agent(path, seed=seed)
    conditions = MicroRTS(GameOptions(maps=maps, partial_obs=fog)).conditions
    replace(load_checkpoint(Path(path)), conditions=conditions).save(Path(path))


def conditions_of(flags):
    args = cli.parse_args(trueskill_eval.Args, None, f"--models-dir runs --num-workers 0 {flags}".split())
    ((game, _),) = find_entrants(args, (), None)
    return game.map_names, game.options.partial_obs


def test_agents_are_rated_as_they_trained_unless_flags_say_otherwise(capsys):
    Path("runs/a/maps/0123").mkdir(parents=True)
    write_map("runs/a/maps/0123/own.xml", *DUEL)
    trained_on("runs/a/models/main_1.safetensors", "basesWorkers8x8A", "runs/a/maps/0123/own.xml", fog=True)
    assert conditions_of("") == (["basesWorkers8x8A", "own"], True)
    assert capsys.readouterr().err == ""
    assert conditions_of("--no-partial-obs") == (["basesWorkers8x8A", "own"], False)
    assert conditions_of("--eval-maps NoWhereToRun9x8") == (["NoWhereToRun9x8"], True)
    assert conditions_of("--anchors microrts-py-2021") == (["basesWorkers16x16A"], False)
    write_map("runs/a/maps/0123/own.xml", "L..l")
    with pytest.raises(UserError, match="Give their files with --eval-maps"):
        conditions_of("")


def test_agents_that_trained_differently_need_the_flags():
    trained_on("runs/a.safetensors", "basesWorkers8x8A", fog=True)
    trained_on("runs/b.safetensors", "NoWhereToRun9x8", seed=1)
    with pytest.raises(UserError, match=r"a was trained on basesWorkers8x8A, and b was .* --eval-maps"):
        conditions_of("")
    with pytest.raises(UserError, match="--partial-obs or --no-partial-obs"):
        conditions_of("--eval-maps basesWorkers8x8A")
    assert conditions_of("--eval-maps basesWorkers8x8A --partial-obs") == (["basesWorkers8x8A"], True)
    assert conditions_of("--evals b randomAI") == (["NoWhereToRun9x8"], False)


def test_repeats_of_mayaris_games_count_once():
    evaluate(league_eval, "--evals mayari lightRushAI --eval-maps basesWorkers8x8A --num-games 10 --num-workers 0")
    assert query(LEDGER, "SELECT COUNT(*) FROM games") == [(2,)]


def field(flags):
    for tournament in setup.open_tournaments(
        cli.parse_args(trueskill_eval.Args, None, f"--models-dir runs {flags}".split())
    ):
        return set(tournament.bots), tournament._workers.count


def test_search_bots_play_only_when_asked_and_each_gets_a_core(monkeypatch):
    monkeypatch.setattr(setup, "usable_cores", lambda: 3)
    save_agent("runs/ours.safetensors")
    search = {"naiveMCTSAI", "mixedBot", "droplet", "izanagi", "tiamat", "guidedRojoA3N"}
    usual, everyone = field("--num-workers 5"), field("--bots all --num-workers 5")
    assert (len(usual[0]), usual[0] & search, usual[1]) == (10, set(), 5)
    assert (len(everyone[0]), everyone[1]) == (18, 3)
    assert field("--anchors microrts-py-2023")[0] - field("--anchors microrts-py-2023 --quick")[0] == search
    assert field("--evals coacAI droplet") == ({"coacAI", "droplet"}, 3)


@pytest.mark.parametrize(("shares", "counted"), [([0.5, 0.99], True), ([0.5, 0.7, 0.5], False)])
def test_a_game_in_which_a_search_bot_was_starved_does_not_count(monkeypatch, shares, counted):
    clocks = {"wall": 0.0, "cpu": 0.0}

    def play(*_):
        clocks["wall"], clocks["cpu"] = clocks["wall"] + 1, clocks["cpu"] + shares.pop(0)
        return [len(shares)]

    monkeypatch.setattr(dispatch, "play_matches", play)
    monkeypatch.setattr(time, "perf_counter", lambda: clocks["wall"])
    monkeypatch.setattr(time, "process_time", lambda: clocks["cpu"])
    if counted:
        assert dispatch.play_job(microrts(), {}, [Match(("droplet", "coacAI"), 0)]).records == [0]
    else:
        with pytest.raises(UserError, match="only 50% of a core"):
            dispatch.play_job(microrts(), {}, [Match(("droplet", "coacAI"), 0)])


def test_the_published_procedure_replays_game_by_game_in_the_trueskill_package(capsys):
    flags = "--evals POHeavyRush --anchors microrts-py-2021 --quick --eval-maps basesWorkers8x8A --num-workers 0"
    evaluate(trueskill_eval, flags)
    assert "do not compare with published ones" in capsys.readouterr().err
    table = MicroRTS.published_anchors["microrts-py-2021"]
    anchors = {name: trueskill.Rating(*rating) for name, rating in table.items() if not MicroRTS.bots[name].timed}
    games, rating = query(LEDGER, "SELECT first, second, outcome FROM games ORDER BY id"), trueskill.Rating()
    for (me, anchor, first_outcome), (*swapped, second_outcome) in zip(games[::2], games[1::2], strict=True):
        assert rating.sigma > 1.4
        assert (me, swapped) == ("POHeavyRush", [anchor, me])
        assert anchor in sorted(anchors, key=lambda name: -trueskill.quality_1vs1(rating, anchors[name]))[:3]
        for outcome in (first_outcome, -second_outcome):
            rating = trueskill.rate([(rating,), (anchors[anchor],)], ranks=[-outcome, 0])[0][0]
    assert rating.sigma <= 1.4
    assert max(Counter(games).values()) > 1, "Repeats of a deterministic game all count here."
    rows = {row["name"]: row for row in read_csv("ratings/microrts/leaderboard.csv")}
    assert float(rows["POHeavyRush"]["mu"]) == pytest.approx(rating.mu, abs=1e-3)
    assert (int(rows["POHeavyRush"]["games"]), float(rows["coacAI"]["mu"])) == (len(games), 37.89)

    evaluate(trueskill_eval, flags)
    assert {row["name"]: row for row in read_csv("ratings/microrts/leaderboard.csv")} == rows
    assert query(LEDGER, "SELECT COUNT(*) FROM games") == [(len(games),)]
    evaluate(trueskill_eval, f"--evals POHeavyRush {games[0][1]} --eval-maps basesWorkers8x8A --num-workers 0")
    assert read_csv("ratings/microrts/leaderboard.csv")[0]["games"] == "2", "And they count nowhere else."


def test_a_newcomers_published_games_do_not_depend_on_who_else_is_rated(monkeypatch):
    for bot in ("rojo", "coacAI"):  # They do not always repeat a game.
        monkeypatch.delitem(MicroRTS.published_anchors["microrts-py-2021"], bot)
    keys = []
    for seed in range(2):
        save_agent(f"{seed}.safetensors", seed=seed)
        keys.append(load_checkpoint(Path(f"{seed}.safetensors")).key)
    flags = "--anchors microrts-py-2021 --quick --eval-maps basesWorkers8x8A --max-games-per-player 2 --num-workers 0"
    evaluate(trueskill_eval, f"{flags} --evals 1.safetensors --output-dir alone")
    evaluate(trueskill_eval, f"{flags} --evals 0.safetensors 1.safetensors --output-dir both")
    own = f"SELECT first, second, outcome, ticks FROM games WHERE '{keys[1]}' IN (first, second)"
    assert len(query("alone/microrts/ledger.sqlite", own)) == 2
    assert query("alone/microrts/ledger.sqlite", own) == query("both/microrts/ledger.sqlite", own)
