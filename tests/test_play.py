"""play.py: its server through Flask's client, and its page in a real browser."""

import contextlib
import re
import shlex
import subprocess
import time

import numpy as np
import pytest
from helpers import command, save_player, wait_until
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

import play
from cleanleague import cli
from cleanleague.util.errors import UserError
from cleanleague.web.lineup import find_lineup
from cleanleague.web.server import make_app


def client_for(flags):
    lineup, rng = find_lineup(cli.parse_args(play.Args, None, shlex.split(flags))), np.random.default_rng(0)
    return make_app(lineup, lambda players, seat: play.Table(lineup, players, seat, rng)).test_client()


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
    assert [row[::6] for row in screen["cells"][2:]] == [[0, -1], *[[0, 1]] * 3]
    assert screen["opinions"][0]["moves"][6] == [6, "column 7", 1]
    assert client.get(f"/tables/{other_tab['key']}").json == other_tab

    screen = sit(client, offer["first_match"], 1, after=screen["key"])
    while not (screen := act(client, screen, ticks=9))["result"]:
        screen = act(client, screen, action=0)
    assert (screen["result"], screen["results"]) == ([-1, -1], [1, 0, 1])


@pytest.mark.parametrize("seat", [0, 1])
def test_a_poker_player_is_shown_only_their_own_card(seat):
    save_player("agent.safetensors", "openspiel/kuhn_poker")
    client = client_for("agent.safetensors")
    screens = [act(client, sit(client, [None, "agent"], seat), ticks=9) for _ in range(40)]
    assert {screen["picture"] for screen in screens} == {None}
    assert not any(screen["opinions"] or screen["advice"] for screen in screens)
    assert len({screen["text"] for screen in screens}) == 3  # Of six deals.
    assert [name for _, name in screens[0]["moves"]] == ["Pass", "Bet"]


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


@contextlib.contextmanager
def served(flags):
    with subprocess.Popen(command("play.py", f"{flags} --port 0"), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def wait_for(browser, text, selector="#status"):
    wait_until(lambda: text in find(browser, selector)[0].text)


@pytest.mark.slow
def test_connect_four_by_clicking_with_a_reload_a_second_tab_and_the_picker(browser):
    save_run()
    with served("run") as address:
        browser.get(address)
        for move in range(4):
            wait_until(lambda: len(find(browser, ".taken")) == 2 * move and "Your" in find(browser, "#status")[0].text)  # noqa: B023
            if move == 2:
                first_tab = browser.current_window_handle
                browser.switch_to.new_window("tab")
                browser.get(address)
                wait_for(browser, "Your move")
                assert not find(browser, ".taken")
                browser.switch_to.window(first_tab)
                browser.refresh()
                wait_for(browser, "Your move")
            find(browser, "#board button")[0].click()
        wait_for(browser, "You won")
        assert find(browser, "#wins")[0].text == "1 : 0"
        assert find(browser, ".move.chosen")[0].text.split("\n") == ["column 7", "100%"]
        find(browser, ".player input")[1].send_keys(Keys.LEFT)
        wait_for(browser, "checkpoint 2 of 3", ".player:last-child")
        find(browser, "#swap")[0].click()
        wait_for(browser, "column 4", "#opinions")
        assert len(find(browser, ".taken")) == 1 and not browser.get_log("browser")


@pytest.mark.slow
def test_slimevolley_waits_for_a_key_and_then_runs_by_the_clock(browser):
    with served("pretrained/slimevolley_league.safetensors") as address:
        browser.get(address)
        wait_for(browser, "Press a key")
        before = find(browser, "#picture")[0].get_attribute("src")
        time.sleep(0.3)
        assert find(browser, "#picture")[0].get_attribute("src") == before
        webdriver.ActionChains(browser).key_down(Keys.RIGHT).perform()
        wait_for(browser, "4 on the right", "#text")
        assert find(browser, "#picture")[0].get_attribute("src") != before


@pytest.mark.parametrize(("seat", "key", "way"), [(0, "left", -1), (0, "right", 1), (1, "left", -1), (1, "right", 1)])
def test_a_key_moves_the_persons_slime_that_way_on_the_screen(seat, key, way):
    lineup = find_lineup(play.Args(models=("baseline",), env_id="slimevolley"))
    table = play.Table(lineup, (None, "baseline"), seat, np.random.default_rng(0))
    before = table.batch.slimes[0, seat]["x"]
    table.run(5, [key])
    assert np.sign(table.batch.slimes[0, seat]["x"] - before) == way
