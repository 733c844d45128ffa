"""Training and rating on several maps: their caps, their shares of the games, and their results."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import evaluate, query, read_csv, scalars, train, train_args
from microrts_helpers import microrts, save_agent, write_map

import league_eval
import ppo_league
import ppo_selfplay
import pretrain
from cleanleague.games.interface import Match
from cleanleague.games.microrts.batch import MicroRTSBatch
from cleanleague.games.microrts.bots import CLASS_NAMES
from cleanleague.games.microrts.engine import engine_folder
from cleanleague.games.microrts.jvm import java_class
from cleanleague.rating.matches import play_matches
from cleanleague.training.league import League
from cleanleague.training.map_scores import MapScores

LEDGER = "ratings/microrts/ledger.sqlite"
SMALL = "--env-id microrts --num-bot-envs 2 --num-selfplay-envs 2 --num-steps 16 --num-minibatches 2 --hidden-sizes 8"


def episode(opponent, on_map, outcome, ticks):
    return SimpleNamespace(
        opponent=opponent, outcome=outcome, match=Match(("", ""), on_map), result=SimpleNamespace(ticks=ticks)
    )


@pytest.mark.parametrize(
    ("maps", "max_ticks", "caps"),
    [
        (["competition"], None, [3000, 3000, 4000, 4000, 4000, 5000, 6000]),
        (["(4)BloodBath.scmB", "maps/8x8/basesWorkers8x8A.xml"], None, [8000, 3000]),
        (["basesWorkers16x16A"], None, [5000]),
        (["basesWorkers8x8A", "NoWhereToRun9x8"], 70, [70, 70]),
    ],
)
def test_each_map_ends_at_its_own_cap(maps, max_ticks, caps):
    matches = [Match(("passiveAI", "passiveAI"), number) for number in range(len(caps))]
    assert [row.ticks for row in play_matches(microrts(*maps, max_ticks=max_ticks), {}, matches)] == caps


def test_the_engines_bots_play_the_games_that_they_play_on_its_own_state():
    """The driver answers their questions about free cells from a table."""
    names, path = ("lightRushAI", "PORangedRush"), "maps/16x16/TwoBasesBarracks16x16.xml"
    (ours,) = play_matches(microrts(path), {}, [Match(names, 0)])
    types = java_class("rts.units.UnitTypeTable")()
    state = java_class("rts.GameState")(
        java_class("rts.PhysicalGameState").load(str(engine_folder() / path), types), types
    )
    bots, is_over = [java_class(CLASS_NAMES[name])(types) for name in names], False
    while not is_over:
        for orders in [bot.getAction(seat, state) for seat, bot in enumerate(bots)]:
            state.issueSafe(orders)
        is_over = state.cycle()
    assert (ours.outcome, ours.ticks) == (1 - 2 * state.winner(), state.getTime())


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])
def test_steps_go_to_the_bots_and_maps_where_the_learner_loses(script):
    flags = "--env-id microrts --train-maps basesWorkers8x8A NoWhereToRun9x8 --bots rojo coacAI --hard-fraction 0.6"
    args = train_args(script, flags)
    league, ticks = League(args), (100, 300)
    for _ in range(300):
        for bot, on_map in ((bot, on_map) for bot in args.bots for on_map in range(2)):
            league.map_scores.add(
                "main", episode(bot, on_map, -1 if (bot, on_map) == ("coacAI", 1) else 1, ticks[on_map])
            )
    steps = Counter()
    for _ in range(8000):
        bot, on_map = script.choose_bot_and_map(args, league, SimpleNamespace(name="main"))
        steps[bot, on_map] += ticks[on_map]
    shares = [steps[bot, on_map] / steps.total() for bot in args.bots for on_map in range(2)]
    assert shares == pytest.approx([0.1, 0.1, 0.1, 0.7], abs=0.02)


def test_map_scores_count_a_draw_as_half_and_survive_a_resume():
    scores, again = (MapScores(["a", "b"], ["small", "large"]) for _ in range(2))
    for each in (
        episode("a", 2, 1, 100),
        episode("a", 0, 0, 200),
        episode("main", 0, -1, 105),
        episode("b", 0, -1, 105),
    ):
        scores.add("main", each)
    again.restore(json.loads(json.dumps(scores.state())))
    np.testing.assert_allclose(again.scores("main"), [[0.52375, 0.5], [0.475, 0.5]])
    np.testing.assert_allclose(again.ticks(), [105, 105])


def test_a_run_logs_its_win_rate_on_each_map():
    write_map("easy.xml", "LLb", stocks=(0, 0)), write_map("walled.xml", "L.#.l")
    train(
        ppo_selfplay,
        f"{SMALL} --train-maps easy.xml walled.xml --bots passiveAI --max-ticks 200 --total-timesteps 8000",
    )
    rates = {name: [rate for _, rate in scalars("run")[f"map_win_rate/{name}"]] for name in ("walled", "easy")}
    assert max(rates["walled"]) == 0 < max(rates["easy"])  # Any one point may hold only games from the unarmed side.


def test_each_map_is_labelled_by_the_bot_that_wins_there(capsys, monkeypatch):
    started, start = set(), MicroRTSBatch.start

    def rushes_win_on_the_first_map(game, checkpoints, matches):
        return [
            SimpleNamespace(first=a, second=b, seed=seed, outcome=1 if (a == "workerRushAI") == (seed == 0) else -1)
            for (a, b), seed in matches
        ]

    def start_and_note(batch, index, seats, seed):
        started.update((seed % 2, seat.adviser) for seat in seats if not seat.bot)
        start(batch, index, seats, seed)

    monkeypatch.setattr("cleanleague.games.microrts.CLONING_BOTS", ("lightRushAI", "workerRushAI"))
    monkeypatch.setattr(pretrain, "play_matches", rushes_win_on_the_first_map)
    monkeypatch.setattr(MicroRTSBatch, "start", start_and_note)
    flags = "--train-maps basesWorkers8x8A basesWorkers16x16A --max-ticks 40 --variety 0 --total-timesteps 1500"
    train(pretrain, f"{SMALL} {flags}")
    train(pretrain, "--resume run --total-timesteps 3000")
    assert started == {(0, "workerRushAI"), (1, "lightRushAI")}
    assert capsys.readouterr().out.count("to find the best bot") == 1, "The resumed run keeps its bots."


@pytest.mark.figures
def test_results_are_given_by_map(capsys):
    write_map("open.xml", "L...l"), write_map("<b>walled.xml", "L.#.l")
    evaluate(
        league_eval, "--evals lightRushAI passiveAI --eval-maps open.xml <b>walled.xml --max-ticks 300 --num-workers 0"
    )
    rows = [list(row.values()) for row in read_csv("ratings/microrts/maps.csv")]
    assert rows == [
        ["lightRushAI", "passiveAI", "open", "2", "2", "0", "0", "1.0"],
        ["lightRushAI", "passiveAI", "<b>walled", "2", "0", "2", "0", "0.5"],
        ["passiveAI", "lightRushAI", "open", "2", "0", "0", "2", "0.0"],
        ["passiveAI", "lightRushAI", "<b>walled", "2", "0", "2", "0", "0.5"],
    ]
    assert query(LEDGER, "SELECT MAX(ticks) FROM games") == [(300,)]
    assert "100% of 2" in capsys.readouterr().out
    assert "<th>&lt;b&gt;walled</th>" in Path("ratings/microrts/report.html").read_text()
    evaluate(league_eval, "--evals lightRushAI passiveAI --eval-maps open.xml --num-workers 0")
    assert not Path("ratings/microrts/maps.csv").exists()


def test_a_ledger_from_before_the_maps_had_caps_goes_on_counting(capsys):
    flags = "--evals lightRushAI workerRushAI --eval-maps basesWorkers8x8A --num-workers 0"
    evaluate(league_eval, f"{flags} --max-ticks 5000")
    evaluate(league_eval, flags)
    assert "--max-ticks 5000, so this run goes on with that" in capsys.readouterr().err
    assert query(LEDGER, "SELECT COUNT(*) FROM games") == [(2,)]


@pytest.mark.parametrize(("num_games", "warned"), [(2, True), (4, False)])
def test_too_few_games_for_every_map_get_a_warning(num_games, warned, capsys):
    flags = "--eval-maps basesWorkers8x8A NoWhereToRun9x8 --max-ticks 20 --num-workers 0"
    evaluate(league_eval, f"--evals randomAI passiveAI {flags} --num-games {num_games}")
    assert ("needs --num-games 4" in capsys.readouterr().err) == warned


@pytest.mark.slow
def test_a_run_from_before_the_maps_had_caps_keeps_the_scale_of_its_ratings(monkeypatch):
    flags = f"{SMALL} --train-maps basesWorkers8x8A --num-models 1 --max-eval-workers 1"
    with monkeypatch.context() as release:
        release.setattr(ppo_selfplay.Args, "rating_game", lambda args: microrts("basesWorkers8x8A", max_ticks=5000))
        train(ppo_selfplay, f"{flags} --total-timesteps 100")
    train(ppo_selfplay, "--resume run --total-timesteps 4000")
    assert len(scalars("run")["charts/trueskill"]) == 2
    rated_settings = "SELECT COUNT(DISTINCT settings) FROM games WHERE training_step IS NULL"
    assert query("run/ledger.sqlite", rated_settings) == [(1,)]


@pytest.mark.parametrize(
    ("flags", "named", "expected"),
    [
        ("", {}, ("gridnet-general", "soap", 0.999)),
        ("--agent gridnet", {"agent": "gridnet"}, ("gridnet", "adam", 0.997)),
        ("--agent gridnet --optimizer soap", {"agent": "gridnet", "optimizer": "soap"}, ("gridnet", "soap", 0.997)),
        ("--recurrent", {"recurrent": True}, ("gridnet-compact", "adam", 0.997)),
        ("--pretrain old.safetensors", {"pretrain": Path("old.safetensors")}, ("gridnet-compact", "adam", 0.997)),
    ],
)
def test_each_network_gets_the_defaults_that_were_chosen_for_it(flags, named, expected):
    save_agent("old.safetensors")
    for args in (train_args(ppo_selfplay, f"--env-id microrts {flags}"), ppo_selfplay.Args(env_id="microrts", **named)):
        args.check()
        assert (args.agent, args.optimizer, args.gamma) == expected


def test_a_rank_checks_its_flags_with_its_own_copy_of_the_pretrain_file():
    save_agent("start.safetensors", "gridnet-general")
    args = train_args(ppo_selfplay, "--env-id microrts --pretrain start.safetensors")
    args.pretrain = Path("start.safetensors").rename("copy.safetensors")
    args.check()
    assert args.agent == "gridnet-general"


def test_a_resumed_run_keeps_a_value_that_is_another_networks_default():
    train(ppo_selfplay, f"{SMALL} --agent gridnet-compact --gamma 0.999 --total-timesteps 100")
    assert train(ppo_selfplay, "--resume run --total-timesteps 200").args.gamma == 0.999
    Path("run/resume.state").unlink()
    for folder in ("run/models", "run/pool"):
        for path in Path(folder).iterdir():
            path.unlink()
    args = train_args(ppo_selfplay, "--resume run")
    args.check()
    assert (args.resume, args.gamma) == (None, 0.999)


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])
def test_shaping_fades_to_its_floor(script):
    args = script.Args(shaping=0.8, shaping_ends=0.5, shaping_floor=0.25)
    assert [script.scheduled(args, share).shaping for share in (0, 0.25, 0.5, 1)] == pytest.approx([0.8, 0.5, 0.2, 0.2])
