"""The manual's edits, applied as they are printed: each takes effect, survives --resume, and can be rated."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, comparable, edited, evaluate, import_file, query, read_csv, same_weights, scalars, train

import cleanleague
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint

TRAINERS = pytest.mark.parametrize("trainer", [ppo_selfplay, pytest.param(ppo_league, marks=pytest.mark.slow)])


def block(page, heading, language):
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1]
    return re.search(f"```{language}\n(.*?)```", section, re.S)[1]


def example(trainer, heading):
    diff, changes = block("new-idea.md", heading, "diff"), []
    assert sum(line[0] in "+-" for line in diff.splitlines()) < 30
    for hunk in re.split(r"^@@.*\n", diff, flags=re.M)[1:]:
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] in kept) for kept in (" -", " +"))
        changes.append((old, new) if old else ("    with Run(", new + "    with Run("))
    return edited(trainer, *changes)


def train_resume_and_rate(script, game="duel", named=""):
    """Returns the resumed run, having checked that it began where the first had ended."""
    first = train(script, f"--env-id {game} {TINY} --total-timesteps 600 --num-models 2").league
    ended = first.global_step
    restored = train(script, f"--resume run --total-timesteps {ended}").league
    states = [league.learners[0].state() for league in (restored, first)]
    for state in states:
        del state["optimizer"]["param_groups"]  # The script gives the options afresh.
    assert comparable(states[0]) == comparable(states[1])
    run = train(script, f"--resume run --total-timesteps {ended + 300}")
    evaluate(trueskill_eval, f"--models-dir run {named} --num-games 2 --max-games 400")
    (leaderboard,) = Path("run/ratings").glob("*/leaderboard.csv")
    assert {row["name"]: float(row["sigma"]) for row in read_csv(leaderboard)}[f"main_{run.league.global_step}"] < 8
    return run


def final_model(run, agent=None):
    return load_checkpoint(run.path / f"models/main_{run.league.global_step}.safetensors", agent)


def test_matchmaking():
    script = example(ppo_selfplay, "Matchmaking")
    run = train(script, f"--env-id duel {TINY} --window 2 --latest-fraction 0 --snapshot-steps 1 --total-timesteps 1e3")
    league = run.league
    assert len(league.snapshots) > 2
    met = {script.choose_opponent(league.args, league, league.learners[0]) for _ in range(200)}
    assert met == set(league.all_snapshots()[-2:])


@TRAINERS
def test_another_architecture_reads_the_games_scaled_inputs(trainer):
    script, game = example(trainer, "Another architecture"), load_game("slimevolley")
    run = train_resume_and_rate(script, "slimevolley", "--agent mine:Agent --bots random")
    network, obs = final_model(run, "mine:Agent").build(game), torch.randn(5, 12)
    assert type(network.module) is script.Agent and isinstance(network.module.actor[1], torch.nn.LayerNorm)
    scaled = torch.tensor(obs.numpy() @ game.input_map[:, :-1].T + game.input_map[:, -1], dtype=torch.float32)
    torch.testing.assert_close(network.value(obs), network.module(scaled)[1], atol=1e-4, rtol=0)


@TRAINERS
@pytest.mark.parametrize(("game", "bot"), [("duel", "low"), ("connect4", "random")])
def test_a_q_head_is_trained_by_its_own_loss(trainer, game, bot):
    run = train_resume_and_rate(example(trainer, "A Q head"), game, f"--agent mine:Agent --bots {bot}")
    learner, head = run.league.learners[0], "module.q_head.2.weight"
    assert not torch.equal(learner.network.state_dict()[head], learner.start_weights[head])
    assert all(value > 0 for _, value in scalars("run")["losses/q_loss"])


@TRAINERS
def test_an_informed_critic_is_trained_and_its_checkpoints_play(trainer):
    run = train_resume_and_rate(
        example(trainer, "A critic that sees what the actor cannot"), named="--agent mine:Agent"
    )
    learner, layer = run.league.learners[0], "module.informed.0.weight"
    assert not torch.equal(learner.network.state_dict()[layer], learner.start_weights[layer])


def test_the_informed_critic_sees_the_opponents_last_view(monkeypatch):
    script, seen = example(ppo_selfplay, "A critic that sees what the actor cannot"), []
    loss = script.ppo_loss
    monkeypatch.setattr(script, "ppo_loss", lambda *given: seen.append(given[2].both_views) or loss(*given))
    train(script, f"--env-id duel {TINY} --total-timesteps 600")
    own, other = torch.cat(seen).chunk(2, 1)  # A view is the seat, a tenth of the clock, and 1.
    is_first = own[:, 1] == 0
    assert is_first.any() and not other[is_first].any()
    expected = torch.stack([1 - own[:, 0], own[:, 1] - 0.1, own[:, 2]], 1)
    torch.testing.assert_close(other[~is_first], expected[~is_first])


@TRAINERS
def test_a_kl_term_to_a_slow_copy(trainer):
    run = train_resume_and_rate(example(trainer, "A KL term to a slowly moving copy"))
    learner = run.league.learners[0]
    slow, live, start = (
        each["module.actor.0.weight"]
        for each in (learner.extras["slow"].state_dict(), learner.network.state_dict(), learner.start_weights)
    )
    assert 0 < (slow - start).norm() < 0.2 * (live - start).norm()
    assert all(0 < value < np.log(4) for _, value in scalars("run")["losses/slow_kl"])


@TRAINERS
def test_a_moving_average_is_saved_as_the_model(trainer):
    script = example(trainer, "Saving a moving average as the model")
    once = train(script, f"--env-id duel {TINY} --total-timesteps 1 --run-dir once")
    learner, saved = once.league.learners[0], dict(final_model(once).build(load_game("duel")).named_parameters())
    for name, weight in learner.network.named_parameters():
        expected = 0.95 * learner.start_weights[f"module.{name}"] + 0.05 * weight.detach()
        torch.testing.assert_close(saved[name].detach(), expected, atol=1e-6, rtol=0)
    run = train_resume_and_rate(script)
    assert same_weights(final_model(run).weights, copy_weights(run.league.learners[0].model))


@TRAINERS
def test_a_batched_game(trainer):
    source = block("own-game.md", "A batched game", "python")
    assert sum(map(bool, source.splitlines())) < 25
    import_file("fast_nim.py", source)
    train_resume_and_rate(trainer, "fast_nim:Nim", "--env-id fast_nim:Nim")
    assert query("run/ledger.sqlite", "SELECT DISTINCT typeof(outcome), typeof(ticks) FROM games") == [("integer",) * 2]


@pytest.mark.slow
def test_the_batched_game_is_learnt_and_plays_without_its_code():
    import_file("fast_nim.py", block("own-game.md", "A batched game", "python"))
    run = train(ppo_selfplay, "--env-id fast_nim:Nim --total-timesteps 50000 --greedy")
    del sys.modules["fast_nim"]
    policy = cleanleague.load_policy(f"run/models/main_{run.league.global_step}.safetensors")
    taken = [policy.predict(np.eye(21)[n], np.arange(3) < n, seat="0") + 1 for n in (1, 2, 3, 5, 6, 7)]
    assert taken == [1, 2, 3, 1, 2, 3]
    assert "fast_nim" not in sys.modules


@pytest.mark.slow
def test_an_edited_copy_in_another_folder_prints_the_command_that_rates_it(monkeypatch):
    monkeypatch.setenv("CLEANLEAGUE_CACHE", "cache")
    example(ppo_selfplay, "Another architecture")
    Path("my ideas").mkdir()
    copy = str(Path("mine.py").rename("my ideas/relu-net.py"))
    flags = f"--env-id tictactoe {TINY} --total-timesteps 300 --num-models 1 --run-dir run"
    first = subprocess.run([sys.executable, copy, *shlex.split(flags)], capture_output=True, text=True, check=True)
    assert scalars("run")["charts/trueskill"] and not first.stderr
    monkeypatch.setenv("CLEANLEAGUE_CACHE", "another machine")
    subprocess.run([sys.executable, copy, "--resume", "run", "--total-timesteps", "600"], check=True)
    command = first.stdout.split("To rate the checkpoints: ")[1].strip()
    assert command.endswith("--agent relu-net:Agent")
    subprocess.run(
        command.replace("python -m ", f"{sys.executable} {ROOT}/").replace("_eval", "_eval.py"), shell=True, check=True
    )
    assert sum(row["name"].startswith("main_") for row in read_csv("run/ratings/tictactoe/leaderboard.csv")) == 3
