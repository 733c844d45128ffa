"""The averaged weights, the log barrier, random openings and exact exploitability in the scripts."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import (
    TINY,
    answering,
    batch_of,
    comparable,
    evaluate,
    mark,
    open_run,
    plain_mlp,
    read_csv,
    same_weights,
    save_player,
    scalars,
    train,
)
from test_ppo import one_learner

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.games.interface import Seat
from cleanleague.games.traits import GameOptions
from cleanleague.networks.kernels import dense, layer
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint
from cleanleague.util.errors import UserError

BOTH = pytest.mark.parametrize("script", [ppo_selfplay, ppo_league])


@BOTH
def test_the_pull_toward_the_average_by_hand(script):
    network, old = answering(torch.tensor([0.6, 0.2]).log()), torch.tensor([0.4, 0.4]).log()
    batch = batch_of(script, logprobs=old, values=torch.zeros(2), advantages=torch.tensor([3.0, -1.0]))
    batch = batch._replace(average_logprobs=torch.tensor([0.3, 0.8]).log())
    pulled, plain = (script.ppo_loss(script.Args(average_coef=coef), network, batch)[0].item() for coef in (0.3, 0))
    # The ratios are 1.5 and 0.5, and the learner makes the actions 2 and 1/4 times as likely as the average does.
    assert pulled - plain == pytest.approx(0.3 * (1.5 * math.log(2) + 0.5 * math.log(1 / 4)) / 2, abs=1e-6)


@BOTH
def test_the_pulls_estimate_has_the_exact_value_and_gradient(script):
    # Four actions drawn at 3 : 1 from an older policy. The learner is now at 1 : 1, and the average at 1 : 9.
    logits, actions, zeros = torch.zeros(2, requires_grad=True), [0, 0, 0, 1], torch.zeros(4)
    old, average = torch.tensor([[0.75, 0.25], [0.1, 0.9]]).log()[:, actions]
    batch = batch_of(script, logprobs=old, values=zeros, advantages=zeros, average_logprobs=average)
    estimate, _ = script.ppo_loss(script.Args(average_coef=1), answering(logits.log_softmax(0)[actions]), batch)
    assert estimate.item() == pytest.approx(0.5 * math.log(5) + 0.5 * math.log(5 / 9))
    estimate.backward()
    assert logits.grad.tolist() == pytest.approx([math.log(9) / 4, -math.log(9) / 4])


@BOTH
def test_the_average_by_hand(script):
    average, network = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    network.weight.data[:], network.running_mean[:] = 9, 7
    script.move_average(average, network, math.log(4))  # A quarter of the old average is left.
    assert (average.weight.item(), average.running_mean.item()) == pytest.approx((0.25 * 1 + 0.75 * 9, 7))


@BOTH
def test_the_average_is_the_model_and_survives_a_resume(script):
    run = train(script, "--env-id duel --total-timesteps 600 --play-average --average-coef 0.1 --average-window 0.5")
    main, step = run.league.learners[0], run.league.global_step
    saved = load_checkpoint(Path(f"run/models/main_{step}.safetensors")).weights
    assert same_weights(saved, copy_weights(main.extras["averaged"]))
    assert not same_weights(saved, copy_weights(main.network))
    assert not same_weights(saved, load_checkpoint(Path("run/pool/main_0.safetensors")).weights)
    assert scalars("run")["losses/average_kl"][-1][1] != 0
    resumed = train(script, "--resume run").league.learners[0]
    assert comparable(resumed.state()["extras"]) == comparable(main.state()["extras"])
    with pytest.raises(UserError, match="keeps averaged weights"):
        train(script, "--resume run --average-coef 0 --no-play-average")


def test_a_longer_run_keeps_the_average_that_it_has(monkeypatch):
    train(ppo_selfplay, "--env-id duel --total-timesteps 600 --play-average --average-window 0.5")
    passed = []
    monkeypatch.setattr(ppo_selfplay, "move_average", lambda *given: passed.append(given[2]))
    train(ppo_selfplay, "--resume run --total-timesteps 1200")
    assert sum(passed) == pytest.approx(1, abs=0.2)  # Half of the run, which is one window.


@BOTH
def test_the_barrier_by_hand(script):
    zeros = torch.zeros(2)
    network = answering(zeros, logits=torch.tensor([[0.5, 0.25, 0.25], [0.9, 0, 0.1]]).log().clamp(min=-1e9))
    mask = torch.tensor([[1, 1, 1], [1, 0, 1]], dtype=torch.int8)
    batch = batch_of(script, mask=mask, logprobs=zeros, values=zeros, advantages=torch.tensor([3.0, -1.0]))
    barred, plain = (script.ppo_loss(script.Args(barrier_coef=coef), network, batch)[0].item() for coef in (0.1, 0))
    assert barred - plain == pytest.approx(0.1 * (math.log(32) / 3 + math.log(1 / 0.09) / 2) / 2, abs=1e-6)


def test_repeated_rows_are_computed_once_with_the_same_outputs_and_gradients(monkeypatch):
    network, rows = plain_mlp(load_game("duel"), [8]), torch.randn(5, 3)[torch.randint(5, (layer.MANY_ROWS,))]
    sizes, weights, answers = [], torch.randn(len(rows), 5) / 100, []
    forward = dense.forward
    monkeypatch.setattr(dense, "forward", lambda *given: sizes.append(len(given[2])) or forward(*given))
    for parts in ([rows], rows.chunk(2)):
        outputs = torch.cat([torch.column_stack(network(part)) for part in parts])
        answers.append((outputs, *torch.autograd.grad((outputs * weights).sum(), list(network.parameters()))))
    assert sizes[::2] == sizes[1::2] == [5, len(rows) // 2, len(rows) // 2]  # The actor's, and the critic's.
    torch.testing.assert_close(*answers)


def test_random_openings_are_played_but_never_learnt_from():
    args, league, learner = one_learner("--env-id fixed --latest-fraction 1 --opening-moves 2 --num-steps 200")
    mark(learner.network, 3)
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    assert set(learner.rollout.decisions().actions) == {3}
    # Each of 0, 1 and 2 random moves is as likely, and one random move in four is a 3 anyway.
    moves = np.array([np.transpose(table.moves).ravel() for table in toy_games.FINISHED])
    assert (moves != 3).mean(0) == pytest.approx([0.5, 0.25, 0, 0], abs=0.06)


def test_a_match_of_several_deals_pays_each_deal_to_its_own_decisions():
    pytest.importorskip("pyspiel")
    batch = load_game("openspiel/kuhn_poker", GameOptions(deals=50)).make_batch(1)
    batch.start(0, (Seat(), Seat()), 7)
    paid, ticks, deals = np.zeros(2), np.zeros(2), Counter()
    while not (ready := batch.recv()).finished:
        (seat,) = ready.seat
        assert abs(ready.reward[0]) == 2 * ready.terminal[0]  # Both always bet, so each deal is for two chips.
        paid[seat], ticks[seat] = paid[seat] + ready.reward[0], ticks[seat] + ready.ticks[0]
        deals[seat] += int(ready.terminal[0])
        batch.send(np.ones(1, np.int64))
    (result,) = ready.finished
    assert deals == {0: 49, 1: 49}
    assert (paid + [last.reward for last in result.last_steps]) / 50 == pytest.approx([result.score, -result.score])
    assert abs(result.score) < 2
    assert (ticks + [last.ticks for last in result.last_steps]).tolist() == [result.ticks] * 2 == [100, 100]
    with pytest.raises(UserError, match="--num-deals"):
        load_game("tictactoe", GameOptions(deals=2))


@pytest.mark.slow
def test_the_curve_the_evaluator_and_openspiel_agree_on_a_falling_exploitability():
    pyspiel = pytest.importorskip("pyspiel")
    run = train(
        ppo_league, "--env-id openspiel/kuhn_poker --total-timesteps 1e6 --num-selfplay-envs 256 --num-models 1"
    )
    curve, name = scalars("run")["charts/exploitability"], f"main_{run.league.global_step}"
    assert curve[0][1] > 0.4 > 0.2 > curve[-1][1]

    policy, game, table = cleanleague.load_policy(f"run/models/{name}.safetensors"), pyspiel.load_game("kuhn_poker"), {}
    states = [game.new_initial_state()]
    for state in states:
        if state.is_player_node():
            probabilities = policy.probabilities(state).astype(float)
            table[state.information_state_string()] = list(enumerate(probabilities / probabilities.sum()))
        states += map(state.child, state.legal_actions())
    evaluate(league_eval, f"--evals run/models/{name}.safetensors --exploitability --num-games 20 --output-dir out")
    (row,) = read_csv("out/openspiel-kuhn_poker/exploitability.csv")
    theirs = pyspiel.nash_conv(game, pyspiel.TabularPolicy(table)) / 2
    assert [float(row["exploitability"]), curve[-1][1]] == pytest.approx([theirs] * 2, abs=1e-4)


def test_a_greedy_player_is_judged_by_its_likeliest_moves():
    save_player("first.safetensors", "tictactoe", action=0)
    evaluate(league_eval, "--evals first.safetensors --exploitability --num-games 2 --output-dir out")
    (row,) = read_csv("out/tictactoe/exploitability.csv")
    assert (float(row["exploitability"]), row["response"]) == (1, "exact")


def test_slimevolley_is_fine_tuned_with_averaged_weights_unless_there_are_bots():
    save_player("start.safetensors", "slimevolley", repeat=2)
    flags = f"{TINY} --total-timesteps 1 --num-models 1 --pretrain start.safetensors"
    for number, (more, coef) in enumerate({"": 0.25, "--num-bot-envs 2": 0, "--average-coef 0.5": 0.5}.items()):
        args = train(ppo_league, f"{flags} {more} --run-dir {number}").args
        assert (args.average_coef, args.play_average) == (coef, coef > 0)
    assert train(ppo_league, "--resume 1 --num-bot-envs 0").args.average_coef == 0
