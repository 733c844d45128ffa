"""The driver's own rules, on maps small enough to work by hand, and the real bots."""

import io
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import ROOT
from microrts_helpers import (
    CALLER,
    CLASSIC,
    DOWN,
    LEFT,
    RIGHT,
    UP,
    begin,
    legal,
    microrts,
    order,
    play_out,
    random_actions,
    slot_at,
    to_planes,
    write_map,
)

from cleanleague.games.interface import Seat
from cleanleague.games.microrts import layout
from cleanleague.games.microrts.batch import GAMES_BETWEEN_COLLECTIONS
from cleanleague.games.microrts.bots import BOTS, TRAINING_MIX
from cleanleague.games.microrts.jvm import DRIVER_JAR, java_class
from cleanleague.games.microrts.layout import ATTACK, BARRACKS, HARVEST, MOVE, PRODUCE, WORKER
from tools import build_driver

EAST = 3 * 7 + 4  # The target one cell to the right.


def test_the_shipped_jar_was_built_from_the_shipped_source():
    with zipfile.ZipFile(DRIVER_JAR) as jar:
        assert jar.read("source.sha256").decode() == build_driver.source_hash(), "Run: make driver"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_building_again_gives_the_same_jar():
    with zipfile.ZipFile(DRIVER_JAR) as jar:
        compiler = jar.read("compiler.txt").decode()
    if compiler.split(".")[0] != build_driver.compiler_version().split(".")[0]:
        pytest.skip(f"the shipped classes come from {compiler}, and another major version writes other bytes")
    with zipfile.ZipFile(DRIVER_JAR) as shipped, zipfile.ZipFile(io.BytesIO(build_driver.build())) as built:
        assert shipped.namelist() == built.namelist()
        assert [name for name in built.namelist() if shipped.read(name) != built.read(name)] in ([], ["compiler.txt"])


@pytest.mark.parametrize("bot", BOTS)
@pytest.mark.parametrize("seat", [0, 1])
def test_every_bot_gives_orders_from_either_seat(bot, seat):
    ticks = 45 if bot.startswith("random") else 3  # Dice may well say wait at first.
    batch = begin(microrts(max_ticks=ticks), ("passiveAI", bot) if seat else (bot, "passiveAI"), seed=1)
    result, _ = play_out(batch)
    units = layout.units_of(batch.look(0, seat))
    busy = units[units[:, layout.OWNER] == layout.MINE, layout.ACTION].any()
    assert (result.ticks, result.outcome) == (ticks, 0)
    assert busy == (bot != "passiveAI")
    assert batch._driver.failure(0, seat) is None


def test_under_fog_the_default_bots_find_and_beat_a_hidden_enemy():
    game = microrts(partial_obs=True)
    rushes = {*game.training_bots, *game.tournament_bots} - {"passiveAI", "randomAI", "randomBiasedAI"}
    assert (len(rushes), game.training_anchors) == (4, None)
    assert [play_out(begin(game, (bot, "passiveAI")))[0].outcome for bot in rushes] == [1] * 4


@pytest.mark.slow
def test_a_bot_that_never_answers_ends_the_process_with_its_name():
    code = (
        f"import sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'tests')]}\n"
        "from microrts_helpers import *\n"
        "from cleanleague.games.microrts.jvm import java_class\n"
        "java_class('java.lang.System').setProperty('cleanleague.botSeconds', '2')\n"
        "play_out(begin(microrts(partial_obs=True), ('mayari', 'randomBiasedAI')))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "mayariBot.mayari has not answered for 2 s" in result.stderr


def test_there_are_18_bots_and_the_published_mix():
    assert len(BOTS) == 18
    assert sorted(TRAINING_MIX) == sorted(18 * ["coacAI"] + 2 * ["randomBiasedAI", "lightRushAI", "workerRushAI"])


@pytest.mark.parametrize("seat", [0, 1])
def test_a_strong_bot_wins_from_either_seat(seat):
    result, _ = play_out(begin(microrts(), ("passiveAI", "coacAI") if seat else ("coacAI", "passiveAI")))
    assert result.outcome == 1 - 2 * seat


@pytest.mark.parametrize("bot", ["randomAI", "randomBiasedAI", "mayari"])
def test_a_seed_fixes_a_random_bot_whatever_else_is_in_the_batch(bot):
    def final_views(seeds):
        batch, ended = microrts(max_ticks=700).make_batch(len(seeds)), 0
        for game, seed in enumerate(seeds):
            batch.start(game, (Seat(bot), Seat("randomAI")), seed)
        while ended < len(seeds):
            ended += len(batch.recv().finished)
        return [batch.look(game, 0).tobytes() for game in range(len(seeds))]

    first, second = final_views([1, 2])
    assert first != second
    assert final_views([2]) == [second]


@pytest.mark.parametrize("fog", [False, True])
@pytest.mark.parametrize("rows", [None, ("$W....w$", "B..##..b", "........"), ("$W.B", "....", "#..#", "....", "$w.b")])
def test_mirrored_play_gives_mirrored_views(rows, fog):
    game = microrts(*[write_map("mine.xml", *rows)] if rows else [], partial_obs=fog, max_ticks=600)
    batch, rng, decisions = begin(game, (CALLER, CALLER)), np.random.default_rng(0), 0
    while not (ready := batch.recv()).finished:
        if len(ready.seat):
            assert ready.seat.tolist() == [0, 1]
            for column in (ready.obs, ready.mask, ready.reward, ready.ticks):
                assert np.array_equal(column[0], column[1])
            decisions += 1
        batch.send(random_actions(ready.mask[:1], rng).repeat(2, 0))
    assert decisions > 10
    assert ready.finished[0].outcome == 0


def test_what_the_stock_planes_hide_is_in_the_observation():
    batch = begin(microrts(write_map("m.xml", "B.#.", "...b", stocks=(3, 7))), (CALLER, "passiveAI"))
    batch.send(order(batch.recv(), (0, 0, 0, PRODUCE, DOWN, WORKER)))
    obs = batch.look(0, 0)
    assert obs[:5].tolist() == [4, 2, 3, 3, 7]
    assert layout.cells_of(obs).tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    batch = microrts("m.xml").make_batch(1, watched=True)
    batch.start(0, (CALLER, Seat("passiveAI")), 0)
    batch.send(order(batch.recv(), (0, 0, 0, PRODUCE, DOWN, WORKER)))
    for _ in range(40):
        batch.recv()
    obs = batch.look(0, 0)
    assert obs[[layout.STOCK, layout.UNSPENT_STOCK, layout.CLOCK]].tolist() == [3, 2, 1]
    assert layout.units_of(obs)[0].tolist() == [0, 0, layout.MINE, layout.BASE, 10, 0, PRODUCE, 4 * 7 + 3, WORKER, 10]


def test_fog_hides_far_units_and_the_enemy_stock():
    ready = begin(microrts(write_map("m.xml", "W..$$..w"), partial_obs=True), (CALLER, "passiveAI")).recv()
    assert layout.units_of(ready.obs[0])[:, layout.X].tolist() == [0, 3]
    assert ready.obs[0, layout.ENEMY_STOCK] == 0
    assert to_planes(ready.obs, False, True)[0, 0, :, -1].tolist() == [1, 1, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("opponent", [CALLER, "lightRushAI"])
def test_a_race_for_a_cell_cancels_both_moves_whoever_plays(opponent):
    batch = begin(microrts(write_map("m.xml", "L.l", stocks=(0, 0))), (CALLER, opponent))
    ready = batch.recv()
    batch.send(order(ready, *((row, 0, 0, MOVE, RIGHT) for row in range(len(ready.seat)))))
    ready = batch.recv()
    assert ready.ticks[0] == 8
    assert layout.units_of(ready.obs[0])[:, [layout.X, layout.ACTION]].tolist() == [[0, 0], [2, 0]]


@pytest.mark.parametrize(("seat", "moves", "products"), [(CALLER, [DOWN], []), (CLASSIC, [DOWN, LEFT], [BARRACKS])])
def test_only_the_classic_mask_offers_reserved_cells_and_stock(seat, moves, products):
    batch = begin(microrts(write_map("m.xml", "B.W#b", "...##")), (seat, "passiveAI"))
    batch.send(order(batch.recv(), (0, 0, 0, PRODUCE, RIGHT, WORKER)))
    ready = batch.recv()
    assert (legal(ready, 0, 2, 0, MOVE), legal(ready, 0, 2, 0, 5)) == (moves, products)


def test_of_two_own_units_that_want_one_cell_the_second_chooses_again_at_once():
    batch = begin(microrts(write_map("m.xml", "L.L#b", "...##")), (CALLER, "passiveAI"))
    batch.send(order(batch.recv(), (0, 0, 0, MOVE, RIGHT), (0, 2, 0, MOVE, LEFT)))
    ready = batch.recv()
    assert (ready.ticks[0], legal(ready, 0, 0, 0, 0), legal(ready, 0, 2, 0, MOVE)) == (1, [], [DOWN])


def test_an_illegal_order_is_an_error_not_a_frozen_unit():
    batch = begin(microrts(write_map("m.xml", "L.b")), (CALLER, "passiveAI"))
    with pytest.raises(ValueError, match="outside its mask"):
        batch.send(order(batch.recv(), (0, 0, 0, MOVE, UP)))


@pytest.mark.parametrize(("seat", "ticks"), [(CALLER, [0, 10, 10]), (CLASSIC, [0, 1, 1])])
def test_a_waiting_unit_sleeps_except_in_classic_mode(seat, ticks):
    batch, seen = begin(microrts(write_map("m.xml", "L..b")), (seat, "passiveAI")), []
    for _ in ticks:
        ready = batch.recv()
        seen += ready.ticks.tolist()
        batch.send(order(ready))
    assert seen == ticks


def test_a_sleeper_wakes_when_it_can_attack():
    batch = begin(microrts(write_map("m.xml", ".L.l.")), (CALLER, CALLER))
    batch.send(order(batch.recv(), (1, 1, 0, MOVE, RIGHT)))
    ready = batch.recv()
    assert (ready.seat.tolist(), ready.ticks.tolist()) == ([0, 1], [8, 8])
    assert legal(ready, 0, 1, 0, 6) == [EAST]


def test_mutual_destruction_is_a_draw_that_pays_no_penalty():
    batch = begin(microrts(write_map("m.xml", "Ww")), (CALLER, CALLER))
    batch.send(order(batch.recv(), (0, 0, 0, ATTACK, EAST), (1, 0, 0, ATTACK, EAST)))
    (result,) = batch.recv().finished
    assert (result.outcome, result.ticks, result.last_steps) == (0, 5, ((1.0, 5, None), (1.0, 5, None)))


def test_the_result_comes_from_the_rules_and_the_reward_from_the_weights():
    game = microrts(write_map("m.xml", "Ww"), reward_weight=(2, 0, 0, 0, -7, 0))
    batch = begin(game, (CALLER, CALLER))
    batch.send(order(batch.recv(), (1, 0, 0, ATTACK, EAST)))
    (result,) = batch.recv().finished
    assert (result.outcome, [step.reward for step in result.last_steps]) == (-1, [-2, 2 - 7])


def test_the_clock_cuts_off_with_the_last_observation_and_a_restart_resets_it():
    batch = microrts(write_map("m.xml", "W$#b"), max_ticks=7).make_batch(1)
    for _ in range(2):
        batch.start(0, (CALLER, Seat("passiveAI")), 0)
        batch.send(order(batch.recv(), (0, 0, 0, HARVEST, RIGHT)))
        (result,) = batch.recv().finished
        reward, ticks, obs = result.last_steps[0]
        assert (result.outcome, result.ticks, reward, ticks) == (0, 7, 1.0, 7)
        assert layout.units_of(obs)[slot_at(obs, 0, 0), [layout.ACTION, layout.TICKS_LEFT]].tolist() == [HARVEST, 13]


def test_three_batches_open_and_close_in_one_process():
    lengths = set()
    for _ in range(3):
        batch = begin(microrts("basesWorkers8x8A"), (CALLER, "workerRushAI"))
        lengths.add(play_out(batch, np.random.default_rng(0))[0][:4])
        batch.close()
    assert len(lengths) == 1


def test_the_seed_picks_the_map_and_rows_state_their_own_size():
    game = microrts("NoWhereToRun9x8", "(4)BloodBath.scmA", max_ticks=30)
    for seed, shape in ((4, (8, 9)), (7, (64, 64))):
        _, seen = play_out(begin(game, (CALLER, "workerRushAI"), seed), np.random.default_rng(0))
        assert layout.cells_of(seen[0].obs[0]).shape == shape


def test_a_frame_shows_both_sides_and_the_walls():
    frame = begin(microrts(write_map("m.xml", "K.#k")), (CALLER, CALLER)).render(0)
    blue, ground, wall, red = frame[32 + 20, 20::128].astype(int)
    assert blue[2] > blue[0] + 100 and red[0] > red[2] + 100
    assert ground.min() > 200 > 100 > wall.max()


@pytest.mark.slow
def test_a_null_in_java_is_still_an_exception_after_pygame_has_started():
    code = (
        "import pygame\n"
        "from cleanleague.games.microrts.jvm import java_class\n"
        "java_class('java.lang.String')\n"
        "pygame.display.init(), pygame.init()\n"
        "java_class('java.lang.String')('a').concat(None)\n"
    )
    environment = os.environ | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert (done.returncode, "NullPointerException" in done.stderr) == (1, True)


def test_java_drops_old_garbage_long_before_its_heap_is_full():
    batch = microrts().make_batch(1)
    kept = java_class("java.util.ArrayList")([java_class("java.lang.Object")()])
    watcher = java_class("java.lang.ref.WeakReference")(kept.get(0))
    java_class("java.lang.System").gc()  # From now on it is old, and the frequent quick collections pass it by.
    kept.clear()
    for seed in range(GAMES_BETWEEN_COLLECTIONS):
        batch.start(0, (CALLER, CALLER), seed)
    assert watcher.get() is None
