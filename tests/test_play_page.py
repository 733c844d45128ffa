"""play.py's page in a real browser."""

import contextlib
import functools
import re
import shlex
import subprocess
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import command, save_player, wait_until
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from werkzeug.serving import make_server

import play
from cleanleague import cli
from cleanleague.web.lineup import find_lineup
from cleanleague.web.server import make_app

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def served(flags, port=0, table=play.Table):
    lineup = find_lineup(cli.parse_args(play.Args, None, shlex.split(flags)))
    app = make_app(lineup, functools.partial(table, lineup, rng=np.random.default_rng(0)))
    server = make_server("127.0.0.1", port, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()


def save_run(game="connect4", actions=(0, 3, 6)):
    for number, action in enumerate(actions):
        save_player(f"run/models/main_{500 * number}.safetensors", game, action, step=500 * number)


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def texts(browser, selector):
    """In one call, since the page may replace the elements at any time."""
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)


def wait_for(browser, text, selector="#status"):
    wait_until(lambda: text in " ".join(texts(browser, selector)))


def wait_for_turn(browser, moves):
    wait_until(lambda: len(texts(browser, "#history li")) == moves and "Your move" in texts(browser, "#status")[0])


def cell(browser, place):
    return find(browser, f"[data-place={place}]")[0]


def opponent(browser):
    return Select(find(browser, ".player:last-child select")[0])


def second_click(browser, element):
    """That of a double-click, which comes after a quick opponent has replied."""
    browser.execute_script("arguments[0].dispatchEvent(new MouseEvent('click', {detail: 2}))", element)


def test_the_script_serves_othello_with_search_hints_and_taking_back(browser):
    with subprocess.Popen(
        command("play.py", "pretrained/othello.safetensors --port 0"), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            browser.get(re.search(r"http\S+", process.stdout.readline())[0])
            wait_for_turn(browser, 0)
            cell(browser, "a1").click()
            cell(browser, "d3").send_keys(Keys.ENTER)
            wait_for_turn(browser, 2)
            assert texts(browser, "#history li")[0] == "You: d3"
            assert browser.switch_to.active_element == cell(browser, "d3")
            (latest,) = find(browser, ".latest")
            assert texts(browser, "#history li")[1] == f"othello: {latest.get_attribute('data-place')}"
            find(browser, "#back")[0].click()
            wait_for_turn(browser, 0)
            find(browser, "#hints")[0].click()
            assert (len(find(browser, ".taken")), len(find(browser, ".hinted"))) == (4, 4)
            Select(find(browser, "#search")[0]).select_by_value("25")
            wait_until(lambda: '"search":25' in browser.execute_script("return sessionStorage.game"))
        finally:
            process.kill()


def test_connect_four_with_a_double_click_a_reload_a_duplicated_tab_and_the_slider(browser):
    save_run()
    with served("run") as address:
        browser.get(address)
        for move in range(4):
            wait_for_turn(browser, 2 * move)
            if move:
                second_click(browser, cell(browser, "b1"))
            if move == 2:
                first_tab = browser.current_window_handle
                browser.execute_script("window.open(location.href)")  # It copies the storage, as Duplicate does.
                wait_until(lambda: len(browser.window_handles) == 2)
                browser.switch_to.window(browser.window_handles[1])
                wait_for_turn(browser, 0)
                find(browser, "#rematch")[0].click()
                browser.switch_to.window(first_tab)
                browser.refresh()
                wait_for_turn(browser, 4)
            cell(browser, "a1").click()
        wait_for(browser, "You won")
        assert texts(browser, "#wins") == ["1 : 0"] and len(find(browser, ".taken")) == 7
        assert texts(browser, ".move.chosen span") == ["column 7", "100%"]
        find(browser, ".player input")[1].send_keys(Keys.LEFT)
        wait_for(browser, "checkpoint 2 of 3", ".player:last-child")
        find(browser, "#swap")[0].click()
        wait_for(browser, "main_500: column 4", "#history")


def test_a_piece_moves_by_two_clicks_and_a_restart_keeps_the_players(browser):
    flags = "mcts10 --env-id drawn_games:Pawns"
    with served(flags) as address:
        browser.get(address)
        wait_for_turn(browser, 0)
        opponent(browser).select_by_value("random")
        wait_until(lambda: "random" in browser.execute_script("return sessionStorage.game"))
        for place in ("a4", "a5", "b4", "b5", "c5", "c4"):  # Only the last two make a move.
            cell(browser, place).click()
        wait_for_turn(browser, 2)
        assert texts(browser, "#history li")[0] == "You: c5-c4"
    with served(flags, urlsplit(address).port):
        browser.refresh()
        wait_for(browser, "restarted", "#note")
        wait_for_turn(browser, 0)
        assert opponent(browser).first_selected_option.text == "random"


def test_leduc_is_played_to_a_showdown_and_a_move_after_a_restart_gets_a_note(browser):
    save_player("agent.safetensors", "openspiel/leduc_poker", 2)
    browser.set_window_size(1366, 650)
    with served("agent.safetensors") as address:
        browser.get(address)
        for moves in (0, 3):
            wait_for_turn(browser, moves)
            assert texts(browser, "#moves button") == ["Check", "Raise"]
            second_click(browser, find(browser, "#moves button")[1])
            find(browser, "#moves button")[0].click()
            wait_for_turn(browser, moves + 2)
            assert len(find(browser, ".card.down")) == 1 and texts(browser, "#history li")[-1] == "agent raised"
            call = find(browser, "#moves button")[1]
            assert call.rect["y"] + call.rect["height"] < browser.execute_script("return innerHeight")
            call.click()
        wait_for(browser, "Next hand", "#moves")
        assert len(find(browser, ".card:not(.down)")) == 3 and "Pot: 14 chips" in texts(browser, "#cards")[0]
        assert re.search("beats|split", texts(browser, "#ruling")[0])
    with served("agent.safetensors", urlsplit(address).port):
        find(browser, "#again")[0].click()
        wait_for(browser, "restarted", "#note")


def test_a_watched_game_stays_paused_over_a_reload_and_names_the_winners_seat(browser):
    save_run("tictactoe", [0])
    with served("run run") as address:
        browser.get(address)
        wait_for(browser, "Playing")
        find(browser, "#pause")[0].click()
        browser.refresh()
        wait_for(browser, "Paused")
        find(browser, "#pause")[0].click()
        wait_until(lambda: re.fullmatch(r"main_0 \(seat [01]\) won\.", texts(browser, "#status")[0]))


def test_a_slow_start_says_that_it_is_compiling_and_shows_the_right_opponent(browser):
    save_run()
    compiled = threading.Event()
    with served("run", table=lambda *given, rng: compiled.wait() and play.Table(*given, rng)) as address:
        try:
            browser.get(address)
            wait_for(browser, "Compiling", "#note")
            assert opponent(browser).first_selected_option.text == "main_1000"
        finally:
            compiled.set()
        wait_for_turn(browser, 0)
        assert not find(browser, "#note")[0].is_displayed()


def test_slimevolley_waits_for_a_key_and_keys_go_where_they_are_meant(browser):
    save_run("slimevolley", (0, 3, 5))
    with served("run") as address:
        browser.get(address)
        wait_for(browser, "Press a key")
        slider = find(browser, ".player input")[1]
        browser.execute_script("arguments[0].focus()", slider)
        for place in (2, 1):
            ActionChains(browser).send_keys(Keys.LEFT).perform()
            wait_for(browser, f"checkpoint {place} of 3", ".player:last-child")
        before = find(browser, "#picture")[0].get_attribute("src")
        time.sleep(0.3)
        assert find(browser, "#picture")[0].get_attribute("src") == before
        browser.execute_script("arguments[0].focus()", find(browser, ".player:last-child select")[0])
        ActionChains(browser).key_down(Keys.RIGHT).perform()
        wait_for(browser, "4 on the", "#text")
        assert find(browser, "#picture")[0].get_attribute("src") != before
        assert opponent(browser).first_selected_option.text == "main_0"
