"""play.py's tables and its server. test_play_page.py has the page in a real browser."""

import functools
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import save_player
from PIL import ImageColor

import play
from cleanleague import cli
from cleanleague.util.errors import UserError
from cleanleague.web.lineup import find_lineup
from cleanleague.web.server import make_app


def client_for(flags):
    lineup, rng = find_lineup(cli.parse_args(play.Args, None, shlex.split(flags))), np.random.default_rng(0)
    return make_app(lineup, functools.partial(play.Table, lineup, rng=rng)).test_client()


@functools.cache
def lineup_of(env_id):
    return find_lineup(play.Args(models=("random",), env_id=env_id))


def sit(client, players, seat=0, **more):
    return client.post("/tables", json={"players": players, "seat": seat, **more}).json


def act(client, screen, **body):
    return client.post(f"/tables/{screen['key']}", json={"turn": screen["turn"], **body}).json


def save_run():
    for step, column in ((0, 0), (500, 3), (1000, 6)):
        save_player(f"run/models/main_{step}.safetensors", "connect4", column, step=step)


def test_a_person_beats_a_checkpoint_and_illegal_or_stale_moves_change_nothing():
    save_run()
    client = client_for("run")
    offer = client.get("/lineup").json
    assert (offer["series"], offer["first_match"]) == ([["main_0", "main_500", "main_1000"]], [None, "main_1000"])
    screen, other_tab = sit(client, offer["first_match"]), sit(client, [None, "random"], 1)
    for _ in range(4):
        assert act(client, screen, action=7) == {"error": "That move is not legal now."}
        moved = act(client, screen, action=0)
        assert act(client, screen, action=1) == moved
        screen = act(client, moved, ticks=9)
    assert (screen["result"], screen["results"]) == ([1, 1], [1, 0, 0])
    assert owners(screen)[2:, ::6].tolist() == [[0, -1], *[[0, 1]] * 3]
    assert screen["opinions"][0]["moves"][6] == [6, "column 7", 1]
    assert client.get(f"/tables/{other_tab['key']}").json == other_tab

    screen = sit(client, offer["first_match"], 1, after=screen["key"])
    while not (screen := act(client, screen, ticks=9))["result"]:
        screen = act(client, screen, action=0)
    assert (screen["result"], screen["results"]) == ([-1, -1], [1, 0, 1])


def owners(screen):
    """Each cell's seat as it is drawn, with -1 for an empty one."""
    board = screen["board"]
    kinds = np.array(board["kinds"])[board["rows"]]
    assert ((np.take(board["owners"], kinds) < 0) == (kinds == board["empty"])).all()
    return np.take(board["owners"], kinds)


def table_of(env_id, seat=0, players=(None, "random"), seed=0):
    return play.Table(lineup_of(env_id), players, seat, 0, np.random.default_rng(seed))


def random_game(table):
    """Yields the screen before each move and at the end, with the move that the person then makes."""
    while not (screen := table.show())["result"]:
        move = screen["moves"][table.rng.integers(len(screen["moves"]))] if screen["moves"] else None
        yield screen, move
        table.tick(move and move[0])
    yield screen, None


@pytest.mark.parametrize(
    ("env_id", "seat", "marks", "slant"),
    [
        ("openspiel/othello", 1, "xo-", 0),
        ("openspiel/hex(num_cols=5,num_rows=4)", 0, "xo.", 0.5),
        ("examples.hex:Hex", 1, "XO.", 0.5),
        ("openspiel/breakthrough(columns=5,rows=6)", 1, "bw.", 0),
        ("openspiel/clobber", 1, "ox.", 0),
        ("openspiel/go(board_size=5)", 0, "XO+", 0),
        ("openspiel/connect_four", 0, "xo.", 0),
        ("drawn_games:PawnsEnv", 1, "SN.", 0),
    ],
)
def test_the_board_is_the_games_own_picture_and_a_click_plays_on_its_cells(env_id, seat, marks, slant):
    screens = list(random_game(table_of(env_id, seat)))
    for (screen, move), (after, _) in zip(screens, [*screens[1:], screens[-1]], strict=True):
        board, lines = screen["board"], [re.sub(r"[\d ]", "", line) for line in screen["text"].splitlines()]
        drawn = ["".join(marks[owner] for owner in row) for row in owners(screen)]
        assert (drawn, board["slant"]) == ([line for line in lines if line and {*line} <= {*marks}], slant)
        assert all(path or "pass" in name.lower() for _, name, path in screen["moves"])
        if move and move[2]:
            *left, reached = (tuple(np.argwhere(np.equal(board["rows"], cell))[0]) for cell in move[2])
            assert owners(screen)[reached] != seat == owners(after)[reached]
            assert all(owners(screen)[cell] == seat != owners(after)[cell] for cell in left)
            assert (tuple(after["board"]["last"]), after["history"][-1]) == (move[2], (seat, move[1]))
            if "openspiel" in env_id and not board["drops"]:  # Its own name has the coordinates that are drawn.
                assert "(" not in move[1] and f"{board['axes'][0][reached[1]]}{board['axes'][1][reached[0]]}" in move[1]
    assert len(screens[-1][0]["history"]) == len(screens) - 1


@pytest.mark.parametrize("seat", [0, 1])
def test_pieces_keep_their_colours_and_places_where_every_view_is_the_movers(seat):
    for seed in range(10):
        table = table_of("drawn_games:Pawns", seat, seed=seed)
        for screen, _ in random_game(table):
            assert owners(screen).tolist() == table.batch.position(0).own.owners(seat).tolist()
            assert all(path == (action // 3, action // 3 - 5 + action % 3) for action, _, path in screen["moves"])


@pytest.mark.parametrize("env_id", ["tictactoe", "connect4"])
def test_a_built_in_board_is_drawn_as_its_video_is(env_id):
    for seed in range(20):
        table = table_of(env_id, seed % 2, seed=seed)
        colours = np.array([ImageColor.getrgb(each) for each in (*table.game.seat_colours, "#f4f1e8")])
        for screen, _ in random_game(table):
            assert (table.batch.render(0)[32::64, 32::64] == colours[owners(screen)]).all()
            assert all(path for *_, path in screen["moves"])


@pytest.mark.parametrize(("env_id", "has_board"), [("pentago", True), ("dots_and_boxes", False)])
def test_moves_that_fit_no_cells_are_left_to_buttons(env_id, has_board):
    screen = table_of(f"openspiel/{env_id}").show()
    assert (bool(screen["board"]), {path for *_, path in screen["moves"]}) == (has_board, {()})


@pytest.mark.parametrize("env_id", ["kuhn_poker", "leduc_poker", "leduc_poker(players=3)", "phantom_ttt"])
def test_no_screen_tells_apart_two_games_that_the_person_cannot_tell_apart(env_id):
    save_player("agent.safetensors", f"openspiel/{env_id}", greedy=False)
    lineup, shown, truths = find_lineup(play.Args(models=("agent.safetensors",))), {}, set()
    for seed in range(200):
        table = play.Table(lineup, (None, "agent"), seed % 2, 0, np.random.default_rng(seed))
        for screen, move in random_game(table):
            if move or (screen["cards"] and not screen["result"]):
                position = table.batch.position(0)
                known = table.seat, position.information_state_string(table.seat)
                assert shown.setdefault(known, screen) == screen
                truths.add((known, str(position.history())))
    assert len(truths) > 1.1 * len(shown)


@pytest.mark.parametrize("env_id", ["kuhn_poker", "kuhn_poker(players=3)", "leduc_poker", "leduc_poker(players=3)"])
def test_a_hand_ends_with_the_cards_that_the_rules_reveal_and_the_reason(env_id):
    rulings = set()
    for seed in range(150):
        *_, (screen, _) = random_game(table := table_of(f"openspiel/{env_id}", seed=seed))
        cards, returns = screen["cards"], table.batch.position(0).returns()
        stayed = {*range(len(returns))} - {seat for seat, name in screen["history"] if name == "Fold"}
        shown = {seat for seat, rank in enumerate(cards["hands"]) if rank}
        assert shown == ({0} | stayed if len(stayed) > 1 else {0})
        assert all(paid == -stake for paid, stake in zip(returns, cards["stakes"], strict=True) if paid < 0)
        if "beats" in cards["ruling"]:
            rank = cards["hands"][np.argmax(returns)]
            assert cards["ruling"].startswith(f"A pair of {rank}s" if rank in cards["shared"] else f"The {rank} ")
        else:
            assert ("fold" if len(stayed) == 1 else "split") in cards["ruling"]
        rulings.add(cards["ruling"][:6])
    assert {"The po", "The ki", *["A pair", "Equal "] * ("leduc" in env_id)} <= rulings


def test_a_secret_choice_in_a_plain_class_is_not_named():
    screens = [
        [screen for screen, _ in random_game(table_of("plain_games:Pennies", 1, seed=seed))] for seed in range(9)
    ]
    assert len({screen["result"] for *_, screen in screens}) == 2
    assert all(each[:2] == screens[0][:2] and each[1]["history"] == [(0, None)] for each in screens)


def test_a_batched_game_keeps_the_last_observation_on_screen():
    *_, (last_turn, _), (end, _) = random_game(table_of("scaled_games:Batched", 1))
    assert end["result"] and end["numbers"] == last_turn["numbers"] != ""


def test_a_move_is_taken_back_with_the_reply_to_it_and_a_lost_game_leaves_the_tally():
    save_run()
    client = client_for("run")
    screens = [sit(client, [None, "main_1000"])]
    assert "no move to take back" in act(client, screens[0], take_back=True)["error"]
    for column in (0, 1, 0, 1):
        screens.append(act(client, act(client, screens[-1], action=column), ticks=9))
    screen = screens.pop()
    assert screen["results"] == [0, 0, 1]
    for earlier in reversed(screens):
        screen = act(client, screen, take_back=True)
        assert screen == earlier | {"turn": screen["turn"], "opinions": []}


def test_the_page_chooses_a_search_or_a_rung():
    client = client_for("pretrained/connect4.safetensors --search 7")
    offer = client.get("/lineup").json
    assert (offer["search"], offer["bots"][-4:]) == (7, ["mcts10", "mcts100", "mcts1000", "mcts10000"])
    assert len(act(client, sit(client, [None, "mcts10"], 1), ticks=9)["history"]) == 1
    assert "A search takes 0 to" in sit(client, [None, "connect4"], search=-1)["error"]
    replace(save_player("agent.safetensors", "connect4"), reward_scale=1.0).save(Path("agent.safetensors"))
    client = client_for("agent.safetensors")
    for search in (0, 400):  # Untrained, it sees three in a column only when it searches.
        screen = sit(client, [None, "agent"], search=search)
        for _ in range(4):
            screen = act(client, act(client, screen, action=0), ticks=9)
        assert (screen["result"] == [1, 1]) == (not search)


def test_two_players_are_watched_in_a_game_that_draws_no_pictures():
    client = client_for("random random --env-id drawn_games:PawnsEnv")
    screen = act(client, sit(client, client.get("/lineup").json["first_match"]), ticks=99)
    assert screen["players"] == ["random", "random"] and screen["result"] and screen["board"]
    assert [seat for seat, _ in screen["history"][:3]] == [0, 1, 0]


def test_other_sites_and_other_files_are_refused():
    save_run()
    client, match = client_for("run"), {"players": [None, "random"]}
    assert client.post("/tables", json=match, headers={"Origin": "http://localhost"}).status_code == 200
    for headers in ({"Origin": "http://other.test"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "other.test"}):
        assert client.post("/tables", json=match, headers=headers).status_code in (400, 403)
    assert client.post("/tables", data='{"players": [null, "random"]}').status_code == 415
    assert client.post("/tables", json={"players": [None, "run/models/main_0.safetensors"]}).status_code == 400
    for path in ("/run/models/main_0.safetensors", "/page/../server.py", "/tables/unknown"):
        assert client.get(path).status_code == 404


@pytest.mark.parametrize(("flags", "message"), [("lost.safetensors", "no checkpoint or run"), (".", "no checkpoints")])
def test_a_wrong_path_gets_a_message(flags, message):
    with pytest.raises(UserError, match=message):
        client_for(flags)


@pytest.mark.parametrize(("seat", "key", "way"), [(0, "left", -1), (0, "right", 1), (1, "left", -1), (1, "right", 1)])
def test_a_key_moves_the_persons_slime_that_way_on_the_screen(seat, key, way):
    lineup = find_lineup(play.Args(models=("baseline",), env_id="slimevolley"))
    table = play.Table(lineup, (None, "baseline"), seat, 0, np.random.default_rng(0))
    before = table.batch.slimes[0, seat]["x"]
    table.run(5, [key])
    assert np.sign(table.batch.slimes[0, seat]["x"] - before) == way
