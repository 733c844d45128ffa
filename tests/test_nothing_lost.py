"""Kills, signals, full disks and scripts that run side by side."""

import errno
import functools
import os
import random
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import (
    command,
    comparable,
    evaluate,
    make_league,
    open_run,
    query,
    read_csv,
    save_player,
    scalars,
    train,
    wait_until,
)

import league_eval
import ppo_league
import trueskill_eval
from benchmarks.robustness import kills
from cleanleague import cli
from cleanleague.games.boards.batch import BoardBatch
from cleanleague.rating import entrants
from cleanleague.storage.ledger import Ledger
from cleanleague.storage.run_folder import RunFolder
from cleanleague.util.errors import UserError


@pytest.mark.slow
def test_a_few_kills_at_random_moments():
    dice = random.Random(0)
    kills.kill_training(Path("run"), 3, dice)
    train(ppo_league, "--resume run --total-timesteps 1 --max-eval-workers 0")  # It writes the final models.
    kills.kill_tournaments(Path("run"), 1, dice)


@pytest.mark.parametrize("again", ["--resume run", "--env-id duel --total-timesteps 500"])
def test_a_run_that_died_before_its_first_save_starts_again(again, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "write_state", lambda *_: 1 / 0)
        train(ppo_league, "--env-id duel --total-timesteps 500")
    assert Path("run/pool/main_0.safetensors").exists()
    run = train(ppo_league, again)
    assert (run.path, run.league.game.name) == (Path("run"), "duel")
    assert run.league.global_step >= 500


def test_a_stop_in_the_middle_of_a_rollout_books_its_games_in_both_places(monkeypatch):
    choose_opponent = ppo_league.choose_opponent

    def stop_soon(args, league, learner):
        if league.global_step and len(learner.episodes) > 3:
            signal.raise_signal(signal.SIGTERM)
        return choose_opponent(args, league, learner)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ppo_league, "choose_opponent", stop_soon)
        train(ppo_league, kills.TRAINING)
    assert kills.check_run(Path("run")) > 0


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_evaluator_prints_the_command_that_carries_on(stop):
    words, ledger = command("league_eval.py", "--env-id tictactoe --bots all --num-games 1e7"), "ledger.sqlite"
    heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits ignoring.
    words += ["--output-dir", "my ratings"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        try:
            path = Path("my ratings/tictactoe", ledger)
            wait_until(lambda: path.exists() and path.stat().st_size > 100_000)
            process.send_signal(stop)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + stop
    assert shlex.split(errors.partition("To carry on: python ")[2]) == words[1:]
    assert kills.check_distinct(path) > 500


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("where", [(BoardBatch, "recv"), (Ledger, "add")])
@pytest.mark.parametrize("swallowed", [False, True])
def test_a_signal_that_compiled_code_disguises_or_swallows_still_stops(stop, where, swallowed, monkeypatch, capsys):
    original = getattr(*where)

    def interrupted(*arguments):
        monkeypatch.setattr(*where, original)
        try:
            signal.raise_signal(stop)
        except KeyboardInterrupt as interrupt:
            if not swallowed:
                raise SystemError("returned a result with an exception set") from interrupt
        return original(*arguments)

    monkeypatch.setattr(*where, interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit) as stopped:
            cli.run_script(lambda: evaluate(league_eval, "--env-id tictactoe --bots all --num-games 2000"))
    finally:
        signal.signal(signal.SIGINT, before)
    assert stopped.value.code == 128 + stop
    assert capsys.readouterr().err.startswith("Interrupted.")


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_good_state(network):
    Path("disk").mkdir()
    trainer = shlex.join(
        command("ppo_league.py", f"{kills.TRAINING} --num-models 1e7 --max-eval-workers 0 --run-dir disk/run")
    )
    script = f"mount -t tmpfs -o size=400k none disk && {trainer}; code=$?; cp -r disk/run run; exit $code"
    result = subprocess.run([*network, "unshare", "--mount", "sh", "-c", script], capture_output=True, text=True)
    message, how_to_resume = result.stderr.splitlines()
    assert result.returncode == 1
    assert "disk has room" in message
    assert how_to_resume.endswith("--resume disk/run")
    assert kills.check_run(Path("run")) > 0


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_leaves_a_run_that_resumes(monkeypatch):
    fsync = os.fsync
    for writes in range(2, 24, 2):  # A file and its folder each.
        left = iter(range(writes))

        def fill_up(descriptor, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", fill_up)
            train(ppo_league, f"{kills.TRAINING} --num-models 1e7 --run-dir {writes}")
        step = kills.check_run(Path(str(writes)))
    assert step > 0


def test_a_loss_that_is_not_finite_stops_the_run_though_the_weights_are():
    args, league = make_league()
    with pytest.raises(UserError, match="losses of main are no longer finite"), open_run(league) as run:
        before = {path: path.read_bytes() for path in Path("run").rglob("*.s*")}
        ppo_league.collect_rollout(args, run, league.learners[0])
        run.finish_update(league.learners[0], {"losses/value_loss": float("inf")})
    assert {path: path.read_bytes() for path in Path("run").rglob("*.s*")} == before


@pytest.mark.slow
def test_resuming_one_state_gives_one_run_whatever_the_workers():
    flags = "--env-id duel --num-bot-envs 2 --phase-steps 200 --lock-step --no-anneal-lr"
    train(ppo_league, f"{flags} --total-timesteps 1500")
    states = []
    for workers in (0, 2):
        shutil.copytree("run", f"copy{workers}")
        run = train(ppo_league, f"--resume copy{workers} --total-timesteps 3000 --num-workers {workers}")
        states.append(comparable(run.league.state()))
    assert states[0] == states[1]
    assert query("copy0/ledger.sqlite", "SELECT * FROM games") == query("copy2/ledger.sqlite", "SELECT * FROM games")
    assert scalars("copy0")["losses/entropy"] == scalars("copy2")["losses/entropy"]


@pytest.mark.slow
def test_a_run_is_rated_while_it_trains_and_prunes_its_pool(capsys):
    words = command("ppo_league.py", f"{kills.TRAINING} --num-models 0 --max-eval-workers 0 --run-dir run")
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as trainer:
        try:
            wait_until(lambda: len(list(Path("run/pool").glob("*.safetensors"))) >= 4)
            boards = []
            for _ in range(3):
                evaluate(trueskill_eval, "--models-dir run --highest-sigma 9")
                boards.append({row["name"] for row in read_csv("run/ratings/tictactoe/leaderboard.csv")})
            assert trainer.poll() is None
        finally:
            trainer.kill()
    assert boards[0] != boards[2]
    assert "Skipped" not in capsys.readouterr().err


@pytest.mark.parametrize("moment", ["_paths_under", "require_size"])
def test_a_snapshot_that_is_pruned_just_before_it_is_read_is_passed_over(moment, monkeypatch, capsys):
    save_player("models/kept.safetensors", action=3)
    save_player("models/pruned.safetensors", seed=1)
    if moment == "_paths_under":
        listed = entrants._paths_under(Path("models"))
        monkeypatch.setattr(entrants, moment, lambda _: Path("models/pruned.safetensors").unlink() or listed)
    else:  # It was there when the reader first looked.
        monkeypatch.setattr(Path, "is_file", lambda path: (path.stem == "pruned" and path.unlink()) or True)
    evaluate(trueskill_eval, "--models-dir models --bots low --max-games 10")
    assert {row["name"] for row in read_csv("models/ratings/duel/leaderboard.csv")} == {"kept", "low"}
    assert capsys.readouterr().err == ""
