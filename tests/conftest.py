import os
import shutil
import sys

import pytest
import toy_games
from selenium import webdriver

from benchmarks import cluster
from cleanleague.games import GAMES
from cleanleague.play.failures import Failures
from cleanleague.rating import plots

# Set for the tests' subprocesses too: nothing here may reach W&B, or send onnxruntime's telemetry.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true", ORT_DISABLE_TELEMETRY="1")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test has a folder of its own, and can play the toy games by name."""
    monkeypatch.chdir(tmp_path)
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    for game in toy_games.TOYS:
        monkeypatch.setitem(GAMES, game.name, f"toy_games:{game.__name__}")
    toy_games.FINISHED.clear()
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    for name, module in list(sys.modules.items()):  # The next test may have a file of the same name.
        if "." not in name and str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def no_game_fails_unseen(request, monkeypatch):
    """The product plays on past a game that raises, which would hide the toy games' own assertions."""
    if not request.node.get_closest_marker("failing_games"):
        monkeypatch.setattr(Failures, "show", lambda _, report: report and pytest.fail(report))


@pytest.fixture(autouse=True)
def figures_only_where_read(request, monkeypatch):
    """Drawing a report's figures takes many times as long as a toy game's whole tournament."""
    if not request.node.get_closest_marker("figures"):
        for name in ("rating_curves", "leaderboard_bars", "payoff_image", "experiment_curves"):
            monkeypatch.setattr(plots, name, lambda *_: "<svg></svg>")


@pytest.fixture
def network():
    if not cluster.has_private_networks():
        pytest.skip(f"needs {cluster.NEEDS}")
    with cluster.private_network() as words:
        yield words


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for name in ("headless", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server", "window-size=1100,800"):
        options.add_argument(f"--{name}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # It reaches nothing else.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def pytest_addoption(parser):
    parser.addoption("--published-agents", help="a folder with MicroRTS-Py's gridnet_2021.pt and gridnet_2023.pt")


@pytest.fixture
def published_agents(request):
    if not (folder := request.config.getoption("--published-agents")):
        pytest.skip("needs MicroRTS-Py's checkpoints: give their folder in --published-agents")
    return request.config.invocation_params.dir / folder
