"""The network for any map: its paths, its knowledge of the rules, and the packed rows that it reads."""

import numpy as np
import pytest
import torch
from microrts_helpers import CALLER, RIGHT, begin, fresh_network, legal, microrts, order, play_out, write_map
from scipy.sparse import lil_array
from scipy.sparse.csgraph import dijkstra
from test_microrts_networks import positions

from cleanleague.games.interface import Seat
from cleanleague.games.microrts import layout
from cleanleague.games.microrts.jvm import java_class
from cleanleague.games.microrts.layout import ATTACK, HARVEST, MOVE, PRODUCE
from cleanleague.networks.microrts import options, paths, scene
from cleanleague.networks.microrts.orders import find_acting
from cleanleague.networks.microrts.unit_features import GAINS
from cleanleague.networks.packed import PackedRows, on_host, pack_rows
from cleanleague.networks.transfer import take_rows

MAZE = ("W#...#b", ".#.#.#.", ".#.#.#.", "...#...")


def first_view(*rows):
    return begin(microrts(write_map("m.xml", *rows)), (CALLER, "passiveAI")).recv()


def test_the_rules_that_it_knows_are_the_engines():
    table = java_class("rts.units.UnitTypeTable")()
    for kind, name in enumerate(layout.UNIT_TYPES[1:], start=1):
        unit = table.getUnitType(name)
        assert (scene.COST[kind], scene.FULL_HEALTH[kind], scene.BUILD_TICKS[kind]) == (
            unit.cost,
            unit.hp,
            unit.produceTime,
        )
        if unit.canMove:
            ours = (scene.DAMAGE[kind], scene.RANGE_SQUARED[kind], scene.MOVE_TICKS[kind], scene.ATTACK_TICKS)
            assert ours == (unit.maxDamage, unit.attackRange**2, unit.moveTime, unit.attackTime)


@pytest.mark.parametrize(
    ("rows", "steps"),
    [(("W..b",), 3), (MAZE, 18), (("W.$.b",), paths.SEALED + 7), (("W.$.b", "....."), 6), (("W.#.b",), paths.NO_PATH)],
)
def test_a_distance_goes_round_walls_and_piles(rows, steps):
    units, _, _ = scene.read_scene(first_view(*rows).obs[0])
    assert units[0, scene.STEPS + paths.ENEMY_BASE] == steps


def test_the_sweeps_find_what_dijkstra_finds():
    for obs in [first_view(*MAZE).obs[0], *positions()[1].numpy()[:9]]:
        _, ground, fields = scene.read_scene(obs)
        stride, graph = paths.stride_of(obs), lil_array((len(ground), len(ground)))
        for cell in np.flatnonzero(ground != paths.WALLED):
            graph[[cell - 1, cell + 1, cell - stride, cell + stride], cell] = ground[cell]
        for field in fields.T[: paths.NUM_FIELDS]:
            if (goals := np.flatnonzero(field[1:] == 0) + 1).size:
                expected = dijkstra(graph.tocsr(), indices=goals, min_only=True)
                np.testing.assert_array_equal(field[1:], np.minimum(expected, paths.NO_PATH)[1:])


def test_the_step_that_gains_is_the_one_on_the_path_and_not_on_the_line():
    ready = first_view(".W.#b", ".###.", ".....")
    _, _, places, _, table = options.list_options(ready.obs, *find_acting(ready.mask))
    moves = table[:, table[options.TYPE] == MOVE]
    gains = places[moves[options.SCORE] // 2, GAINS + paths.ENEMY_BASE]
    assert dict(zip(moves[options.VALUE].tolist(), gains.tolist(), strict=True)) == {RIGHT: -1, 3: 1}


@pytest.mark.parametrize("fog", [False, True])
def test_the_options_are_the_masks_orders_and_every_feature_is_small(fog):
    game = microrts(write_map("m.xml", "$W..r.k", ".B.R.b.", "K.L.lw$"), partial_obs=fog, max_ticks=300)
    _, seen = play_out(begin(game, (CALLER, CALLER)))
    acting = find_acting(np.concatenate([ready.mask for ready in seen]))
    *features, _, table = options.list_options(np.concatenate([ready.obs for ready in seen]), *acting)
    assert all(np.abs(each).max() < 6 for each in features)
    kinds, move, harvest, give, build, product, target = np.split(
        acting[2].astype(int), np.cumsum(layout.PART_SIZES[:-1])
    )
    counts = [1, move.sum(0), harvest.sum(0), give.sum(0), build.sum(0) * product.sum(0), target.sum(0)]
    for kind, count in enumerate(counts):
        found = np.bincount(table[options.UNIT, table[options.TYPE] == kind], minlength=kinds.shape[1])
        np.testing.assert_array_equal(found, kinds[kind] * count)
    assert {MOVE, HARVEST, PRODUCE, ATTACK} <= set(table[options.TYPE])


def test_a_turned_map_gives_the_same_entropy_and_value():
    rows = ("$W..#.l", ".B.L...", "R..K.wb")
    network, outputs = fresh_network(microrts(), "gridnet-general"), []
    torch.nn.init.normal_(network.actor[-1].weight, std=0.2)
    for turned in (
        rows,
        rows[::-1],
        ["".join(column) for column in zip(*rows, strict=True)],
        ("$W..#.l", ".BL....", "R..K.wb"),
    ):
        ready = first_view(*turned)
        obs, mask = torch.tensor(ready.obs), torch.tensor(ready.mask)
        outputs.append(torch.cat(network.evaluate(obs, mask, network.act(obs, mask, False)[0])[1:]).tolist())
    assert [each == pytest.approx(outputs[0], abs=1e-4) for each in outputs[1:]] == [True, True, False]


@pytest.mark.parametrize("fog", [False, True])
def test_under_fog_it_knows_nothing_of_what_it_cannot_see(fog):
    network, outputs = fresh_network(microrts(partial_obs=fog), "gridnet-general"), []
    torch.nn.init.normal_(network.actor[-1].weight, std=0.2)
    for row in ("$W.B...........b", "$W.B........lr.b"):
        ready = begin(microrts(write_map("m.xml", row), partial_obs=fog), (CALLER, "passiveAI")).recv()
        obs, mask = torch.tensor(ready.obs), torch.tensor(ready.mask)
        outputs.append(torch.cat(network.evaluate(obs, mask, network.act(obs, mask, True)[0])).tolist())
    assert (outputs[0] == outputs[1]) == fog


def test_a_barracks_never_gives_up_on_a_kind_of_fighter():
    ready, network = first_view("K.#b"), fresh_network(microrts(), "gridnet-general")
    with torch.no_grad():
        network.actor[-1].bias[options.AS_ATTACK + layout.RANGED] = 1000
    actions = torch.tensor(order(ready, (0, 0, 0, PRODUCE, RIGHT, layout.LIGHT)))
    assert network.evaluate(torch.tensor(ready.obs), torch.tensor(ready.mask), actions)[0].exp() > 0.005


def test_an_order_outside_the_mask_has_no_probability():
    ready, network = first_view("L.b"), fresh_network(microrts(), "gridnet-general")
    with pytest.raises(ValueError, match="outside its mask"):
        network.evaluate(*map(torch.tensor, (ready.obs, ready.mask, order(ready, (0, 0, 0, MOVE, 0)))))


@pytest.mark.parametrize(("alert", "gap", "ticks"), [(True, 4, 1), (True, 5, 10), (False, 4, 10)])
def test_an_alert_sleeper_wakes_when_an_enemy_nearby_gets_an_order(alert, gap, ticks):
    batch = begin(microrts(write_map("m.xml", f"L{'.' * (gap - 1)}w")), (Seat(alert=alert), CALLER))
    batch.send(order(batch.recv(), (1, 0, 0, MOVE, RIGHT)))
    ready = batch.recv()
    assert (ready.seat[0], ready.ticks[0], legal(ready, 0, 0, 0, MOVE)) == (0, ticks, [RIGHT])


def test_material_pays_one_side_what_it_costs_the_other():
    game = microrts(write_map("m.xml", "BLwb", stocks=(0, 0)), reward_weight=(0, 0, 0, 0, 0, 0, 2), max_ticks=6)
    batch = begin(game, (CALLER, CALLER))
    batch.send(order(batch.recv(), (0, 1, 0, ATTACK, 3 * 7 + 4)))
    ready = batch.recv()
    assert (ready.seat.tolist(), ready.reward.tolist()) == ([0], [2])  # A worker costs one resource.
    batch.send(order(ready))
    assert [step.reward for step in batch.recv().finished[0].last_steps] == [0, -2]


@pytest.mark.parametrize("agent", ["gridnet-general", "gridnet-compact", "gridnet"])
def test_packed_rows_give_what_padded_rows_give(agent):
    game, obs, mask = positions()
    network = fresh_network(game, agent)
    padded = (obs, mask, network.act(obs, mask, False)[0])
    packed = [PackedRows(pack_rows(each.numpy()), each.shape[1:]) for each in padded]
    rows = np.array([7, 0, 30, 7])
    torch.testing.assert_close(network.evaluate(*take_rows(packed, rows)), network.evaluate(*take_rows(padded, rows)))
    assert all(each.unpacked is None for each in packed)
    assert all(torch.equal(torch.cat(ours.split(5)), theirs) for ours, theirs in zip(packed, padded, strict=True))


def test_a_small_maps_rows_stay_small_beside_a_huge_map():
    ready = begin(microrts("basesWorkers8x8A", "(4)BloodBath.scmB"), (CALLER, "passiveAI")).recv()
    packed = PackedRows(pack_rows(ready.obs), ready.obs.shape[1:])
    assert on_host(packed).shape[1] < 200 < 5000 < ready.obs.shape[1]
    np.testing.assert_array_equal(layout.units_of(on_host(packed)[0]), layout.units_of(ready.obs[0]))
