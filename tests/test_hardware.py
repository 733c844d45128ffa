"""--num-ranks, the hint about idle cores, and the ranks' shared memory."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import TINY, command, train, train_args, wait_until
from test_surroundings import heed_ctrl_c

import ppo_selfplay
from cleanleague.training import hardware, shared_sums
from cleanleague.util.errors import UserError

SMALL = f"--env-id tictactoe {TINY} --max-eval-workers 0 --no-cuda --run-dir run"


@pytest.mark.parametrize(
    ("cores", "flags", "count"),
    [(1, "", 1), (2, "", 2), (4, "", 3), (64, "", 8), (7, "--num-threads 2", 3), (9, "--num-workers 3", 2)],
)
def test_auto_takes_the_cores_that_are_there(cores, flags, count, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    assert hardware.count_ranks(train_args(ppo_selfplay, f"--num-ranks auto --max-eval-workers 1 {flags}")) == count


@pytest.mark.parametrize(("cores", "flags", "is_told"), [(16, "", True), (2, "", False), (16, "--num-ranks 1", False)])
def test_a_run_that_leaves_the_machine_idle_names_the_flag(cores, flags, is_told, monkeypatch, capsys):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    train(ppo_selfplay, f"--env-id duel --total-timesteps 1 {flags}")
    assert ("16 cores. --num-ranks auto would train on 8 ranks" in capsys.readouterr().out) == is_told


def test_ranks_that_cannot_be_started_are_refused():
    with pytest.raises(UserError, match="only on its command line"):
        ppo_selfplay.main(ppo_selfplay.Args(env_id="duel", num_ranks=2))
    with pytest.raises(UserError, match="--num-ranks is 0"):
        train(ppo_selfplay, "--num-ranks 0")
    assert not Path("run").exists() and not Path("runs").exists()


@pytest.mark.slow
def test_num_ranks_starts_stops_and_resumes_without_torchrun(network):
    words = [*network, *command("ppo_league.py", f"{SMALL} --num-ranks 2 --max-minutes 5")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "preexec_fn": heed_ctrl_c}
    with subprocess.Popen(words, **pipes) as process:
        wait_until(lambda: process.poll() is not None or len(list(Path("run/pool").glob("*.safetensors"))))
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 130, output
    assert "2 ranks (cpu)" in output and "ppo_league.py --resume run" in output
    assert "Traceback" not in output and "torchrun" not in output

    resumed = subprocess.run([*network, *command("ppo_league.py", "--resume run --total-timesteps 1")], **pipes)
    assert resumed.returncode == 0 and "Resuming on 2 ranks" in resumed.stdout, resumed.stdout
    assert json.loads(Path("run/config.json").read_text())["world_size"] == 2

    refused = subprocess.run([*network, *command("ppo_league.py", f"{SMALL} --num-ranks 2 --gamma 2")], **pipes)
    assert (refused.returncode, refused.stdout.count("Error"), refused.stdout.count("--gamma is 2.0")) == (1, 1, 1)


@pytest.mark.slow
def test_the_ranks_of_one_machine_listen_on_loopback_alone(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "no-such-interface")
    words = command("ppo_selfplay.py", f"{SMALL} --num-ranks 2 --max-minutes 5")
    with subprocess.Popen(words) as process:
        try:
            wait_until(lambda: process.poll() is not None or Path("run/resume.state").exists())
            family = [launcher := psutil.Process(process.pid), *launcher.children(recursive=True)]
            sockets = [each for member in family for each in member.net_connections()]
        finally:
            process.terminate()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert process.returncode == 143


def shared(process_ids, timeout=60):
    Path("sums").write_bytes(bytes(shared_sums.file_size(len(process_ids))))
    return [shared_sums.SharedSums(Path("sums"), rank, process_ids, timeout) for rank in range(len(process_ids))]


def test_shared_memory_gives_every_rank_each_sum():
    def work(rank, sums):
        return [sums.add_up(np.full(shape, step + rank, "f4")) for step in range(50) for shape in ((), (2, 300))]

    with ThreadPoolExecutor(3) as threads:
        for found in threads.map(work, range(3), shared([os.getpid()] * 3)):
            assert [each.shape for each in found] == [(), (2, 300)] * 50
            assert [set(each.flat) for each in found] == [{3 * step + 3} for step in range(50) for _ in range(2)]


def test_shared_memory_gathers_messages_of_any_length_or_tells_every_rank_that_it_cannot():
    def work(rank, sums):
        lengths = (rank, rank * shared_sums.MOST_BYTES, shared_sums.MOST_BYTES)
        return [sums.gather(bytes([rank]) * length) for length in lengths]

    longest = [bytes([rank]) * shared_sums.MOST_BYTES for rank in range(3)]
    with ThreadPoolExecutor(3) as threads:
        for found in threads.map(work, range(3), shared([os.getpid()] * 3)):
            assert found == [[b"", b"\1", b"\2\2"], None, longest]


def test_shared_memory_does_not_wait_for_a_rank_that_has_gone_or_hangs_or_differs():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        with pytest.raises(RuntimeError, match="rank 1 has timed out"):
            (pair := shared([os.getpid(), other.pid], timeout=0.1))[0].add_up(np.zeros(3))
        with pytest.raises(RuntimeError, match="rank 0 is exchanging something else"):
            pair[1].add_up(np.zeros(4))
        first, _ = shared([os.getpid(), other.pid])
        other.kill()
        with pytest.raises(RuntimeError, match="rank 1 has gone"):
            first.add_up(np.zeros(3))
