"""Real battles on a real server. Every connection here is to a loopback listener that the test has started."""

import asyncio
import contextlib
import json
import logging
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, evaluate, read_csv, save_player, train

import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.interface import Match, Seat
from cleanleague.games.traits import GameOptions
from cleanleague.play.guarded import GuardedBatch
from cleanleague.rating.matches import play_matches
from cleanleague.util.errors import UserError

pytest.importorskip("poke_env", reason="needs the showdown extra")
from poke_env.battle import Battle

from cleanleague.games.showdown import batch as batch_module
from cleanleague.games.showdown import install, layout, link, server, table, view

pytestmark = pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs Node.js and npm")
CALLERS = (Seat(), Seat())


@pytest.fixture(scope="module")
def game():
    install.install()
    yield load_game("showdown")
    server.stop_own_server()


@pytest.fixture
def batch(game):
    with contextlib.closing(game.make_batch(8)) as games:
        yield games


def play(batch, seatings, on_ready=lambda ready: None):
    """Plays the first legal action until each game has a result, and returns the results and the failures."""
    results, failures = {}, []
    for index, seats in enumerate(seatings):
        batch.start(index, seats, 0)
    while not results.keys() >= set(range(len(seatings))):
        ready = batch.recv()
        on_ready(ready)
        batch.send(ready.mask.argmax(1))
        results |= {result.game: result for result in ready.finished}
        for failure in batch.take_failures():  # Illusion can make poke-env lose track of a battle.
            failures.append(failure)
            assert len(failures) < 4, failure.report
            batch.start(failure.game, seatings[failure.game % len(seatings)], 0)
    return results, failures


def first_rows(batch):
    while not len((ready := batch.recv()).game):
        assert not batch.take_failures()
    return ready


@pytest.mark.slow
def test_results_agree_with_the_rewards_and_turns_of_both_seats(game, batch):
    seatings = [CALLERS] * 3 + [(Seat(), Seat("random")), (Seat("max_power"), Seat()), (Seat("heuristic"),) * 2]
    rewards, turns, asked = np.zeros((6, 2)), np.zeros((6, 2)), set()

    def note(ready):
        assert all(game.observation_space.contains(obs) for obs in ready.obs)
        assert ready.mask.any(1).all()
        asked.update(zip(ready.game.tolist(), ready.seat.tolist(), strict=True))
        rewards[ready.game, ready.seat] += ready.reward
        turns[ready.game, ready.seat] += ready.ticks

    results, failures = play(batch, seatings, note)
    assert asked == {(index, seat) for index in range(6) for seat in (0, 1) if not seatings[index][seat].bot}
    assert not any("refused" in failure.report for failure in failures)
    for index in results.keys() - {failure.game for failure in failures}:
        result = results[index]
        assert result.outcome in (1, -1)
        assert result.outcome * result.score >= 0  # Recoil can fell the winner's last Pokémon too.
        for seat, sign in enumerate((result.outcome, -result.outcome)):
            assert turns[index, seat] + result.last_steps[seat].ticks == result.ticks >= 6
            assert 0.5 < sign * (rewards[index, seat] + result.last_steps[seat].reward) <= 2.001


def test_every_action_in_a_mask_is_accepted(batch):
    rng, taken = np.random.default_rng(0), []
    for index in range(4):
        batch.start(index, CALLERS, 0)
    while len(taken) < 160:
        ready = batch.recv()
        actions = (rng.random(ready.mask.shape) * ready.mask).argmax(1)
        batch.send(actions)
        taken += actions.tolist()
        assert not any("refused" in failure.report for failure in batch.take_failures())
    assert set(np.digitize(taken, [layout.FIRST_TERA, layout.FIRST_SWITCH])) == {0, 1, 2}
    first_rows(batch)
    with pytest.raises(ValueError, match="outside its mask"):
        batch.send(np.full(len(batch._asked), layout.NUM_ACTIONS))


def test_advice_is_the_bots_own_order(batch):
    batch.start(0, (Seat(adviser="max_power"), Seat("random")), 0)
    first_rows(batch)
    ((_, _, side),), (action,) = batch._asked, batch.advice()
    assert side.view.order(action).order.base_power == max(move.base_power for move in side.battle.available_moves)
    legal = np.flatnonzero(side.view.mask).tolist()
    assert [side.view.action(side.view.order(each)) for each in legal] == legal


def test_all_waiting_seats_come_in_one_batch_and_start_drops_a_battle(batch):
    for index in range(4):
        batch.start(index, CALLERS, 0)
    while len((ready := batch.recv()).game) < 8:  # Unanswered seats stay waiting.
        assert not batch.take_failures()
    assert ready.mask.sum(1).min() >= 9
    old_room = batch._tables[0].sides[0].battle.battle_tag
    results, _ = play(batch, [(Seat("max_power"),) * 2])
    assert batch._tables[0].sides[0].battle.battle_tag != old_room
    assert results[0].ticks >= 6  # The forfeit in turn 1 is no result.


def test_a_battle_that_cannot_be_followed_fails_alone(batch, monkeypatch):
    def break_once(battle):
        monkeypatch.setattr(table, "view_of", view.view_of)
        raise KeyError("Zoroark")

    monkeypatch.setattr(table, "view_of", break_once)
    results, failures = play(batch, [(Seat("max_power"),) * 2, (Seat(), Seat("max_power"))])
    assert [failure.game for failure in failures if "KeyError: 'Zoroark'" in failure.report] == [1]
    assert min(result.ticks for result in results.values()) >= 6


def test_a_battle_that_never_starts_fails_and_delays_no_other(batch, monkeypatch):
    batch.start(1, CALLERS, 0)
    batch._tables[1]._challenged = True  # As if the server had lost the challenge.
    play(batch, [(Seat("max_power"),) * 2])
    monkeypatch.setattr(batch_module, "STALL_SECONDS", 0)
    assert not batch.recv().finished
    assert batch.take_failures() == [(1, "The Showdown server was silent for 0 s before the battle began.")]


def scripted_battle():
    """Pikachu, with Bulbasaur and a fainted Onix behind it, faces Gyarados."""
    battle = Battle("battle-gen9randombattle-1", "me", logging.getLogger(__name__), gen=9)
    team = [
        {"ident": f"p1: {name}", "details": name, "condition": condition, "active": name == "Pikachu"}
        | {"moves": moves, "baseAbility": "static", "item": ""}
        for name, condition, moves in (
            ("Pikachu", "211/211", ["earthquake", "tackle", "thunderbolt"]),
            ("Bulbasaur", "100/200", ["tackle"]),
            ("Onix", "0 fnt", ["tackle"]),
        )
    ]
    battle.parse_request({"wait": True, "side": {"pokemon": team}})
    battle.parse_message(["", "switch", "p2a: Gyarados", "Gyarados, M", "100/100"])
    return battle, team


def orders(battle, team, **request):
    battle.parse_request(request | {"side": {"pokemon": team}})
    seen = view.view_of(battle)
    return {int(action): seen.order(action).message.removeprefix("/choose ") for action in np.flatnonzero(seen.mask)}


def test_actions_under_each_kind_of_request():
    battle, team = scripted_battle()
    moves = [{"id": name} for name in team[0]["moves"]]
    by_damage = {0: "move thunderbolt", 1: "move tackle", 2: "move earthquake"}
    assert orders(battle, team, active=[{"moves": moves, "canTerastallize": "Water"}]) == by_damage | {
        8: "switch Bulbasaur",
        **{action + 4: f"{order} terastallize" for action, order in by_damage.items()},
    }
    # Special Attack 157 against Special Defence 257 and 352 HP, with the same-type bonus, four times effective.
    damages = view.view_of(battle).obs[1 : 3 * layout.MOVE_FEATURES : layout.MOVE_FEATURES]
    assert damages[[0, 2]] == pytest.approx([(42 * 90 * 157 / 257 / 50 + 2) * 1.5 * 4 * 0.925 / 352, 0])
    assert view.lead(battle) == pytest.approx(-(1 + 1.5) / 12)

    assert orders(battle, team, active=[{"moves": moves, "trapped": True}]) == by_damage
    disabled = [moves[0], moves[1] | {"disabled": True}, moves[2] | {"disabled": True}]
    assert orders(battle, team, active=[{"moves": disabled}]) == {0: "move earthquake", 8: "switch Bulbasaur"}
    assert orders(battle, team, active=[{"moves": [{"id": "struggle"}], "trapped": True}]) == {0: "move struggle"}
    assert orders(battle, team, active=[{"moves": [{"id": "recharge"}], "trapped": True}]) == {0: "move 1"}
    assert orders(battle, team, forceSwitch=[True]) == {8: "switch Bulbasaur"}
    assert orders(battle, [team[0] | {"reviving": True}, *team[1:]], forceSwitch=[True]) == {8: "switch Onix"}


@pytest.mark.parametrize(
    ("tera", "types", "bonus"),
    [
        ("Water", ("WATER",), {"ELECTRIC": 1.5, "WATER": 1.5}),
        ("Electric", ("ELECTRIC",), {"ELECTRIC": 2.0}),
        ("Stellar", ("ELECTRIC",), {"ELECTRIC": 1.5}),
    ],
)
def test_a_terastallized_pokemon_keeps_its_first_types_bonus(tera, types, bonus):
    from poke_env.battle import Pokemon

    from cleanleague.games.showdown.damage import Fighter

    pokemon = Pokemon(9, species="pikachu")
    pokemon.terastallize(tera)
    assert (Fighter(pokemon).types, Fighter(pokemon).bonus) == (types, bonus)


def test_a_hidden_trap_asks_again_and_any_other_refusal_is_a_failure(game):
    battle, team = scripted_battle()
    with contextlib.closing(table.Side(game.server_address())) as side:
        side.follow(battle, "|error|[Unavailable choice] Can't switch: The active Pokémon is trapped")
        request = {"active": [{"moves": [{"id": "tackle"}], "trapped": True}], "side": {"pokemon": team}}
        side.follow(battle, f"|request|{json.dumps(request)}")
        assert np.flatnonzero(side.view.mask).tolist() == [0]
        with pytest.raises(table.BattleError, match="refused"):
            side.follow(battle, "|error|[Invalid choice] The battle crashed")


@pytest.mark.slow
def test_the_server_is_one_process_on_loopback_and_forgets_deserted_battles(game, batch):
    play(batch, [(Seat("max_power"),) * 2])
    node = psutil.Process(server.own_server().process.pid)
    connections = node.net_connections("inet")
    (listener,) = [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]
    assert listener.ip == "127.0.0.1"
    assert {each.laddr for each in connections} == {listener}
    assert not node.net_connections("unix")
    assert not node.children()

    room, heard = batch._tables[0].sides[0].battle.battle_tag, ""
    with contextlib.closing(link.Link(game.server_address())) as visitor:
        while not visitor.read():
            pass
        for _ in range(300):
            visitor.send(f"|/cmd roominfo {room}")
            while "|queryresponse|" not in (heard := "\n".join(visitor.read())):
                pass
            if "not found" in heard:
                break
            time.sleep(0.1)
    assert "not found" in heard


def test_the_guard_lets_no_connection_or_program_out():
    script = """
        require(process.argv[1]);
        const port = Number(process.argv[2]), url = `http://127.0.0.1:${port}/`;
        const say = what => error => console.log(what, (error?.cause ?? error)?.code);
        require("net").connect(port, "127.0.0.1").on("error", say("tcp"));
        require("http").get(url).on("error", say("http"));
        fetch(url).catch(say("fetch"));
        try { require("child_process").execSync("true"); } catch (error) { say("program")(error); }
        const dns = require("dns");
        dns.setServers([`127.0.0.1:${process.argv[3]}`]);
        dns.reverse("127.0.0.1", say("reverse"));
        dns.lookup("127.0.0.2", say("lookup"));
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        ports = [str(each.getsockname()[1]) for each in (listener, resolver)]
        command = ["node", "-e", script, Path(server.__file__).with_name("offline.js"), *ports]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        with pytest.raises(BlockingIOError):
            resolver.recv(512, socket.MSG_DONTWAIT)
    assert set(output.splitlines()) == {
        f"{way} EPERM" for way in ("tcp", "http", "fetch", "program", "reverse", "lookup")
    }


@pytest.mark.slow
def test_a_server_outlasts_ctrl_c_serves_by_name_and_ends_with_its_killed_parent(game):
    script = """if True:
        import signal, sys
        from cleanleague.games.showdown.server import own_server
        signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
        print(own_server().address, flush=True)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as parent:
        address = parent.stdout.readline().strip()
        assert address != game.server_address()
        (node,) = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        named = load_game("showdown", GameOptions(server=address.split("/")[2]))
        with contextlib.closing(named.make_batch(1)) as batch:
            batch.start(0, CALLERS, 0)
            seat = first_rows(batch).seat[0]
            assert batch._tables[0].sides[seat].battle.battle_tag == "battle-gen9randombattle-1"
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if node.status() == psutil.STATUS_ZOMBIE:  # Not every container reaps orphans.
                break
            time.sleep(0.1)
        assert node.status() == psutil.STATUS_ZOMBIE
    with pytest.raises(UserError, match="No Showdown server answers"):
        named.prepare()


def test_a_copy_for_a_worker_shares_the_server(game, monkeypatch):
    address, copy = game.server_address(), pickle.loads(pickle.dumps(game))
    monkeypatch.setattr(server, "own_server", None)
    assert copy.server_address() == address


def test_training_rating_and_a_film(game):
    flags = "--num-bot-envs 2 --num-selfplay-envs 4 --num-steps 8 --total-timesteps 150 --num-models 1"
    train(ppo_selfplay, f"--env-id showdown {flags}")
    (model,) = Path("run/models").glob("main_*")
    evaluate(trueskill_eval, f"--evals {model} --bots random --max-games 4 --num-workers 0 --output-dir rated")
    rows = read_csv(next(Path("rated").rglob("leaderboard.csv")))
    assert [int(row["games"]) for row in rows] == [4, 4]

    frames = []
    (record,) = play_matches(game, {}, [Match(("max_power", "heuristic"), 0)], frames.append)
    assert len({frame.tobytes() for frame in frames}) >= record.ticks


def test_the_manuals_poke_env_player(game):
    save_player("agent.safetensors", "showdown", action=0)
    *_, example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/games.md").read_text(encoding="utf-8"), re.S)
    scope = {}
    exec(re.sub(r'"runs/[^"]*"', '"agent.safetensors"', example), scope)
    for player in (scope["agent"], scope["opponent"]):
        asyncio.run(player.ps_client.stop_listening())
    assert scope["agent"].n_finished_battles == 2
    with pytest.raises(UserError, match="takes a poke-env Battle"):
        scope["policy"].predict(np.zeros(layout.OBSERVATION_SIZE))


@pytest.mark.slow
def test_a_killed_server_gives_no_result_and_is_replaced(game):
    with contextlib.closing(GuardedBatch(game, 2)) as batch:
        for index in range(2):
            batch.start(index, CALLERS, 0)
        first_rows(batch)
        server.own_server().process.kill()
        while not (failures := batch.take_failures()):
            assert not batch.recv().finished
        assert [failure.game for failure in failures] == [0, 1]
        assert "Connection" in failures[0].report
        batch.start(0, CALLERS, 0)
        assert set(first_rows(batch).game) == {0}


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    with pytest.raises(UserError, match="takes host:port"):
        load_game("showdown", GameOptions(server="127.0.0.1:port")).prepare()
    monkeypatch.setattr(server, "_own", None)
    monkeypatch.setenv("CLEANLEAGUE_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=install.COMMAND):
        load_game("showdown").prepare()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"Install Node\.js"):
        load_game("showdown").prepare()
    monkeypatch.setitem(sys.modules, "poke_env", None)
    with pytest.raises(UserError, match=r"\[showdown\]"):
        load_game("showdown").prepare()


def test_naming_the_game_imports_neither_poke_env_nor_torch():
    script = "import sys, cleanleague.games as g; g.load_game('showdown').settings; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"cleanleague.games.showdown", "poke_env", "torch"}.intersection(modules) == {"cleanleague.games.showdown"}
