import functools
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from microrts_helpers import CALLER, CLASSIC, begin, fresh_network, microrts, play_out, save_agent, to_cells, to_planes
from torch.distributions import Categorical

import cleanleague
from cleanleague.games.microrts import layout
from cleanleague.networks.microrts import facts
from cleanleague.networks.microrts.compact import FactTable
from cleanleague.networks.microrts.orders import Acting, find_acting
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import check_playable, load_checkpoint
from cleanleague.util.errors import UserError

AGENTS = ("gridnet", "gridnet-large", "gridnet-compact", "gridnet-general")
MAPS = ("basesWorkers16x16A", "melee14x12Mixed18", "NoWhereToRun9x8")


@functools.cache
def positions(fog=False):
    """Rows from three maps of different sizes, shuffled together."""
    game, rng, rows = microrts(*MAPS, partial_obs=fog, max_ticks=500), np.random.default_rng(0), []
    for seed in range(3):
        _, seen = play_out(begin(game, (CALLER, CALLER), seed), rng)
        own = [row for ready in seen for row in zip(ready.obs, ready.mask, strict=True)]
        rows += [own[index] for index in rng.choice(len(own), 12, replace=False)]
    rng.shuffle(rows)
    return game, *(torch.tensor(np.stack(column)) for column in zip(*rows, strict=True))


def dense(network, obs, mask, action):
    """One row's log-probability, entropy and value, from logits at every cell and torch's own distributions."""
    height, width = layout.cells_of(obs).shape
    code = network.encoder(torch.tensor(to_planes(obs[None], **network.config)).permute(0, 3, 1, 2))
    logits = network.actor(code)[0, :, :height, :width].flatten(1).T
    flags, action = (torch.tensor(to_cells(obs, each)) for each in (layout.flags_of(mask), action))
    parts = [Categorical(logits=part) for part in logits.masked_fill(flags == 0, -1e9).split(layout.PART_SIZES, 1)]
    logprob, entropy = parts[0].log_prob(action[:, 0]), parts[0].entropy()
    for part, kind in enumerate((1, 2, 3, 4, 4, 5), start=1):
        logprob = logprob + parts[part].log_prob(action[:, part]) * (action[:, 0] == kind)
        entropy = entropy + parts[part].entropy() * parts[0].probs[:, kind]
    code = torch.nn.functional.adaptive_avg_pool2d(code, 4 if network.agent == "gridnet" else 1)
    return torch.stack([logprob[flags.any(1)].sum(), entropy[flags.any(1)].sum(), network.critic(code)[0, 0]])


@pytest.mark.parametrize("fog", [False, True])
@pytest.mark.parametrize("agent", AGENTS[:2])
def test_sparse_logits_give_the_dense_log_probabilities_entropy_and_gradients(agent, fog):
    game, obs, mask = positions(fog)
    network = fresh_network(game, agent)
    for weight in network.parameters():  # Without this, biases are zero and a max-pool has ties.
        weight.data += 0.02 * torch.randn_like(weight)
    actions, _ = network.act(obs, mask, greedy=False)
    sparse = torch.stack(network.evaluate(obs, mask, actions), 1)
    expected = torch.stack(
        [dense(network, *row) for row in zip(obs.numpy(), mask.numpy(), actions.numpy(), strict=True)]
    )
    torch.testing.assert_close(sparse, expected, rtol=1e-4, atol=1e-4)
    weights = torch.randn_like(sparse)
    ours, theirs = (
        torch.autograd.grad((each * weights).sum(), list(network.parameters())) for each in (sparse, expected)
    )
    for got, wanted in zip(ours, theirs, strict=True):
        assert wanted.abs().max() > 0
        torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-4 * float(wanted.abs().max()))


def test_the_fact_table_has_the_gradient_of_a_plain_sum():
    table = FactTable(5, 3)
    weights = torch.arange(9.0).view(3, 3)
    (table(torch.tensor([4, 1, 1, 4, 0]).int(), torch.tensor([0, 3, 3]).int()) * weights).sum().backward()
    assert table.weight.grad.tolist() == [[6, 7, 8], [0, 2, 4], [0, 0, 0], [0, 0, 0], [6, 8, 10]]


def test_the_published_architectures_have_their_published_sizes():
    sizes = [sum(weight.numel() for weight in fresh_network(microrts(), agent).parameters()) for agent in AGENTS[:2]]
    assert sizes == [199_215, 838_191]  # The 2023 file has one more number, the constant that it masks with.


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("greedy", [False, True])
def test_acting_agrees_with_evaluating_and_no_row_depends_on_another(agent, greedy):
    game, obs, mask = positions()
    network = fresh_network(game, agent)
    actions, logprobs = network.act(obs, mask, greedy)
    together = torch.stack(network.evaluate(obs, mask, actions))
    torch.testing.assert_close(together[0], logprobs, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(together[2], network.value(obs))
    alone = [torch.stack(network.evaluate(obs[[row]], mask[[row]], actions[[row]])) for row in range(len(obs))]
    torch.testing.assert_close(together, torch.cat(alone, 1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("agent", AGENTS[2:])
def test_orders_are_drawn_with_the_probability_that_is_reported(agent):
    game = microrts()
    ready = begin(game, (CALLER, "passiveAI")).recv()
    ready.mask[0, 3:] = 0  # Leaves the worker alone.
    obs, mask = (torch.tensor(column).repeat_interleave(4000, 0) for column in (ready.obs, ready.mask))
    network = fresh_network(game, agent)
    torch.nn.init.normal_(network.actor[-1].bias, std=1 if agent == "gridnet-compact" else 0.2)
    actions, logprobs = network.act(obs, mask, greedy=False)
    _, first, counts = np.unique(actions.flatten(1).numpy(), axis=0, return_index=True, return_counts=True)
    assert len(counts) >= 8
    assert counts / 4000 == pytest.approx(logprobs[first].exp().numpy(), abs=0.025)


@pytest.mark.parametrize("agent", AGENTS)
def test_rows_in_which_no_unit_can_act_have_finite_gradients(agent):
    game, obs, mask = positions()
    network, mask = fresh_network(game, agent), torch.zeros_like(mask)
    logprobs, entropies, values = network.evaluate(obs, mask, network.act(obs, mask, greedy=False)[0])
    (logprobs + entropies + values).sum().backward()
    assert not logprobs.any() and not entropies.any()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize("fog", [False, True])
def test_facts_stay_within_their_tables(fog):
    _, obs, mask = positions(fog)
    for (found, starts), size in (
        (facts.unit_facts(obs.numpy(), *find_acting(mask.numpy())), facts.UNIT_FACTS),
        (facts.board_facts(obs.numpy()), facts.BOARD_FACTS),
    ):
        assert 0 <= found.min() <= found.max() < size
        assert (np.diff([*starts, len(found)]) > 3).all()


def test_each_kind_of_fact_stays_in_its_own_block():
    """Of some kinds a unit or a board has exactly one, so a neighbour that spills over shows as a second."""
    _, obs, mask = positions()
    found, starts = facts.unit_facts(obs.numpy(), *find_acting(mask.numpy()))
    rows, _, legal = find_acting(mask.numpy())
    edges = [getattr(facts, name) for name in ("LEGAL", "MY_STOCK", "MY_HEALTH", "MY_PLACE", "OTHER", "BUSY")]
    for bag, row, flags in zip(np.split(found, starts[1:]), rows, legal.T, strict=True):
        others = len(layout.units_of(obs[row].numpy())) - 1
        assert np.histogram(bag + 0.5, edges)[0].tolist() == [flags.sum(), 1, 1, 1, others]
        headings, distances, ranks = np.histogram(bag + 0.5, [facts.HEADING, facts.DISTANCE, facts.RANK, facts.WALL])[0]
        assert (headings, ranks) == (distances, 1)
    found, starts = facts.board_facts(obs.numpy())
    edges = [getattr(facts, name) for name in ("STOCK", "CLOCK", "LEFT", "COUNT", "PLACE", "STATE")]
    for bag, row in zip(np.split(found, starts[1:]), obs.numpy(), strict=True):
        assert np.histogram(bag + 0.5, edges)[0].tolist() == [3, 1, 1, 14, len(layout.units_of(row))]


def test_predict_refuses_arrays_that_do_not_belong_together():
    save_agent("agent.safetensors", "gridnet")
    predict = cleanleague.load_policy("agent.safetensors").predict
    ready = begin(microrts(partial_obs=True), (CLASSIC, "passiveAI")).recv()
    obs, mask = ready.obs[0], ready.mask[0]
    for pair in ((obs, np.roll(mask, 100, 0)), (obs[:280], mask), (obs, mask & np.eye(10, dtype=np.uint8)[0] * 63)):
        with pytest.raises(UserError, match="one row of our own batch"):
            predict(*pair)
    with pytest.raises(UserError, match="units inside walls"):
        predict(to_planes(ready.obs, False, True)[0], to_cells(obs, layout.flags_of(mask)))


@pytest.mark.parametrize("hidden", ["stock", "clock", "wall", "direction", "time left"])
def test_the_default_agent_sees_what_the_stock_planes_hide(hidden):
    game = microrts()
    ready = begin(game, (CALLER, "passiveAI")).recv()
    obs = ready.obs.repeat(2, 0)
    for row in obs:
        layout.units_of(row)[3, layout.ACTION :] = (layout.PRODUCE, 23, layout.WORKER, 3)
    base = layout.units_of(obs[1])[3]
    array, index, value = {
        "stock": (obs[1], layout.STOCK, 9),
        "clock": (obs[1], layout.CLOCK, 30),
        "wall": (layout.cells_of(obs[1]), (0, 3), layout.WALL),
        "direction": (base, layout.TARGET, 25),
        "time left": (base, layout.TICKS_LEFT, 9),
    }[hidden]
    array[index] = value
    assert np.array_equal(*to_planes(obs, False, False))
    network = fresh_network(game, "gridnet-compact")
    first, second = (network.logits(torch.from_numpy(obs[[row]]), Acting(*find_acting(ready.mask))) for row in range(2))
    assert (first - second).abs().max() > 1e-4


@pytest.mark.parametrize("fog", [False, True])
def test_load_policy_plays_on_the_stock_arrays(fog):
    network = save_agent("agent.safetensors", "gridnet", greedy=True, partial_obs=fog)
    policy = cleanleague.load_policy("agent.safetensors")
    game = microrts("basesWorkers8x8Obstacle", partial_obs=fog, max_ticks=200)
    for ready in [r for r in play_out(begin(game, (CLASSIC, "passiveAI")), np.random.default_rng(0))[1] if len(r.obs)][
        ::9
    ]:
        expected = network.act(torch.tensor(ready.obs), torch.tensor(ready.mask), greedy=True)[0][0].numpy()
        flags = to_cells(ready.obs[0], layout.flags_of(ready.mask[0]))
        action = policy.predict(to_planes(ready.obs, True, fog)[0], flags)
        assert np.array_equal(action, to_cells(ready.obs[0], expected).ravel())
        assert np.array_equal(policy.predict(ready.obs[0], ready.mask[0]), expected)


def test_load_policy_refuses_to_blindfold_the_default_agent():
    save_agent("agent.safetensors")
    ready = begin(microrts(), (CLASSIC, "passiveAI")).recv()
    flags = to_cells(ready.obs[0], layout.flags_of(ready.mask[0]))
    with pytest.raises(UserError, match="original environment hides"):
        cleanleague.load_policy("agent.safetensors").predict(to_planes(ready.obs, False, False)[0], flags)


@pytest.mark.parametrize("agent", AGENTS[:2])
def test_a_state_dict_loads_by_path_as_a_classic_sampling_player(agent):
    network = fresh_network(microrts(), agent)
    torch.save(network.state_dict() | {"mask_value": torch.tensor(-1e8)}, "agent.pt")
    checkpoint = load_checkpoint(Path("agent.pt"))
    assert (checkpoint.game, checkpoint.agent, checkpoint.classic, checkpoint.greedy) == (
        "microrts",
        agent,
        True,
        False,
    )
    torch.testing.assert_close(checkpoint.build(microrts()).state_dict(), network.state_dict(), rtol=0, atol=0)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"encoder.1.weight": MakesAFolder()}, "holds something else"),
        ([1, 2], "holds something else"),
        ({"linear.weight": torch.zeros(2, 2)}, "holds something else"),
        ({"encoder.1.weight": torch.zeros(32, 5, 3, 3)}, "takes 5 planes"),
        ({"encoder.1.weight": torch.zeros(1).expand(10**6, 10**6)}, "too large"),
        ({"encoder.1.weight": torch.zeros(32, 27, 3, 3)}, "cannot be built"),
    ],
)
def test_other_pt_files_are_refused_and_run_nothing(content, message):
    torch.save(content, "agent.pt")
    with pytest.raises(UserError, match=message):
        check_playable(load_checkpoint(Path("agent.pt")), Path("agent.pt"), microrts())
    assert not Path("made").exists()


@pytest.mark.parametrize("name", ["gridnet_2021.pt", "gridnet_2023.pt"])
def test_the_published_agents_beat_coac_over_both_seats(name, published_agents):
    game, checkpoint = microrts(), load_checkpoint(published_agents / name)
    records = play_matches(game, {"agent": checkpoint}, both_seats(game, "agent", "coacAI", 25, seed=0))
    wins = [sum(record.outcome == won for record in own) for won, own in ((1, records[:25]), (-1, records[25:]))]
    assert sum(wins) > 25
    assert min(wins) >= 3, "Unless seat 1's view is turned, they win nothing there."
