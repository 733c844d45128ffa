"""report.html: what it holds, and how it works in a real browser."""

import base64
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, read_csv, save_player
from selenium.webdriver.common.keys import Keys

import league_eval
import trueskill_eval
from cleanleague.rating import plots
from cleanleague.util.errors import UserError

FOLDER = Path("runs/ratings/duel")


def save_run(name, seed, steps, snapshots=(), folder=None):
    folder = Path("runs", folder or f"{name}{seed}")
    for place, own in (("models", steps), ("pool", snapshots)):
        for step in own:
            save_player(folder / f"{place}/main_{step}.safetensors", seed=len([*Path().rglob("main_*")]), step=step)
    (folder / "config.json").write_text(json.dumps({"format_version": 1, "args": {"exp_name": name, "seed": seed}}))


def test_groups_that_never_met_are_ranked_apart_and_the_page_has_every_warning(capsys):
    Path("games.csv").write_text("player,opponent,wins,draws,losses\nA,B,30,0,10\nC,D,39,0,1\nC,C,1,0,0\n")
    evaluate(trueskill_eval, "--results games.csv")
    page, warnings = Path("ratings/results/report.html").read_text(), capsys.readouterr().err.splitlines()
    assert len(warnings) == 2
    assert all(line.removeprefix("Warning: ") in page for line in warnings)
    boards = re.findall(r'<table class="board">.*?</table>', page, re.S)
    assert [re.findall(r'data-player="\d">(\w)', board) for board in boards] == [["C", "D"], ["A", "B"]]
    assert "<th>Score</th>" not in page


def test_thinned_runs_are_rated_at_the_same_steps_and_the_page_says_what_is_left_out():
    for seed in (1, 2):
        save_run("dense", seed, range(100 + seed, 900, 100), snapshots=(0, 130, 470, 555))
        save_run("sparse", seed, range(200 + seed, 900, 200), snapshots=(0,))
    evaluate(league_eval, "--max-checkpoints 13 --bots --num-games 2")
    rated = {(row["run"], int(row["step"]) // 10) for row in read_csv(FOLDER / "leaderboard.csv")}
    assert rated == {(run, step) for run in ("dense1", "dense2", "sparse1", "sparse2") for step in (0, 40, 80)}
    assert "The table has 12 of the 34 checkpoints" in (FOLDER / "report.html").read_text()


def test_files_without_steps_still_fill_the_table():
    for seed, name in enumerate("abcdef"):
        save_player(f"runs/{name}.safetensors", seed=seed)
    evaluate(league_eval, "--max-checkpoints 4 --bots --num-games 2")
    assert len(read_csv(FOLDER / "leaderboard.csv")) == 4


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("{")])
def test_a_run_without_its_config_stops_the_rating_before_any_game(spoil):
    for seed in (1, 2):
        save_run("a", seed, [5])
    spoil(Path("runs/a2/config.json"))
    with pytest.raises(UserError, match=r"a2/config\.json is (missing|damaged)"):
        evaluate(league_eval, "")
    assert not FOLDER.exists()


def test_each_file_and_each_seed_is_listed(capsys):
    for folder in ("first", "again"):
        save_run("a", 1, [5], snapshots=[3], folder=folder)
    shutil.copy("runs/first/models/main_5.safetensors", "runs/first/models/twin.safetensors")
    evaluate(league_eval, "--num-games 2")
    assert re.search(r"again \(level [\d.]+\) and first \(level [\d.]+\) share a --seed", capsys.readouterr().err)
    files, page = read_csv(FOLDER / "checkpoints.csv"), (FOLDER / "report.html").read_text()
    assert sorted(row["path"] for row in files) == sorted(map(str, Path("runs").rglob("*.safetensors")))
    assert {row["name"] for row in files if row["is_last"] == "True"} == {"first/main_5", "again/main_5"}
    assert all(row["path"] in page for row in files)
    assert "Identical to runs/first/models/twin.safetensors" in page
    mus = {row["name"]: row["mu"] for row in read_csv(FOLDER / "leaderboard.csv")}
    assert {f"{row['run']}/main_5": row["level"] for row in read_csv(FOLDER / "seeds.csv")} == {
        name: mus[name] for name in ("first/main_5", "again/main_5")
    }


def test_two_dozen_curves_differ_in_at_least_two_ways():
    styles = [plots._line_style(number).items() for number in range(plots.MAX_LINES)]
    assert min(len(a - b) for index, a in enumerate(styles) for b in styles[:index]) >= 2


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.parametrize("size", [5, 70, 500])
def test_the_page_on_a_phone_and_on_paper(size, browser):
    save_run("a", 1, [1, 2, 3])
    names = ["high", "</script><b>", *(f"team_{number}" for number in range(size - 6))][: size - 4]
    rng = np.random.default_rng(0)
    rows = [f"{name},main_1,{rng.integers(1, 9)},2,{rng.integers(1, 9)}" for name in names]
    Path("games.csv").write_text("\n".join(["player,opponent,wins,draws,losses", *rows]))
    evaluate(trueskill_eval, "--models-dir runs --bots low --results games.csv --playoff-games 100 --highest-sigma 9")
    board = read_csv(FOLDER / "leaderboard.csv")
    assert len(board) == size
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(Path(shutil.copy(FOLDER / "report.html", ".")).resolve().as_uri())  # It is sent alone.

    def find(selector):
        return browser.find_elements("css selector", selector)

    kept, (answer,) = json.loads((FOLDER / "best.json").read_text())["name"], find("#keep")
    assert f"runs/a1/models/{kept}.safetensors" in answer.text
    assert answer.rect["y"] + answer.rect["height"] < 800
    assert browser.execute_script("return document.documentElement.scrollWidth") == 390
    scales = "return [...document.querySelectorAll('figure svg')].map(svg => svg.getScreenCTM().a)"
    assert min(browser.execute_script(scales)) >= 0.9  # Of labels that are 10 high.

    player, opponent = find("#lookup select")
    player.send_keys("main_1")
    opponent.send_keys("high", Keys.TAB)
    wins, draws, losses = rows[0].split(",")[2:]
    ((name, _, score, record),) = [[cell.text for cell in find("#lookup td")]]
    assert (name, record.split("\u2011")) == ("high", [losses, draws, wins])
    assert score.startswith(f"{(int(losses) + 1) / (int(wins) + int(losses) + 2):.1%} (")
    find(".board a")[0].click()
    assert find("[role=status]")[0].text.startswith(f"{board[0]['name']} against")
    assert not browser.get_log("browser")

    links = {link.get_attribute("download"): link.get_attribute("href") for link in find("a[download]")}
    for name in ("leaderboard.csv", "payoff.csv", "figures/leaderboard.pdf", "figures/ratings.png"):
        assert base64.b64decode(links[Path(name).name].partition(",")[2]) == (FOLDER / name).read_bytes()

    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext to read the printed page")
    printed = browser.execute_cdp_cmd("Page.printToPDF", {"preferCSSPageSize": True})["data"]
    Path("page.pdf").write_bytes(base64.b64decode(printed))
    text = subprocess.check_output(["pdftotext", "-layout", "page.pdf", "-"], text=True).replace("\u2011", "-")
    assert f"Keep {kept}" in text
    for row in board:
        assert row["name"] in text
        assert re.search(rf"{float(row['trueskill']):.2f} .* {row['wins']}-{row['draws']}-{row['losses']}\n", text)
