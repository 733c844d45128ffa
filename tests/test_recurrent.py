"""--recurrent: each seat's own state, chunks of one seat's decisions, and a game that needs a memory."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import evaluate, open_run, query, train
from test_ppo import feed, one_learner

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
from benchmarks.games import Recall
from cleanleague.games import load_game
from cleanleague.games.interface import LastStep, Match, Result
from cleanleague.networks import new_network
from cleanleague.play.arena import Arena
from cleanleague.play.roster import Roster
from cleanleague.training.rollout import Rollout, shuffle_chunks
from cleanleague.util.errors import UserError


class ShortRecall(Recall):
    length = 4


class Net(torch.nn.Linear):
    def __init__(self, shape, logits):
        super().__init__(shape[0], logits + 1)

    def features(self, obs):
        return super().forward(obs)

    def forward(self, obs):
        return self.features(obs)[:, 1:], self.features(obs)[:, 0]


class Plain(Net):
    features = None

    def forward(self, obs):
        return torch.zeros(len(obs), self.out_features - 1), obs[:, 0]


def test_every_seat_has_its_own_state_which_resets_with_the_game():
    game = load_game("duel")
    roster = Roster(game, np.random.default_rng(0))
    networks = {
        name: new_network(game, "mlp", (width,), recurrent=True) for name, width in (("narrow", 3), ("wide", 5))
    }
    for name, network in {**networks, "plain": new_network(game, "mlp", (4,))}.items():
        roster.add(name, network, 1, greedy=False)
    arena, rng, seen, checked = Arena(roster, 3), np.random.default_rng(0), {}, 0
    for _ in range(80):
        for index in arena.idle_games():
            arena.start(index, Match(tuple(rng.choice(["narrow", "wide", "plain"], 2)), int(rng.integers(100))))
            seen[index] = ([], [])
        ready = arena.games.recv()
        actions, _ = arena.act(ready)
        for index, seat, obs in zip(ready.game, ready.seat, ready.obs, strict=True):
            seen[index][seat].append(obs)
            if network := networks.get(arena.matches[index].players[seat]):
                expected = network.memory.gru(network.trunk(torch.tensor(np.array(seen[index][seat]))))[0][-1]
                state = arena.memory.states[index, seat, : network.memory_size]
                np.testing.assert_allclose(state, expected.detach(), atol=1e-5)
                checked += 1
        arena.games.send(actions)
        for result in ready.finished:
            arena.finish(result)
    assert checked > 100
    assert len(toy_games.FINISHED) > 9


def test_chunks_follow_one_seat_and_never_cross_a_game():
    rollout = Rollout(toy_games.Duel(), 1, 6, chunk_length=2)
    labels = itertools.count()
    for seats in ([0, 1, 0, 0, 1], [0]):
        rollout.start_game(0, (True, True))
        for seat in seats:
            feed(rollout, seat, 0, 1, next(labels))
        rollout.end_games([Result(0, 0, 0, 1, (LastStep(0, 1), LastStep(0, 1)))])
    rows, positions = rollout.decisions().obs[:, 0], rollout.positions
    assert (rows.tolist(), positions.tolist()) == ([0, 2, 1, 4, 3, 5], [0, 1, 0, 1, 0, 0])
    orders = {tuple(np.concatenate(shuffle_chunks(positions, 2, np.random.default_rng(seed)))) for seed in range(300)}
    assert orders == {sum(chunks, ()) for chunks in itertools.permutations([(0, 1), (2, 3), (4,), (5,)])}
    assert [len(rows) for rows in shuffle_chunks(positions, 6, np.random.default_rng(0))] == [1] * 6


@pytest.mark.parametrize(
    "flags",
    [
        "masked",
        "masked --agent test_recurrent:Net",
        "connect4 --agent cnn --num-bot-envs 2",
        "microrts --train-maps basesWorkers8x8A --partial-obs --num-bot-envs 2 --hidden-sizes 16",
    ],
)
def test_replaying_chunks_gives_the_rollouts_probabilities_and_values(flags):
    args, league, learner = one_learner(
        f"--env-id {flags} --recurrent --chunk-length 5 --num-selfplay-envs 4 --num-steps 16"
    )
    network = learner.network
    with torch.no_grad():
        network.actor[-1].weight.normal_(std=0.3)  # So that the state matters.
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    batch = ppo_selfplay.make_batch(args, learner, 32)
    assert batch.positions.max() == 4
    only_first = batch.memory * (batch.positions == 0)[:, None]
    logprobs, _, values = network.evaluate(
        network.recall(batch.obs, only_first, batch.positions)[0], batch.mask, batch.actions
    )
    torch.testing.assert_close((logprobs, values), (batch.logprobs, batch.values), atol=1e-3, rtol=1e-3)
    forgetful = network.evaluate(network.recall(batch.obs, 0 * batch.memory)[0], batch.mask, batch.actions)[0]
    assert (forgetful - batch.logprobs).abs().max() > 0.01
    ppo_selfplay.ppo_loss(args, network, batch)[0].backward()
    assert network.memory.gru.weight_hh_l0.grad.abs().max() > 0


def test_a_cut_off_is_valued_with_the_state_after_the_last_decision():
    args, league, learner = one_learner(
        "--env-id zoo_games:CutOff --recurrent --latest-fraction 1 --num-selfplay-envs 2"
    )
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    rows = learner.rollout.decisions()
    linked = rows.next_row >= 0
    after = learner.network.recall(torch.tensor(rows.obs[linked]), torch.tensor(rows.memory[linked]))[1]
    assert 4 in rows.obs[rows.next_row[linked], 0]
    np.testing.assert_allclose(rows.memory[rows.next_row[linked]], after.detach(), atol=1e-5)


def times_right(path):
    policy, env, right = cleanleague.load_policy(path), ShortRecall(), 0
    for seed in range(100):
        policy.reset()
        obs, _ = env.reset(seed)
        while env.agents:
            obs, rewards, *_ = env.step({"first": policy.predict(obs["first"], seat="first"), "second": 0})
        right += rewards["first"]
    return right


@pytest.mark.slow
def test_a_memory_solves_a_game_that_a_feed_forward_agent_cannot():
    game, models = "--env-id test_recurrent:ShortRecall --num-workers 0", []
    for switch in ("recurrent", "no-recurrent"):
        flags = f"--{switch} --total-timesteps 12000 --num-steps 8 --learning-rate 0.005 --greedy --run-dir {switch}"
        models.append(f"{switch}/models/main_{train(ppo_selfplay, f'{game} {flags}').league.global_step}.safetensors")
    assert times_right(models[0]) == 100
    assert times_right(models[1]) < 40
    evaluate(league_eval, f"{game} --evals {' '.join(models)} --num-games 100")
    (path,) = Path("ratings").glob("*/ledger.sqlite")
    by_seat = query(path, "SELECT MIN(outcome), MAX(outcome) FROM games GROUP BY first ORDER BY 1")
    assert by_seat == [(-1, 0), (0, 1)]  # From either seat, the one with a memory is never wrong.


def test_a_recurrent_league_resumes_and_pretrains():
    run = train(ppo_league, "--env-id duel --recurrent --total-timesteps 1000 --phase-steps 100")
    model = f"run/models/main_{run.league.global_step}.safetensors"
    for flags in ("--resume run", f"--env-id duel --pretrain {model} --run-dir next"):
        league = train(ppo_league, f"{flags} --total-timesteps 1500").league
        assert league.args.recurrent
        assert {member.network.memory_size for member in league.roster.members.values()} == {64}
    train(ppo_selfplay, f"--env-id duel --opponents {model} --num-bot-envs 2 --total-timesteps 300 --run-dir plain")
    for flags, message in (
        (f"--env-id duel --pretrain {model} --no-recurrent", "has a memory"),
        ("--resume run --no-recurrent", "cannot change"),
        ("--env-id duel --recurrent --agent test_recurrent:Plain", r"features\(obs\)"),
        ("--env-id microrts --recurrent --agent gridnet", "Use gridnet-compact"),
    ):
        with pytest.raises(UserError, match=message):
            train(ppo_league, flags)
