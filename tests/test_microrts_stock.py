"""Classic mode against gym-microrts's own client, tick for tick."""

import jpype
import numpy as np
import pytest
from microrts_helpers import CLASSIC, begin, microrts, random_actions, to_cells, to_planes

from cleanleague.games.microrts import layout
from cleanleague.games.microrts.bots import CLASS_NAMES
from cleanleague.games.microrts.engine import engine_folder
from cleanleague.games.microrts.jvm import java_class

REWARDS = ("WinLoss", "ResourceGather", "ProduceWorker", "ProduceBuilding", "Attack", "ProduceCombatUnit")
WEIGHTS = (1.0, 2.0**3, 2.0**6, 2.0**9, 2.0**12, 2.0**15)  # So far apart that one reward cannot pass for another.
FLAG_TURN = np.r_[0:6, (np.arange(6, 22).reshape(4, 4)[:, [2, 3, 0, 1]]).ravel(), 22:29, 77:28:-1]


class Stock:
    """The plain client. For seat 1 everything is given a half turn here, independently of the driver."""

    def __init__(self, map_path, bot, seat, fog):
        types = java_class("rts.units.UnitTypeTable")()
        rewards = [java_class(f"ai.rewardfunction.{name}RewardFunction")() for name in REWARDS]
        opponent = java_class(CLASS_NAMES[bot])(*[types] * (bot != "passiveAI"))
        self.client = java_class("tests.JNIGridnetClient")(
            rewards, str(engine_folder()), map_path, opponent, types, fog
        )
        java_class("rts.units.Unit").next_ID = 0
        self.client.reset(seat)
        self.seat, self.fog, self.turn = seat, fog, slice(None, None, 1 - 2 * seat)

    def planes(self):
        state = self.client.gs
        if self.fog:  # The client's own view is a tick old.
            state = java_class("rts.PartiallyObservableGameState")(state, self.seat)
        values = np.array(state.getMatrixObservation(self.seat))[:, self.turn, self.turn]
        values[2][values[3] == 1] = 0  # It shows resource piles to seat 1 as its own.
        sizes = (5, 5, 3, 8, 6, 2)
        return np.concatenate([np.eye(n)[value.clip(0, n - 1)] for value, n in zip(values, sizes, strict=False)], 2)

    def mask(self):
        mask = np.array(self.client.getMasks(self.seat))[self.turn, self.turn, 1:].reshape(-1, layout.NUM_FLAGS)
        return mask[:, FLAG_TURN] if self.seat else mask

    def step(self, actions, mask):
        rows = np.c_[np.arange(len(actions))[self.turn], actions][mask.any(1)]
        if self.seat:
            rows[:, 2:6], rows[:, 7] = (rows[:, 2:6] + 2) % 4, 48 - rows[:, 7]
        answer = self.client.gameStep(jpype.JInt[:, :](rows.tolist()), self.seat)
        return np.array(answer.reward), bool(answer.done[0])


# Only bots that always repeat a game will do, and coacAI does not.
@pytest.mark.parametrize(
    ("map_path", "bot", "seat", "fog", "rewards_met"),
    [
        ("maps/16x16/basesWorkers16x16A.xml", "POHeavyRush", 0, False, {0, 1, 2, 3}),
        ("maps/16x16/basesWorkers16x16A.xml", "PORangedRush", 1, False, {0, 1, 2}),
        ("maps/16x16/basesWorkers16x16A.xml", "lightRushAI", 1, False, {0, 1, 2}),
        ("maps/16x16/basesWorkers16x16A.xml", "POWorkerRush", 0, True, {0, 1, 2}),
        ("maps/8x8/basesWorkers8x8Obstacle.xml", "workerRushAI", 0, False, {0, 2}),
        ("maps/16x16/TwoBasesBarracks16x16.xml", "passiveAI", 0, False, {2, 5}),
        ("maps/12x12/melee12x12Mixed12.xml", "POLightRush", 0, True, {4}),
    ],
)
def test_classic_mode_equals_the_stock_client(map_path, bot, seat, fog, rewards_met):
    game = microrts(map_path, partial_obs=fog, reward_weight=WEIGHTS, max_ticks=1500)
    batch, stock = begin(game, (bot, CLASSIC) if seat else (CLASSIC, bot)), Stock(map_path, bot, seat, fog)
    rng, met, decisions = np.random.default_rng(1), set(), 0
    actions = np.zeros((len(stock.mask()), 7), np.int64)
    while True:
        ready = batch.recv()
        if not (len(ready.game) or ready.finished):
            continue
        reward, ticks = ready.finished[0].last_steps[seat][:2] if ready.finished else (ready.reward[0], ready.ticks[0])
        paid, done = np.zeros(6), False
        for tick in range(ticks):
            mask = stock.mask()
            assert not done
            assert tick == 0 or not mask[:, 1:].any(), "A tick with a choice was skipped."
            earned, done = stock.step(actions * (tick == 0), mask)
            paid += earned
        assert reward == paid @ WEIGHTS
        met |= set(np.flatnonzero(paid))
        if ready.finished:
            break
        assert np.array_equal(to_planes(ready.obs, False, fog)[0], stock.planes())
        assert np.array_equal(to_cells(ready.obs[0], layout.flags_of(ready.mask[0])), stock.mask())
        chosen = random_actions(ready.mask, rng)
        actions = to_cells(ready.obs[0], chosen[0])
        batch.send(chosen)
        decisions += 1
    assert done == (ready.finished[0].ticks < 1500)
    assert ready.finished[0].ticks == stock.client.gs.getTime()
    assert decisions > 20
    assert met >= rewards_met
