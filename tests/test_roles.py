"""Seats with different spaces, and actions that are continuous or nested."""

import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import team_games
import torch
from gymnasium import spaces
from helpers import edited, evaluate, query, read_csv, train, without_rates

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
import pretrain
from cleanleague.games import Seat, load_game
from cleanleague.games.actions import Bounds, describe_box
from cleanleague.games.zoo.codec import Codec, describe, describe_action
from cleanleague.games.zoo.outline import ZooOutline
from cleanleague.networks import new_network
from cleanleague.networks.distributions import UnitValues
from cleanleague.play.roster import Roster
from cleanleague.util.errors import UserError

ORCHESTRA = "--env-id team_games:Orchestra --num-selfplay-envs 16 --num-steps 16 --num-models 1 --num-workers 0"
SHARP = "--ent-coef 0 --average-coef 0 --no-play-average --greedy"


def final_model(run):
    return run.path / f"models/main_{run.league.global_step}.safetensors"


def codec_for(actions):
    return Codec(describe(spaces.Discrete(1)), describe_action(actions))


@pytest.mark.parametrize(
    "box",
    [
        spaces.Box(np.float32([0.1, -3, 5]), np.float32([0.7, 1e9, 5])),
        spaces.Box(np.array([-np.inf, 2, -np.inf]), np.array([np.inf, np.inf, -2]), dtype=np.float64),
        spaces.Box(-0.3, 0.3, (2, 2), np.float16),
        spaces.Box(-2, 3, (), np.int8),
        spaces.Box(0, 255, (2,), np.uint8),
    ],
)
def test_a_continuous_action_is_always_inside_its_bounds_and_can_be_read_back(box):
    bounds, before = Bounds(describe_box(box)), -np.inf
    for unit in (0, 1e-6, 0.01, 0.3, 0.5, 0.99, 1 - 1e-6, 1):
        action = bounds.from_units(np.full(box.shape, unit, np.float32))
        assert box.contains(action) and np.isfinite(action).all() and (action >= before).all()
        if 0.001 < unit < 0.999:
            np.testing.assert_allclose(bounds.from_units(bounds.to_units(before := action)), action, 1e-4, 1e-4)


def test_unit_values_map_linearly_and_each_whole_number_gets_an_equal_share():
    assert codec_for(spaces.Box(-4, 6, (2,))).actions.original(np.float32([0.25, 0.5])).tolist() == [-1.5, 1]
    whole = Bounds(describe_box(spaces.Box(1, 3, (300,), np.int64))).from_units((np.arange(300) + 0.5) / 300)
    assert np.bincount(whole).tolist() == [0, 100, 100, 100]


def test_log_probabilities_and_entropy_are_exact_and_samples_follow_them():
    game = ZooOutline("mine:env", codec_for(spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])))
    network, rows = new_network(game, "mlp", (4,)), 20_000
    with torch.no_grad():
        network.actor[-1].weight.zero_()
        network.actor[-1].bias.copy_(torch.tensor([*np.log([1, 3, 9]), -1 / 6, 0.5 - 0.5 / 50.5, *np.log([3, 25.25])]))
    obs, mask = torch.ones(rows, 1), torch.tensor([[1, 1, 0, 1, 1, 1, 1]], dtype=torch.int8).repeat(rows, 1)
    torch.manual_seed(0)
    actions, logprobs = network.act(obs, mask, greedy=False)
    again, entropies, _ = network.evaluate(obs, mask, actions)
    first, second, picks = scipy.stats.beta(3, 5), scipy.stats.beta(51, 1.5), actions[:, 0].long().numpy()
    expected = (
        np.log([0.25, 0.75])[picks] + first.logpdf(actions[:, 1].double()) + second.logpdf(actions[:, 2].double())
    )
    np.testing.assert_allclose(logprobs.detach(), expected, atol=1e-4)
    assert torch.equal(again, logprobs)
    assert entropies[0].item() == pytest.approx(scipy.stats.entropy([1, 3]) + first.entropy() + second.entropy(), 1e-5)
    assert scipy.stats.kstest(actions[:, 1], first.cdf).pvalue > 0.001 and abs(picks.mean() - 0.75) < 0.02
    numbers, pick = game.original_action(network.act(obs[:1], mask[:1], greedy=True)[0][0].detach().numpy())
    assert (pick, numbers.tolist()) == (1, pytest.approx([2 * 2 / 6 - 1, 2 * 50 / 50.5 - 1]))


def test_a_mode_that_starts_far_beyond_its_bound_is_still_fitted():
    logits = torch.tensor([[4.0], [0.0]], requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        (-UnitValues(logits.expand(2, 2)).log_prob(torch.tensor([[0.85], [0.95]]))).sum().backward()
        optimizer.step()
    assert UnitValues(logits).pick(greedy=True).item() == pytest.approx(0.92, abs=0.02)


def test_nested_actions_and_masks():
    codec = codec_for(team_games.Orchestra.drum)
    flat = [1, 1, 0, 0, 1, 1, 1]
    for given in (flat, np.array(flat), {"stick": ([1, 2], None), "beat": [1, 1, 0]}):
        assert (mask := codec.actions.mask(given)).tolist() == [*flat, 1, 1]
    assert codec.actions.mask({"beat": [0, 1, 0]}).tolist() == [0, 1, 0, 1, 1, 1, 1, 1, 1]
    action = {"beat": 2, "stick": ([1, 0], [1.0])}
    assert codec.actions.ours(action, mask).tolist() == [1, 1, 0, 0.5]
    assert codec.actions.original(codec.actions.ours(action, mask))["beat"] == 2
    for wrong in ({"beat": 3}, {"stick": ([0, 0], [1.0])}, {"stick": ([1, 0], [7.0])}, {"stick": ([1, 0], [math.nan])}):
        assert codec.actions.ours(action | wrong, mask) is None
    assert codec.actions.ours(2, mask) is None
    with pytest.raises(UserError, match="parts of the action"):
        codec.actions.mask({"bead": [1, 1, 0]})


@pytest.mark.parametrize("recurrent", [False, True])
def test_each_row_goes_to_its_own_roles_network(recurrent):
    game, seats = load_game("team_games:Orchestra"), [2, 1, 0, 1, 2]
    network, rng = new_network(game, "cnn", (8,), recurrent), np.random.default_rng(0)
    views = [rng.random((3, 3) if seat == 1 else 1) for seat in seats]
    obs = torch.tensor(np.stack([game.cast.row(seat, view) for seat, view in zip(seats, views, strict=True)]))
    widths = np.array([game.cast.codecs[seat].layout.num_logits for seat in seats])
    mask = torch.tensor(np.arange(game.mask_space.n) < widths[:, None], dtype=torch.int8)
    memory = torch.randn(5, network.memory_size)
    inputs, after = network.recall(obs, memory)
    actions, logprobs = network.act(inputs, mask, greedy=False)
    again, _, values = network.evaluate(inputs, mask, actions)
    torch.testing.assert_close(again, logprobs)
    violins, drum = network.by_role
    assert (violins.agent, drum.agent) == ("mlp", "cnn")
    for row, (seat, view) in enumerate(zip(seats, views, strict=True)):
        own, seen = (drum, view[None, ..., None]) if seat == 1 else (violins, [[view[0], seat // 2]])
        expected, state = own.recall(torch.tensor(seen, dtype=torch.float32), memory[row : row + 1])
        torch.testing.assert_close((values[row], after[row]), (own.value(expected)[0], state[0]))


@pytest.mark.parametrize("name", ["Orchestra", "Tug", "Darts"])
def test_the_roster_plays_each_row_as_its_own_players_network_does(name):
    game, rng = load_game(f"team_games:{name}"), np.random.default_rng(0)
    roster, networks = Roster(game, rng), [new_network(game, "mlp", (8,)) for _ in range(3)]
    for number, network in enumerate(networks):
        for weight in network.parameters():
            weight.detach().normal_()
        roster.add(str(number), network, 1, greedy=number == 2)
    batch = game.make_batch(6)
    for index in range(6):
        batch.start(index, (Seat(),) * game.seating.count, index)
    ready = batch.recv()
    players = rng.integers(3, size=len(ready.game))
    actions, logprobs = roster.act(players, ready.obs, ready.mask, None, ready.seat)
    for number, network in enumerate(networks):
        rows = players == number
        obs = network.game_adapter.with_seats(ready.obs, ready.seat) if network.game_adapter else ready.obs
        obs, mask, own = network.place([obs[rows], ready.mask[rows], actions[rows]])
        np.testing.assert_allclose(network.evaluate(obs, mask, own)[0].detach(), logprobs[rows], atol=2e-3)
    torch.testing.assert_close(network.act(obs, mask, greedy=True)[0], own, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--agent mlp", "--recurrent --num-workers 2 --lock-step"])
def test_every_role_learns_its_own_part_and_load_policy_plays_it(flags):
    torch.manual_seed(0)
    flags += " --ent-coef 0.05 --learning-rate 0.003 --gamma 0 --total-timesteps 24000"
    run = train(ppo_selfplay, f"{ORCHESTRA} {SHARP} {flags}")
    violins, drum = (each.game_adapter.reward_unit for each in run.league.learners[0].network.by_role)
    assert violins < 10 < 300 < drum
    policy = cleanleague.load_policy(final_model(run))
    for cue in (0, 1):
        policy.reset()
        notes = [policy.predict([2 * cue - 1], seat=seat)[0] for seat in ("violin_0", "violin_1")]
        assert notes == pytest.approx([3 * cue - 3, 3 * cue + 1], abs=1)
        action = policy.predict(np.full((3, 3), cue), {"beat": [1, 1, 0], "stick": ([1, 2], None)})
        assert team_games.Orchestra.drum.contains(action) and action["beat"] == cue + 1
        assert 500 < policy.value(np.full((3, 3), cue), seat="drum_0") < 1500
    with pytest.raises(UserError, match="seat='violin_0'"):
        policy.predict([1])
    with pytest.raises(UserError, match="Did you mean 'violin_1'"):
        policy.predict([1], seat="violin-1")
    with pytest.raises(UserError, match="cannot be listed"):
        policy.probabilities([1], seat="violin_0")


def test_one_policy_keeps_a_memory_for_each_seat():
    run = train(ppo_selfplay, "--env-id team_games:Wages --recurrent --num-selfplay-envs 4 --total-timesteps 1")
    shared, alone = (cleanleague.load_policy(final_model(run)) for _ in range(2))
    shared.predict([1], seat="red_0")
    assert shared.value([2], seat="blue_0") == alone.value([2], seat="blue_0")
    assert shared.value([2], seat="red_0") != alone.value([2], seat="red_0")


@pytest.mark.parametrize("flags", ["", pytest.param("--recurrent", marks=pytest.mark.slow)])
def test_a_league_with_roles_resumes_and_is_rated(flags):
    flags = f"{ORCHESTRA} --num-bot-envs 2 --phase-steps 200 --total-timesteps 2000 {flags}"
    first = train(ppo_league, flags).league
    assert len(first.snapshots) > 2
    restored = train(ppo_league, f"--resume run --total-timesteps {first.global_step}").league
    assert without_rates(restored.state())["learners"]["main"] == without_rates(first.state())["learners"]["main"]
    averaged = first.learners[0].model.by_role
    assert all(own.game_adapter.count > 100 for own in averaged)
    evaluate(league_eval, "--env-id team_games:Orchestra --models-dir run --num-games 3 --max-checkpoints 3")
    (table,) = Path("run/ratings").glob("*/seats.csv")
    assert {(row["seat"], row["games"]) for row in read_csv(table)} == {("violin", "6"), ("drum", "6")}


def test_an_edited_agent_is_built_for_each_role():
    script = edited(ppo_selfplay, ("nn.Tanh()])", "nn.ReLU()])"))
    run = train(script, f"{ORCHESTRA} --total-timesteps 1")
    assert [type(each.module) for each in run.league.learners[0].network.by_role] == [script.Agent] * 2
    assert team_games.Orchestra.violin.contains(
        cleanleague.load_policy(final_model(run), "mine:Agent").predict([1], seat="violin_1")
    )


def test_a_bot_with_continuous_actions_is_cloned():
    Path("mine.py").write_text(
        "from team_games import Orchestra\n"
        "BOTS = dict(maestro=lambda obs, mask, rng, seat: "
        "dict(beat=2, stick=([1, 0], [0])) if seat == 'drum_0' else [-2 if seat == 'violin_0' else 3])"
    )
    flags = "--num-selfplay-envs 16 --num-steps 8 --learning-rate 0.01 --ent-coef 0 --greedy --total-timesteps 3000"
    policy = cleanleague.load_policy(final_model(train(pretrain, f"--env-id mine:Orchestra --agent mlp {flags}")))
    assert [policy.predict([1], seat=f"violin_{n}")[0] for n in range(2)] == pytest.approx([-2, 3], abs=0.3)
    drum = policy.predict(np.ones((3, 3)), {"stick": ([1, 2], None)})
    assert (drum["beat"], drum["stick"][0].tolist(), drum["stick"][1][0]) == (2, [1, 0], pytest.approx(0, abs=0.3))


@pytest.mark.slow
def test_a_batched_game_may_have_many_seats_and_continuous_actions():
    flags = (
        f"--env-kwargs players=4 --num-bot-envs 16 --num-steps 4 {SHARP} --learning-rate 0.003 --total-timesteps 1e5"
    )
    flags += " --ent-coef 0.05 --anneal-entropy"  # Or a seat may settle before it has found its target.
    run = train(ppo_selfplay, f"--env-id team_games:Darts {flags}")
    policy = cleanleague.load_policy(final_model(run))
    assert [policy.predict([0], seat=seat)[0] for seat in range(4)] == pytest.approx([0, 3, 6, 9], abs=1)
    sql = "SELECT AVG(score) FROM games WHERE first = 'main' AND second = 'random' AND training_step > 20000"
    assert query("run/ledger.sqlite", sql)[0][0] > 2


def test_the_barrier_is_refused_where_actions_cannot_be_listed():
    with pytest.raises(UserError, match="Leave out --barrier-coef"):
        train(ppo_selfplay, f"{ORCHESTRA} --barrier-coef 0.1")


def test_a_cut_off_row_holds_an_action_that_its_role_could_take():
    Path("mine.py").write_text(
        "from team_games import *\nclass Game(Tug):\n"
        "    action_space = lambda self, agent: spaces.Discrete(2 if agent == 'prey' else 50)\n"
        "    def step(self, actions):\n        obs, rewards, ended, *_ = super().step(actions)\n"
        "        return obs, rewards, {}, {'prey': True, 'predator': actions['prey'] == 1}, {}"
    )
    flags = "--num-selfplay-envs 6 --num-steps 4 --total-timesteps 300 --num-workers 0 --num-models 1"
    assert train(ppo_selfplay, f"--env-id mine:Game {flags}").league.global_step >= 300
