"""Tournaments on a real Ray cluster."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, command, evaluate, query, save_player
from microrts_helpers import save_agent

import league_eval
import trueskill_eval
from benchmarks.cluster import RAY_ADDRESS, ray_cluster
from cleanleague.games.microrts.engine import ARCHIVE_SETTING, RELEASE, engine_folder
from cleanleague.util.errors import UserError
from cleanleague.util.files import CACHE_SETTING, cache_folder

pytest.importorskip("ray")

# Half way through a tournament of four jobs, one worker is killed, and later another hangs.
UNLUCKY = """
import ctypes, os, signal
from pathlib import Path
from benchmarks.games import Recall

started = 0

class Game(Recall):
    length = 2

    def reset(self, seed=None, options=None):
        global started
        started += "ON_THE_NODE" in os.environ
        for name in ("killed", "hung") if started == 100 else ():
            if not (marker := Path(__file__).with_name(name)).exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL) if name == "killed" else ctypes.PyDLL(None).sleep(999)
        return super().reset(seed)
"""


@pytest.mark.slow
def test_ray_gives_the_local_results_and_replays_a_lost_workers_games(network):
    def on_both(script, flags):
        evaluate(script, f"{flags} --num-workers 0 --output-dir local")
        words = command(f"{script.__name__}.py", f"{flags} --ray-address {RAY_ADDRESS} --output-dir cluster")
        result = subprocess.run([*network, *words], env=os.environ | paths, capture_output=True, text=True, timeout=115)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def assert_same(game, least_games):
        ours, theirs = (query(f"{side}/{game}/ledger.sqlite", "SELECT * FROM games") for side in ("local", "cluster"))
        assert ours == theirs
        assert len(set(ours)) == len(ours) >= least_games
        assert (
            Path("local", game, "leaderboard.csv").read_text() == Path("cluster", game, "leaderboard.csv").read_text()
        )

    paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(Path.cwd())])}
    Path("unlucky.py").write_text(UNLUCKY)
    for seed in range(2):
        save_player(f"models/slime{seed}.safetensors", "slimevolley", seed=seed, greedy=False)
    save_agent("models/rts.safetensors")
    engine_folder()
    paths[ARCHIVE_SETTING] = "no-such-archive"  # The driver has its engine, and the node's cache is empty.
    settings = {
        "ON_THE_NODE": "1",
        "RAY_worker_niceness": "0",
        CACHE_SETTING: str(Path("node-cache").resolve()),
        **paths,
    }
    with ray_cluster(network, cpus=1, **settings):
        Path("unlucky_bots.py").write_text("from unlucky import Game\nBOTS = dict(zero=lambda *_: 0)")
        flags = "--env-id unlucky_bots:Game --evals zero random --num-games 256 --worker-timeout 3"
        assert "128 games were dropped" in on_both(league_eval, flags)
        assert_same("unlucky_bots-Game", 256)
        assert Path("killed").exists() and Path("hung").exists()

        words = command("league_eval.py", f"--evals coacAI workerRushAI --ray-address {RAY_ADDRESS}")
        refusal = subprocess.run([*network, *words], capture_output=True, text=True, timeout=240).stderr
        assert refusal.startswith("Error: On the Ray node") and "no-such-archive" in refusal
        Path("node-cache", RELEASE).symlink_to(cache_folder() / RELEASE)
        assert on_both(trueskill_eval, "--models-dir models --bots random workerRushAI --max-games 40") == ""
        assert_same("slimevolley", 40)
        assert_same("microrts", 4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("local", "not a host and a port"), ("127.0.0.1:many", "No Ray cluster"), ("auto --num-workers 2", "Leave out")],
)
def test_no_cluster_is_ever_started(flags, message):
    with pytest.raises(UserError, match=message):
        evaluate(league_eval, f"--evals random baseline --ray-address {flags}")
