"""The recipes' runner, their curves, and scores in slimevolleygym."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import wandb
from helpers import ROOT, TINY, read_csv, same_weights, save_player, train_args
from test_tracking import history, offline_records

import cleanleague
import ppo_league
import ppo_selfplay
import pretrain
from benchmarks.common import final_model, original_slimevolley
from benchmarks.experiments import curves, reproduce, runner
from benchmarks.experiments.recipes import FRESH, RECIPES, Recipe, Stage
from benchmarks.learning import strength
from cleanleague.cli.trainer import parse_args
from cleanleague.games import load_game
from cleanleague.games.interface import Seat
from cleanleague.games.traits import GameOptions
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.errors import UserError

SCRIPTS = {"pretrain.py": pretrain, "ppo_league.py": ppo_league, "ppo_selfplay.py": ppo_selfplay}


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_has_valid_flags_and_committed_results_for_its_seeds(name):
    for stage in RECIPES[name].stages:
        script = SCRIPTS[stage.script]
        getattr(script, "check_args", script.Args.check)(train_args(script, " ".join(stage.words(1))))
    for table in ("curves", "scores") if RECIPES[name].published_label else ("scores",):
        rows = read_csv(ROOT / f"benchmarks/results/{name}_{table}.csv")
        assert {int(row["seed"]) for row in rows} == set(RECIPES[name].seeds)


def test_a_stage_follows_the_one_before_or_the_one_that_it_names():
    stages = [Stage(name, "", "", after=after) for name, after in zip("abcd", (None, None, "a", FRESH), strict=True)]
    assert [Recipe("", tuple(stages), (1,)).parent(number) for number in range(4)] == [None, 0, 0, None]


@pytest.fixture
def in_process(monkeypatch):
    """Runs the trainers here, which saves starting Python for each. Returns their flags and W&B groups."""
    started = []

    def start(words, env, stdout):
        script = SCRIPTS[Path(words[1]).name]
        started.append((words[2:], env["WANDB_RUN_GROUP"]))
        script.main(parse_args(script.Args, None, [*words[2:], "--no-track", "--max-eval-workers", "0"]))
        return SimpleNamespace(poll=lambda: 0, returncode=0)

    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(Popen=start))
    monkeypatch.setattr(reproduce, "hints", {})
    return started


def tiny_recipe(monkeypatch, name="tiny", **more):
    flags = f"{TINY} --num-models 1"
    stages = (Stage("first", "ppo_selfplay.py", flags, steps=500), Stage("then", "ppo_league.py", flags, steps=500))
    monkeypatch.setitem(RECIPES, name, Recipe("Tiny", stages, (3,), 0.0, "zero", **more))


def test_a_recipe_chains_its_stages_carries_on_and_is_not_trained_twice(in_process, monkeypatch, capsys):
    tiny_recipe(monkeypatch)
    args = reproduce.Args("tiny", num_games=2, track=True)
    first, then = runner.stage_folders(args, "tiny", 3)
    reproduce.main(args)
    assert same_weights(*(load_checkpoint(p).weights for p in (final_model(first), then / "pool/main_0.safetensors")))
    assert json.loads((then / "config.json").read_text())["args"]["seed"] == 3
    assert [(words[words.index("--track") + 1], group) for words, group in in_process] == [("True", "tiny")] * 2
    steps = [load_checkpoint(final_model(folder)).global_step for folder in (first, then)]
    assert [int(row["steps"]) for row in read_csv("runs/recipes/tiny/tiny_curves.csv")] == [steps[0], sum(steps)]
    assert Path("runs/recipes/tiny/tiny.png").read_bytes().startswith(b"\x89PNG")
    (row,) = read_csv("runs/recipes/tiny/tiny_scores.csv")
    assert float(row["score"]) == strength.score(final_model(then), 2).score < -3
    (report,) = [record.run for record in offline_records("runs/recipes/tiny") if record.HasField("run")]
    assert (report.run_group, report.job_type) == ("tiny", "report")
    logged = {key.partition(".")[0] for row in history("runs/recipes/tiny") for key in row}
    assert logged >= {"curves", "scores", "plot"}
    wandb.teardown()

    monkeypatch.setattr(reproduce, "mirror_report", lambda *_: None)
    reproduce.main(args)
    assert len(in_process) == 2
    assert "Seed 3 is trained already, so --track adds nothing" in capsys.readouterr().out
    (then / "finished").unlink()
    reproduce.main(args)
    assert [words[:2] for words, _ in in_process[2:]] == [["--resume", str(then)]]

    monkeypatch.setitem(RECIPES, "tiny", replace(RECIPES["tiny"], stages=RECIPES["tiny"].stages[:1]))
    with pytest.raises(UserError, match="other flags"):
        reproduce.main(args)
    with pytest.raises(UserError, match="Did you mean 'self-play'"):
        reproduce.main(reproduce.Args("selfplay"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "missed"),
    [({"must": 0.5}, "median"), ({"rival_recipes": ("rival",), "rival_bots": ("baseline",)}, "Lowest")],
)
def test_only_a_full_run_gets_a_verdict(more, missed, in_process, monkeypatch, capsys):
    tiny_recipe(monkeypatch, num_games=2, **more)
    tiny_recipe(monkeypatch, "rival")
    reproduce.main(reproduce.Args("tiny", budget=0.5, num_games=2))
    assert in_process[0][1] == "tiny_x0.5"
    if missed == "Lowest":
        reproduce.main(reproduce.Args("tiny", num_games=2))
        assert "1 rivals are missing" in capsys.readouterr().out
        reproduce.main(reproduce.Args("rival", num_games=2))
    assert "MISSED" not in capsys.readouterr().out
    with pytest.raises(SystemExit):
        reproduce.main(reproduce.Args("tiny", num_games=2))
    assert re.search(f"{missed}.*MISSED", capsys.readouterr().out)


@pytest.mark.slow
def test_a_real_trainer_joins_the_wandb_group(monkeypatch):
    tiny_recipe(monkeypatch)
    command = runner.command
    monkeypatch.setattr(runner, "command", lambda *words: command(*words, "--max-eval-workers", "0"))
    process, folder = runner.start_next_stage(reproduce.Args("tiny", track=True), RECIPES["tiny"], 3)
    assert process.wait(120) == 0
    assert {record.run.run_group for record in offline_records(folder) if record.HasField("run")} == {"tiny"}


def test_a_score_leaves_out_points_won_through_the_fence(monkeypatch):
    games = [SimpleNamespace(won=3, won_through_fence=2, lost=1), SimpleNamespace(won=0, won_through_fence=1, lost=2)]
    monkeypatch.setattr(strength, "play", lambda *_: games)
    assert strength.score(Path("any"), 2) == pytest.approx((0, 2, 1.5, 1.5))


def test_the_band_by_hand():
    points = [curves.Point(1, 10, 0, 0.1, 0, 0), curves.Point(1, 20, 2, 0.2, 0, 0)]
    np.testing.assert_allclose(curves.band(points, "score"), [[10, 20], [0, 2], [0.196, 0.392]])
    points += [curves.Point(2, 20, 1, 0, 0, 0), curves.Point(2, 40, 6, 0, 0, 0)]
    expected = [[15, 30], [0.5, 4], [12.706 * 0.5, 12.706 * 2]]  # Student's t with one degree of freedom.
    np.testing.assert_allclose(curves.band(points, "score"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("ball", "counts"),
    [((0.3, 2.45, -9, 0), (0, 1, 0)), ((0.5, 5, -22, 0), (1, 0, 0)), ((-0.3, 2.45, 9, 0), (0, 0, 1))],
)
def test_a_point_through_the_fence_is_counted_apart(ball, counts):
    game = strength.CountedGame([0])
    court = game.env.game
    game.env.otherAction, court.delayScreen.life = [0, 0, 0], 0
    court.agent_left.x, court.agent_right.x = -22, 22
    court.ball.x, court.ball.y, court.ball.vx, court.ball.vy = ball
    while court.agent_left.life + court.agent_right.life == 10:
        game.step([0, 0, 0])
    assert (game.won, game.won_through_fence, game.lost) == counts

    batch = load_game("slimevolley", GameOptions(reward_weight=(2, 0.5))).make_batch(1)
    batch.start(0, (Seat(), Seat()), 0)
    batch.slimes["x"][0], batch.balls["delay"] = (22, -22), 0
    batch.balls["x"], batch.balls["y"], batch.balls["vx"], batch.balls["vy"] = ball
    while not (ready := batch.recv()).terminal.any():
        batch.send(np.zeros(2, np.int64))
    assert ready.reward.tolist() == {(0, 1, 0): [0.5, -2], (1, 0, 0): [2, -2], (0, 0, 1): [-2, 0.5]}[counts]


def test_the_trainers_pay_nothing_for_the_fence_and_take_two_weights():
    assert train_args(ppo_selfplay, "").training_game().options.reward_weight == (1, 0)
    with pytest.raises(UserError, match="takes two numbers"):
        train_args(ppo_selfplay, "--reward-weight 1").check()


def test_curves_score_as_the_rules_do_where_no_ball_meets_the_fence():
    agent, game = save_player("agent.safetensors", "slimevolley", action=0), load_game("slimevolley")
    records = play_matches(game, {"agent": agent}, both_seats(game, "agent", "planner", 3, 0))
    expected = [record.score if record.first == "agent" else -record.score for record in records]
    assert curves.scores_against(agent, "planner", 6).tolist() == expected


def test_scoring_many_games_at_once_plays_as_load_policy_does():
    save_player("agent.safetensors", "slimevolley", repeat=3)
    policy = cleanleague.load_policy("agent.safetensors")
    for number, counted in enumerate(strength.play(Path("agent.safetensors"), 3, seed=7)):
        env = original_slimevolley()
        env.game.np_random = np.random.default_rng([7, number])
        obs, done, total = env.reset(), False, 0
        policy.reset()
        while not done:
            obs, reward, done, _ = env.step(policy.predict(obs))
            total += reward
        assert (total, env.t) == (counted.won + counted.won_through_fence - counted.lost, counted.env.t)
        np.testing.assert_array_equal(obs, counted.obs)


@pytest.mark.parametrize("name", ["vs_baseline", "league"])
def test_the_shipped_agents_still_play(name):
    agent = load_checkpoint(ROOT / f"pretrained/slimevolley_{name}.safetensors")
    assert curves.scores_against(agent, "baseline", 40).mean() > 0


def test_the_shipped_general_agent_is_small_and_wins_on_maps_of_any_size():
    path = ROOT / "pretrained/microrts_general.safetensors"
    assert path.stat().st_size < 1e7
    for name in ("basesWorkers8x8A", "basesWorkers12x12A", "DoubleGame24x24"):
        game, players = load_game("microrts", GameOptions((name,))), {"agent": load_checkpoint(path)}
        records = play_matches(game, players, both_seats(game, "agent", "coacAI", 3, 0))
        assert sum(record.outcome * (1 if record.first == "agent" else -1) for record in records) >= 2, name


def test_the_shipped_microrts_agent_is_small_and_beats_coacai():
    path = ROOT / "pretrained/microrts.safetensors"
    assert path.stat().st_size < 5e6
    game, players = load_game("microrts"), {"agent": load_checkpoint(path)}
    records = play_matches(game, players, both_seats(game, "agent", "coacAI", 2, 0))
    assert sum(record.outcome * (1 if record.first == "agent" else -1) for record in records) >= 2
