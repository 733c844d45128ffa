"""Real torchrun starts, with Gloo."""

import json
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
import rank_probe
import torch
from helpers import ROOT, comparable, query, save_player, scalars, train, wait_until
from microrts_helpers import write_map

import ppo_league
import ppo_selfplay
from benchmarks.cluster import kill_family, torchrun
from cleanleague.games.microrts.engine import engine_folder
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.training.agreement import Drifted


@pytest.fixture
def launch(network):
    """Starts a node in a folder of its own, with its output in the file `log` there."""
    started = []

    def start(folder, options, script, flags=""):
        Path(folder).mkdir(exist_ok=True)
        with Path(folder, "log").open("a") as log:
            words, environment = (
                torchrun(network, options, ROOT / script, flags),
                os.environ | {"PYTHONPATH": str(ROOT)},
            )
            environment["TMPDIR"] = str(Path.cwd())
            started.append(subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            kill_family(process)


def assert_one_league(first, second):
    ours, theirs = (comparable(seen["state"]) for seen in (first, second))
    assert ours.pop("rngs") != theirs.pop("rngs")
    for state in (ours, theirs):
        for learner in state["learners"].values():
            del learner["rng"], learner["games_started"]
    assert ours == theirs
    seeds = [episode.match.seed for seen in (first, second) for episode in seen["played"]]
    assert len(set(seeds)) == len(seeds) > 50


@pytest.mark.slow
def test_two_ranks_train_one_league(launch):
    small = "--env-id tictactoe --num-selfplay-envs 8 --num-steps 8 --phase-steps 100"
    alone = train(ppo_league, f"{small} --total-timesteps 1000 --run-dir alone").league
    assert launch(".", "--nproc-per-node 2", "tests/rank_probe.py").wait(240) == 0, Path("log").read_text()
    first, second = (pickle.loads(Path(f"rank{rank}.pickle").read_bytes()) for rank in range(2))

    assert torch.equal(first["gradient"], second["gradient"])
    torch.testing.assert_close(first["gradient"], rank_probe.gradient_of(slice(None)))
    for run in ("league", "resumed", "by the clock"):
        assert_one_league(first[run], second[run])

    (folder,) = Path("runs").iterdir()
    state, played = first["league"]["state"], first["league"]["played"] + second["league"]["played"]
    assert json.loads((folder / "config.json").read_text())["world_size"] == 2
    assert len(list(folder.glob("wandb/offline-run-*"))) == len(list(folder.glob("events.*"))) == 1
    assert sorted(query(folder / "ledger.sqlite", "SELECT seed FROM games")) == sorted((e.match.seed,) for e in played)
    assert state["payoff"]["main"]["block_win"][3] == sum(episode.opponent == "block_win" for episode in played)
    counts = {name: learner["counts"] for name, learner in state["learners"].items()}
    rounds = int(state["learners"]["main"]["optimizer"]["state"][0]["step"]) // 4 // alone.args.update_epochs
    assert counts["main"][1] == rounds * 2 * (2 + 8) * 8
    assert sum(count[0] for count in counts.values()) == state["global_step"] == scalars(folder)["global_step"][-1][0]
    assert state["global_step"] > sum(count[1] for count in counts.values())  # A decision spans both players' moves.
    assert counts["league1"][3] > 0

    assert 1000 <= alone.global_step < 4000 <= first["resumed"]["state"]["global_step"]
    assert json.loads(Path("alone/config.json").read_text())["world_size"] == 2
    clocked = first["by the clock"]["state"]["learners"]["main"]
    updates = clocked["counts"][1] // 160
    assert clocked["optimizer"]["state"][0]["step"] == 4 * 6 * updates > 0

    for run in ("one stuck", "both stuck"):  # The second rollout outlasts --max-minutes.
        learners = [comparable(seen[run]["state"]["learners"]["main"]) for seen in (first, second)]
        assert learners[0]["network"] == learners[1]["network"]
        assert [learner["counts"][1] for learner in learners] == [160, 160]
        assert (
            f"Done. To rate the checkpoints: python -m trueskill_eval --models-dir '{run}'" in Path("log").read_text()
        )

    assert first["signal"].code == second["signal"].code == 143
    assert re.search(r"To carry on: torchrun --nproc-per-node 2 \S+ --resume signal\n", Path("log").read_text())
    assert max(load_checkpoint(path).global_step for path in Path("signal/models").iterdir()) > 500
    assert all(isinstance(seen["drift"], Drifted) for seen in (first, second))
    assert "the weights on rank 1 differ" in str(first["drift"])
    assert "is not restarted" in str(first["restart after drift"])


@pytest.mark.slow
def test_two_nodes_with_separate_folders_carry_on_after_a_kill(launch):
    engine_folder()  # The nodes have no network to fetch it through.
    Path("a").mkdir()
    write_map(Path("a/own.xml"), "$B..", ".W..", "..w.", "..b$")
    game = "--env-id microrts --hidden-sizes 8 --num-bot-envs 2 --num-selfplay-envs 2 --num-steps 8 --max-ticks 50"
    start = train(ppo_selfplay, f"{game} --train-maps a/own.xml --total-timesteps 1 --run-dir a/start").league
    model = f"start/models/main_{start.global_step}.safetensors"
    flags = f"{game} --train-maps own.xml --pretrain {model} --opponents {model} --bots passiveAI"
    shutil.copy(ROOT / "tests/fixtures/bots.jar", "a")
    flags += " bots.jar:my.Raider"
    flags += " --snapshot-steps 1000 --max-eval-workers 0 --no-cuda --rank-timeout 100"
    first, second = (
        launch(folder, f"--nnodes 2 --node-rank {rank} --max-restarts 1", "ppo_selfplay.py", flags)
        for rank, folder in enumerate("ab")
    )

    def newest_snapshot():
        assert first.poll() is None, Path("a/log").read_text() + Path("b/log").read_text()
        return max((int(path.stem[5:]) for path in Path("a/runs").glob("*/pool/main_*")), default=0)

    wait_until(lambda: newest_snapshot() > 2000)
    (rank_1,) = psutil.Process(second.pid).children()
    rank_1.kill()
    wait_until(lambda: "Rank 0 stops" in Path("a/log").read_text())
    reached = newest_snapshot()
    wait_until(lambda: newest_snapshot() > reached + 2000)
    assert "Resuming on 2 ranks" in Path("a/log").read_text()

    kill_family(second)  # The whole machine goes, and no restart is left.
    assert first.wait(60) != 0
    assert Path("a/log").read_text().count("Error: Rank 0 stops") == 2
    assert [path.name for path in Path("b").iterdir()] == ["log"]
    (folder,) = Path("a/runs").iterdir()
    league = train(ppo_selfplay, f"--resume {folder} --total-timesteps {reached + 5000}").league
    assert league.global_step >= reached + 5000
    assert len(league.fixed_opponents) == 1
    assert json.loads((folder / "config.json").read_text())["world_size"] == 1
    seeds = query(folder / "ledger.sqlite", "SELECT seed FROM games")
    assert len(set(seeds)) == len(seeds) > 50


@pytest.mark.slow
def test_a_restart_under_the_c10d_rendezvous_finishes_the_same_run(launch):
    Path("mortal.py").write_text(
        "import os, ppo_selfplay as script\n"
        "train_once = script.train_once\n"
        "def dying(args, run, learner):\n"
        "    if learner.steps > 500 and os.environ['RANK'] + os.environ['TORCHELASTIC_RESTART_COUNT'] == '10':\n"
        "        os._exit(9)\n"
        "    train_once(args, run, learner)\n"
        "script.train_once = dying\n"
        "script.run_script(lambda: script.main(script.parse_args(script.Args, None)))"
    )
    options = "--standalone --local-addr 127.0.0.1 --nproc-per-node 2 --max-restarts 1"
    flags = "--env-id tictactoe --num-selfplay-envs 8 --num-steps 8 --total-timesteps 2000 --max-eval-workers 0"
    assert launch(".", options, Path("mortal.py").resolve(), flags).wait(240) == 0, Path("log").read_text()
    (folder,) = Path("runs").iterdir()
    assert re.findall(r"(Training|Resuming) on 2 ranks", Path("log").read_text()) == ["Training", "Resuming"]
    assert max(load_checkpoint(path).global_step for path in (folder / "models").iterdir()) >= 2000


@pytest.mark.slow
def test_bad_input_gets_one_message_from_all_ranks(launch):
    save_player("other.safetensors", game="tictactoe")
    assert (
        launch(
            ".",
            "--standalone --local-addr 127.0.0.1 --nproc-per-node 2",
            "ppo_league.py",
            "--opponents other.safetensors --gamma 2",
        ).wait(120)
        != 0
    )
    assert Path("log").read_text().count("Error: --gamma is 2.0") == 1
    assert not Path("runs").exists()


@pytest.mark.slow
def test_two_ranks_train_roles_with_continuous_actions(launch):
    Path("team_games.py").write_text((ROOT / "tests/team_games.py").read_text())
    flags = "--env-id team_games:Orchestra --num-selfplay-envs 4 --num-steps 4 --phase-steps 100 --recurrent"
    flags += " --num-minibatches 8 --total-timesteps 1500 --num-models 1 --max-eval-workers 0 --run-dir run"
    assert launch(".", "--nproc-per-node 2", "ppo_league.py", flags).wait(240) == 0, Path("log").read_text()
    weights = load_checkpoint(next(Path("run/models").glob("main_*"))).weights
    violins, drum = (weights[f"networks.{role}.game_adapter.count"] for role in range(2))
    assert violins > drum > 100
