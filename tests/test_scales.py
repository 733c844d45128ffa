"""Observations and rewards of any size, and seats that have to be told."""

import copy
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors
import scaled_games
import torch
from gymnasium import spaces
from helpers import ROOT, evaluate, plain_mlp, query, read_csv, same_weights, train, train_args

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.games.views import has_planes_first
from cleanleague.games.zoo import ZooGame, load_zoo_game, trials
from cleanleague.networks import new_network
from cleanleague.play.roster import Roster
from cleanleague.storage.checkpoints import copy_weights, load_checkpoint
from cleanleague.training.league import MAIN, League
from cleanleague.training.moments import Moments, ReturnSize
from cleanleague.training.rollout import ENDED
from cleanleague.training.run import Run
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 16 --num-steps 16 --num-models 1 --num-workers 0"
NO_AVERAGE = "--average-coef 0 --no-play-average"
ENOUGH = "--total-timesteps 24000 --learning-rate 0.006 --ent-coef 0.1 --greedy"


@pytest.fixture(autouse=True)
def trials_in_this_process(monkeypatch):
    monkeypatch.setattr("cleanleague.games.zoo.find_out", lambda game: trials.Trials(game).run())
    yield
    load_zoo_game.cache_clear()


def last_model(run):
    return run.path / f"models/main_{run.league.global_step}.safetensors"


def wrong_answers(path, env, agent=None):
    policy, wrong = cleanleague.load_policy(path, agent), []
    env.round = 0
    for seat in env.possible_agents:
        for signal in range(3):
            policy.reset()
            if policy.predict(env.view(seat, signal), seat=seat) != env.answer(seat, signal):
                wrong.append((seat, signal))
    return wrong


def start(name, flags=""):
    args = train_args(ppo_selfplay, f"--env-id scaled_games:{name} {SMALL} {NO_AVERAGE} --total-timesteps 1e6 {flags}")
    args.check()
    league = League(args, ppo_selfplay.Agent)
    learner = league.add_learner(MAIN, MAIN, partial(ppo_selfplay.make_optimizer, args), 0, 8, 256)
    league.snapshot(learner)
    return args, league, learner


def statistics(network):
    return {name: array for name, array in copy_weights(network).items() if name.startswith("game_adapter.")}


def moments(rows):
    return Moments.of(np.float32(rows), np.ones(np.shape(rows)[1:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *((name, "") for name in ("Distant", "Minute", "Vast", "Loose")),
        ("Planes", "--learning-rate 0.002"),  # The preset's. At the higher rate, a cnn fails for about half the seeds.
        ("Distant", "--recurrent"),
        ("Distant", "--agent scaled_games:Net"),
    ],
)
def test_any_scale_is_learnt_from_both_seats(name, flags):
    run = train(ppo_selfplay, f"--env-id scaled_games:{name} {SMALL} {ENOUGH} {flags}")
    assert wrong_answers(last_model(run), getattr(scaled_games, name)(), run.args.agent) == []
    scores = {abs(score) for (score,) in query("run/ledger.sqlite", "SELECT score FROM games")}
    assert name == "Minute" or max(scores) == pytest.approx(1.5 * getattr(scaled_games, name).prize)


@pytest.mark.slow
def test_a_batched_game_is_learnt_too():
    run = train(ppo_selfplay, f"--env-id scaled_games:Batched {SMALL} {ENOUGH}")
    policy = cleanleague.load_policy(last_model(run))
    assert [policy.predict([60_000 + n], seat=seat) for seat in (0, 1) for n in range(3)] == [0, 1, 2, 1, 2, 0]


def test_moments_join_to_those_of_all_rows():
    rows = np.float32(np.random.default_rng(0).normal([0, 5e6], [1e-6, 300], (90, 2)))
    joined = moments(rows[:7]).joined(moments(rows[7:]))
    np.testing.assert_allclose([joined.mean, joined.variance], [rows.mean(0, float), rows.var(0, float)], rtol=1e-9)
    centre, scale = joined.centre_and_scale(np.ones(2))
    np.testing.assert_allclose(((rows - centre) / scale).std(0), 1)
    np.testing.assert_allclose(((rows - centre) / scale).mean(0), 0, atol=0.25)  # Within a step.


def test_flags_stay_as_they_are_and_constants_stay_small():
    rows = np.tile([0, 1, 0, -1, 7e9], (1000, 1))
    rows[0, 2:4] = 1
    centre, scale = moments(rows).centre_and_scale(np.ones(5))
    assert (centre.tolist(), scale.tolist()) == ([0] * 5, [1, 1, 1, 1, 7e9])


def test_a_planes_cells_share_a_scale_unless_that_would_hide_one():
    rows = np.random.default_rng(0).normal([50, 0], [10, 1000], (400, 3, 3, 2))
    rows[:, 0, 0, 1] = np.arange(400) % 2
    centre, scale = moments(rows).by_plane(np.ones((3, 3, 2)), planes_first=False)
    assert np.ptp(scale[..., 0]) == np.ptp(centre[..., 0]) == 0
    assert (centre[0, 0, 0], scale[0, 0, 0]) == pytest.approx((50, 10), abs=0.5)
    assert (scale[0, 0, 1], scale[1, 1, 1]) == pytest.approx((3, 940), rel=0.05)


@pytest.mark.parametrize(("prize", "unit"), [(0, 1), (1, 1), (-600, 300), (1e-8, 2e-8)])
def test_the_unit_of_reward_comes_from_the_decisions_that_were_paid(prize, unit):
    size = ReturnSize.of(np.float32([0, 0, prize, 0]), np.array([1, 2, ENDED, ENDED]), np.arange(4))
    assert size.unit == pytest.approx(unit)


@pytest.mark.parametrize("flags", ["", "--recurrent", "--agent scaled_games:Net"])
def test_ratios_are_1_in_every_batch_while_only_the_statistics_move(flags):
    args, league, learner = start("Distant", flags)
    network = learner.network
    with torch.no_grad():
        for weight in network.parameters():
            weight.normal_(std=0.3)
    with Run(league, save_on_exit=[]) as run, torch.no_grad():
        for _ in range(3):
            ppo_selfplay.collect_rollout(args, run, learner)
            batch = ppo_selfplay.make_batch(args, learner, 64)
            logprobs = network.evaluate(network.recall(batch.obs, batch.memory)[0], batch.mask, batch.actions)[0]
            torch.testing.assert_close(logprobs, batch.logprobs, atol=1e-4, rtol=0)
            assert batch.obs[:, 2].unique().tolist() == [0, 1]
            assert 0.5 < np.abs(learner.rollout.decisions().rewards).max() < 2
            run.finish_update(learner, {})
            assert len(learner.rollout.decisions().obs)
        adapter, inputs = network.game_adapter, network.recall(batch.obs, batch.memory)[0]
        assert adapter.count == 3 * 256
        assert adapter.mean.tolist() == pytest.approx([2e6 + 1, 1 / 3], abs=0.1)
        assert 1000 < adapter.reward_unit < 2500
        torch.testing.assert_close(
            network.value_in_game_units(inputs), network.value(inputs) * float(adapter.reward_unit)
        )


@pytest.mark.parametrize(("name", "game_knows"), [("Batched", True), ("Distant", False)])
def test_a_win_without_shaping_pays_as_much_as_the_normalised_reward(name, game_knows):
    args, league, learner = start(name, "--shaping 0")
    with Run(league, save_on_exit=[]) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    paid = ppo_selfplay.training_rewards(args, learner.rollout.decisions(), league.game.win_reward)
    assert (paid.min(), paid.max()) == pytest.approx((-2, 2) if game_knows else (-1, 1))
    assert max(max(episode.returns) for episode in learner.episodes) == (700 if game_knows else 6000)


def test_snapshots_keep_their_statistics_and_moving_averages_follow():
    args, league, learner = start("Distant")
    learner.model, average, frozen = (copy.deepcopy(learner.network) for _ in range(3))
    learner.extras.update(average=torch.nn.ModuleList([average]), frozen=frozen)
    with Run(league, save_on_exit=[learner]) as run:
        ppo_selfplay.train_once(args, run, learner)
        league.snapshot(learner)
        name, first = league.all_snapshots()[-1], statistics(learner.network)
        for own, live in zip(average.parameters(), learner.network.parameters(), strict=True):
            own.data.lerp_(live.data, 0.1)
        ppo_selfplay.train_once(args, run, learner)
        second = statistics(learner.network)
        assert (first["game_adapter.count"], second["game_adapter.count"]) == (256, 512)
        for network in (league.roster.members[name].network, frozen):
            assert same_weights(statistics(network), first)
        for network in (learner.model, average):
            assert same_weights(statistics(network), second)
        for source, kept in ((None, second), ("main_0", second), (name, first)):
            league.reset(learner, source)
            assert same_weights(statistics(learner.network), kept)


def test_statistics_survive_resume_pretrain_and_new_bounds(monkeypatch, capsys):
    flags = f"--env-id scaled_games:Loose {SMALL} {NO_AVERAGE}"
    run = train(ppo_selfplay, f"{flags} --total-timesteps 600")
    before = run.league.learners[0].network
    monkeypatch.setattr(scaled_games.Loose, "space", spaces.Box(0, 8, (2,)))
    load_zoo_game.cache_clear()
    args = train_args(ppo_selfplay, f"{flags} --pretrain {last_model(run)}")
    started = League(args).add_learner(MAIN, MAIN, partial(ppo_selfplay.make_optimizer, args), 0, 1, 8).network
    rows = torch.tensor([[0, 1], [1, 0], [2, 0]])
    for after in (train(ppo_selfplay, "--resume run").league.learners[0].network, started):
        assert same_weights(statistics(after), statistics(before))
        inputs = [torch.cat([rows / bound, torch.ones(3, 1)], 1) for bound in (8, 50_000)]
        torch.testing.assert_close(after(inputs[0]), before(inputs[1]))
    assert "was trained" not in capsys.readouterr().err

    monkeypatch.setattr(scaled_games.Loose, "action_space", lambda self, agent: spaces.Discrete(3, start=1))
    load_zoo_game.cache_clear()
    with pytest.raises(UserError, match="other spaces"):
        train(ppo_selfplay, "--resume run")


def test_compiled_players_of_every_kind_act_together():
    game, rng = load_game("scaled_games:Planes"), np.random.default_rng(0)
    untold = {"normalise": True, "told_seat": False, "planes_first": True}
    networks = [new_network(game, "mlp", (8,)), plain_mlp(game, (8,)), plain_mlp(game, (8,), adapter=untold)]
    networks += [new_network(game, "mlp", (4,)), new_network(game, "cnn", (8,))]
    roster = Roster(game, rng)
    for number, network in enumerate(networks):
        for tensor in network.state_dict().values():
            tensor.uniform_(-0.2, 0.2)
        if network.game_adapter:
            network.game_adapter.scale.uniform_(20, 200)
        roster.add(str(number), network, 1, greedy=False)
    players, seats, obs = rng.integers(5, size=60), rng.integers(2, size=60), rng.random((60, 2, 4, 5), np.float32)
    mask = np.ones((60, 3), np.int8)
    actions, logprobs = roster.act(players, obs, mask, seats=seats)
    told = torch.tensor(networks[0].game_adapter.with_seats(obs, seats))
    assert torch.equal(told[:, 2, 3, 4], torch.tensor(seats).float())
    rows = [told if each.row_shape == told.shape[1:] else torch.tensor(obs) for each in networks]
    mask, actions = torch.tensor(mask), torch.tensor(actions)
    expected = torch.stack([each.evaluate(own, mask, actions)[0] for each, own in zip(networks, rows, strict=True)])
    np.testing.assert_allclose(logprobs, expected.detach()[players, np.arange(60)], atol=1e-5)


def test_a_seat_is_told_only_if_its_view_does_not_show_it(monkeypatch):
    names = ("scaled_games:Signal", "scaled_games:Labelled", "pettingzoo.classic.tictactoe_v3:env")
    assert [load_game(name).hides_seat for name in names] == [True, False, False]
    monkeypatch.setattr(scaled_games, "HIDES_SEAT", False, raising=False)
    assert new_network(ZooGame(names[0]), "mlp", (4,)).row_shape == (2,)


def test_a_policy_that_is_told_its_seat_needs_it():
    _, league, learner = start("Signal", "--hidden-sizes 1 --greedy")
    with torch.no_grad():
        learner.network.actor[0].weight.copy_(torch.tensor([[0, 0, 5]]))
        learner.network.actor[2].weight.copy_(torch.tensor([[-9], [0], [9]]))
    league.checkpoint(learner).save(Path("uneven.safetensors"))
    policy = cleanleague.load_policy("uneven.safetensors")
    assert [policy.predict([1, 0], seat=seat) for seat in ("west", "east")] == [0, 2]
    with pytest.raises(UserError, match="seat='west'"):
        policy.predict([1, 0])
    with pytest.raises(UserError, match="Did you mean 'east'"):
        policy.predict([1, 0], seat="East")


def test_planes_are_found_on_either_side():
    assert all(map(has_planes_first, [(2, 6, 7), (12, 6, 7), (119, 8, 8), (3, 210, 160), (1, 3, 3)]))
    assert not any(map(has_planes_first, [(6, 7, 2), (6, 7, 12), (8, 8, 111), (210, 160, 3), (3, 3, 3), (9, 2, 1)]))
    network = new_network(load_game("scaled_games:Planes"), "cnn", (8,))
    assert (network.trunk[0].in_channels, network.trunk[-2].in_features) == (3, 32 * 4 * 5)


def test_a_network_made_for_the_games_own_rows_still_gets_them(capsys):
    network = new_network(load_game("scaled_games:Signal"), "scaled_games:Lookup", ())
    network.game_adapter.centre.fill_(1)
    assert network.inputs(torch.tensor([[2.0, 0]])).tolist() == [[2, 0]]
    assert "not told its seat" in capsys.readouterr().err


def test_only_a_checkpoint_with_statistics_needs_the_new_format():
    for name, version in (("tictactoe", 2), ("scaled_games:Signal", 3)):
        run = train(ppo_selfplay, f"--env-id {name} {SMALL} --total-timesteps 1 --run-dir v{version}")
        with safetensors.safe_open(last_model(run), "numpy") as file:
            assert json.loads(file.metadata()["cleanleague"])["format_version"] == version


@pytest.mark.slow
def test_a_released_run_trains_on_as_it_was_and_is_rated_beside_a_new_one(monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/v2/own_game", "runs/old")
    game, (old,) = "--env-id scaled_games:Planes", Path("runs/old/models").iterdir()
    resumed = train(ppo_league, f"--resume runs/old {game} --total-timesteps 1500")
    assert load_checkpoint(last_model(resumed)).network == load_checkpoint(old).network == {"hidden_sizes": [4]}
    new = train(ppo_league, f"{game} {SMALL} --total-timesteps 900 --opponents {old} --run-dir runs/new")
    evaluate(league_eval, f"{game} --evals {old} {last_model(new)} --num-games 4 --output-dir ratings")
    assert {row["games"] for row in read_csv("ratings/scaled_games-Planes/crossplay.csv")} == {"4"}

    monkeypatch.setattr(scaled_games.Planes, "space", spaces.Box(0, 9000, (2, 4, 5)))
    load_zoo_game.cache_clear()
    with pytest.raises(UserError, match="other bounds"):
        train(ppo_league, f"--resume runs/old {game}")


def test_ranks_join_their_statistics(monkeypatch):
    args, league, learner = start("Signal")
    other = (moments(np.full((256, 2), 9)), ReturnSize(256, 1e6))
    monkeypatch.setattr("cleanleague.training.ranks.gather", lambda own: [own, other])
    with Run(league, save_on_exit=[]) as run:
        ppo_selfplay.train_once(args, run, learner)
    adapter = learner.network.game_adapter
    assert (adapter.count, adapter.mean[0], adapter.reward_unit) == pytest.approx((512, 5, 1000 / 8**0.5), rel=0.03)


@pytest.mark.parametrize("markers", [[-9999], [1e6], [-9999, 9999]])
@pytest.mark.parametrize("values", [[0, 1], [0.1, 0.2, 0.5, 0.9]])
def test_a_marker_for_missing_does_not_set_the_scale(values, markers):
    seen = moments(np.array([[each, 1000 * (each == values[0])] for each in [*values * 4, *markers]]))
    centre, scale = seen.centre_and_scale(np.ones(2))
    assert (abs(centre[0]) < 1, 0.2 < scale[0] <= 1, scale[1]) == (True, True, 1000)
