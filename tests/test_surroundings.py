"""GPUs that cannot be used, Ctrl-C at awkward moments, and starting Showdown's server. The GPUs are mocks."""

import contextlib
import functools
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from helpers import command, train, wait_until

import ppo_selfplay
from cleanleague import cli
from cleanleague.games.showdown import install, server
from cleanleague.storage.run_folder import read_state
from cleanleague.training import hardware, ranks
from cleanleague.util.errors import UserError

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits ignoring.


@pytest.fixture
def gpu(monkeypatch):
    """The call that makes a tensor on the GPU."""
    monkeypatch.setattr(hardware, "torch", MagicMock(device=torch.device, __version__="2"))
    hardware.torch.get_device_module().device_count.return_value = 2
    return hardware.torch.ones


def test_a_gpu_without_kernels_leaves_training_to_the_cpu_unless_cuda_is_typed(gpu, capsys):
    assert hardware.choose_device(None) == torch.device("cuda")
    gpu.side_effect = RuntimeError(f"{NO_KERNEL}\nFor debugging, consider...")
    with pytest.raises(UserError, match=NO_KERNEL):
        hardware.choose_device(True)
    args = ppo_selfplay.Args(env_id="duel", recurrent=True, total_timesteps=1, max_eval_workers=0)
    league = ppo_selfplay.main(args).league
    assert league.device.type == "cpu"
    assert league.global_step > 0
    assert f"({NO_KERNEL}), so training runs on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize(("others_fault", "device"), [("", "cuda:1"), (NO_KERNEL, "cpu")])
def test_ranks_fall_back_together(gpu, others_fault, device, monkeypatch):
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "gather", lambda value: [others_fault if isinstance(value, str) else value, value])
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert hardware.choose_device(None) == torch.device(device)


def test_a_gpu_that_is_full_at_the_start_is_not_taken_for_an_unsupported_one(gpu):
    gpu.side_effect = RuntimeError("CUDA error: out of memory")
    with pytest.raises(SystemExit, match="GPU's memory is full"):
        cli.run_script(lambda: hardware.choose_device(None))


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("torch.optim.Adam.load_state_dict", torch.OutOfMemoryError("CUDA out of memory."), "GPU's memory is full"),
        ("torch.optim.Adam.load_state_dict", RuntimeError("size mismatch"), "does not fit this run"),
        ("torch.load", MemoryError(), "not enough memory"),
    ],
)
def test_a_lack_of_memory_on_resume_is_not_blamed_on_the_state(where, error, message, monkeypatch):
    train(ppo_selfplay, "--env-id duel --optimizer adam --total-timesteps 1")
    monkeypatch.setattr(where, MagicMock(side_effect=error))
    with pytest.raises(SystemExit, match=message):
        cli.run_script(lambda: train(ppo_selfplay, "--resume run"))


@pytest.mark.slow
@pytest.mark.parametrize("pipe", ["|", "2>&1 |"])
def test_ctrl_c_under_tee_saves_the_run_and_tells_the_terminal_how_to_resume(pipe):
    flags = "--env-id tictactoe --num-steps 4 --snapshot-steps 1000 --max-minutes 3 --max-eval-workers 0 --run-dir run"
    line = f"{shlex.join(command('ppo_selfplay.py', flags))} {pipe} tee log"
    keyboard, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(["bash", "-c", line], preexec_fn=lambda: (heed_ctrl_c(), os.login_tty(terminal))):
        os.close(terminal)
        try:
            wait_until(lambda: len(list(Path("run/pool").glob("main_*"))) > 1)
        finally:
            os.write(keyboard, b"\x03")
        with contextlib.suppress(OSError):  # The terminal has closed.
            while text := os.read(keyboard, 4096):
                shown += text
    os.close(keyboard)
    assert b"Stopped and saved. To carry on: " in shown
    assert shown.rstrip().endswith(b"--resume run")
    assert Path(f"run/models/main_{read_state(Path('run'))['league']['global_step']}.safetensors").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("then", ["sys.exit(1)", "sys.stdin.read()"])
def test_a_showdown_server_that_fails_or_hangs_is_reported_without_calls_that_windows_lacks(then, monkeypatch):
    monkeypatch.delattr(os, "pread")
    monkeypatch.setattr("selectors.DefaultSelector", None)
    monkeypatch.setattr(server, "find_program", lambda name: sys.executable)
    monkeypatch.setattr(server, "server_folder", Path)
    monkeypatch.setattr(server, "START_SECONDS", 2)
    monkeypatch.setattr(server, "_NODE_FLAGS", ("-c", f"import sys; print('its reason', file=sys.stderr); {then}"))
    with pytest.raises(UserError, match=r"did not start.*\nits reason"):
        server.Server()


def test_every_npm_package_is_pinned_with_a_checksum_and_to_no_registry():
    packages = json.loads(Path(install.__file__).with_name("package-lock.json").read_text())["packages"]
    wanted = json.loads(Path(install.__file__).with_name("package.json").read_text())["dependencies"]
    assert packages.pop("")["dependencies"] == wanted == {"pokemon-showdown": install.VERSION}
    assert packages["node_modules/pokemon-showdown"]["version"] == install.VERSION
    assert all("integrity" in package and "resolved" not in package for package in packages.values())
