import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
from helpers import (
    TINY,
    command,
    comparable,
    make_league,
    open_run,
    query,
    read_csv,
    run_command,
    save_player,
    scalars,
    train,
    train_args,
    without_rates,
)

import cleanleague
import ppo_league
import ppo_selfplay
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.training.league import League
from cleanleague.training.run import Run
from cleanleague.util.errors import UserError

SHORT = "--env-id duel --phase-steps 200 --total-timesteps 5000"


def test_resume_restores_everything_after_the_folder_has_moved():
    save_player("rival.safetensors", action=2)
    save_player("start.safetensors", seed=4)
    files = "--opponents rival.safetensors --pretrain start.safetensors"
    first = train(ppo_league, f"{SHORT} {files} --max-pool-size 5 --gamma 0.9 --no-anneal-lr --clip-coef 0.5")
    shutil.move("run", "new place é")
    Path("rival.safetensors").unlink()
    Path("start.safetensors").unlink()

    args = train_args(ppo_league, "--resume 'new place é'")
    assert vars(args) == vars(first.args) | {"resume": Path("new place é")}
    league = League(args, ppo_league.Agent)
    ppo_league.add_learners(args, league)
    with open_run(league) as run:
        assert without_rates(league.state()) == without_rates(first.league.state())
        assert league.payoff.record("main", "fixed1_rival").games > 0
        assert league.learners[1].resets > 0
        assert len(league.snapshots) == 5
        assert run.seconds >= first.seconds
        for name in league.pool():
            ours, theirs = (each.roster.members[name].network.state_dict() for each in (league, first.league))
            assert comparable(ours) == comparable(theirs)
    assert train(ppo_league, "--resume 'new place é' --total-timesteps 7e3").league.global_step >= 7000


def test_a_crash_resumes_with_ledger_models_and_curves_at_the_saved_step():
    args, league = make_league("--total-timesteps 1e6")
    with pytest.raises(ZeroDivisionError), open_run(league) as run:
        for _ in range(6):
            ppo_league.train_once(args, run, league.learners[0])
        run.save_models(league.learners[:1])
        saved_step, state = league.global_step, Path("run/resume.state").read_bytes()
        saved_games = query("run/ledger.sqlite", "SELECT * FROM games")
        for _ in range(6):
            ppo_league.train_once(args, run, league.learners[0])
        league.snapshot(league.learners[0])
        run._log()
        run._save()
        raise ZeroDivisionError
    Path("run/resume.state").write_bytes(state)  # As if the last save had been cut short,
    model = Path(f"run/models/main_{saved_step}.safetensors")
    key = load_checkpoint(model).key
    model.unlink()  # and the model never written.

    assert train(ppo_league, f"--resume run --total-timesteps {saved_step}").league.global_step == saved_step
    assert query("run/ledger.sqlite", "SELECT * FROM games") == saved_games
    assert load_checkpoint(model).key == key
    assert [path.name for path in Path("run/pool").iterdir()] == ["main_0.safetensors"]
    assert scalars("run")["losses/entropy"] == []


def test_num_models_are_evenly_spaced_and_end_with_the_final_weights():
    final = train(ppo_league, f"{SHORT} --num-models 4").league.global_step
    steps = sorted(load_checkpoint(path).global_step for path in Path("run/models").glob("main_*"))
    assert steps == pytest.approx([1350, 2600, 3850, 5100], abs=110)
    assert steps[-1] == final
    assert {path.stem for path in Path("run/models").glob("[el]*")} == {f"exploiter1_{final}", f"league1_{final}"}


def test_max_minutes_drives_the_schedules(monkeypatch):
    monkeypatch.setattr(Run, "seconds", property(lambda run: 6.0 * (run.league.learners[0].decisions // 64) + 1e-9))
    run = train(ppo_selfplay, "--env-id duel --max-minutes 1 --num-models 2 --learning-rate 0.01")
    assert run.args.total_timesteps is None
    assert [rate for _, rate in scalars("run")["charts/learning_rate"]] == pytest.approx(
        [n / 1000 for n in range(10, 0, -1)]
    )
    assert len(list(Path("run/models").iterdir())) == 2


def test_a_non_default_network_plays_by_path_alone():
    league = train(ppo_selfplay, f"{TINY} --hidden-sizes 20 9 5 --action-repeat 7 --total-timesteps 1").league
    shutil.copy(f"run/models/main_{league.global_step}.safetensors", "alone.safetensors")
    shutil.rmtree("run")
    policy, obs = cleanleague.load_policy("alone.safetensors"), torch.randn(70, 12)
    actions = league.learners[0].network(obs)[0].argmax(1)
    assert len(set(actions[::7].tolist())) > 1
    assert [policy.predict(row) for row in obs.numpy()] == [
        league.game.original_action(actions[n - n % 7]) for n in range(70)
    ]
    with pytest.raises(UserError, match="NaN"):
        policy.predict([float("nan")] * 12)


def test_a_limit_given_on_resume_replaces_the_saved_one():
    first = train(ppo_league, SHORT)
    resumed = train(ppo_league, f"--resume run --max-minutes {(first.seconds + 2) / 60}")
    assert resumed.league.global_step > first.league.global_step
    args = train_args(ppo_league, "--resume run --total-timesteps 1e9")
    assert (args.total_timesteps, args.max_minutes) == (10**9, None)


def test_the_live_panel_fits_80_columns(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", "80")
    step = train(ppo_league, SHORT).league.global_step
    output = capsys.readouterr().out
    assert re.search(rf"100%  step {step:,}  [\d,]+ steps/s  0:00:00 left", output)
    assert "exploiter1" in output


@pytest.mark.slow
def test_checkpoints_are_rated_in_the_background_at_their_own_step():
    flags = f"{TINY} --num-bot-envs 2 --total-timesteps 30000 --num-models 3"
    train(ppo_league, flags)
    assert "charts/trueskill" not in scalars("run")
    Path("anchors.csv").write_text("name,mu,sigma\nrandom,5,1\nbaseline,40,1\nsomeone,1,1\n")
    train(ppo_selfplay, f"{flags} --max-eval-workers 1 --anchors anchors.csv --run-dir anchored")
    assert read_csv("anchored/anchors.csv") == [
        {"name": "random", "mu": "5.0", "sigma": "1.0"},
        {"name": "baseline", "mu": "40.0", "sigma": "1.0"},
    ]
    assert [value for _, value in scalars("anchored")["charts/trueskill_mu"]] == pytest.approx([5] * 3, abs=4)

    for _ in range(2):  # The first resume rates what is left, and the second finds nothing left.
        train(ppo_league, "--resume run --max-eval-workers 1")
        curves = scalars("run")
        steps = sorted(load_checkpoint(path).global_step for path in Path("run/models").glob("main_*"))
        for tag in ("charts/trueskill", "eval/baseline/win_rate", "eval/random/score"):
            assert [step for step, _ in curves[tag]] == steps
        assert query("run/ledger.sqlite", "SELECT COUNT(*) FROM games WHERE training_step IS NULL") == [(5 * 4 * 100,)]
    assert curves["eval/baseline/score"][0][1] < -4
    assert {"charts/SPS", "charts/episodic_return", "losses/approx_kl", "win_rate/baseline"} <= curves.keys()
    assert {
        "exploiter1/charts/trueskill",
        "exploiter1/win_rate/exploiter1_target",
        "league1/losses/entropy",
    } <= curves.keys()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_leaves_no_process(stop):
    flags = f"{TINY} --run-dir run --total-timesteps 1e9 --num-models 50000 --phase-steps 2000 --no-cuda"
    with subprocess.Popen(
        command("ppo_league.py", flags), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as process:
        try:
            while len(list(Path("run/models").glob("main_*"))) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            children = psutil.Process(process.pid).children(recursive=True)
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # Ctrl-C reaches the workers too.
            output = process.communicate(timeout=10)[0].decode()
        finally:
            process.kill()
    assert children
    alive = psutil.wait_procs(children, timeout=1)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    if stop != signal.SIGKILL:
        assert process.returncode == 128 + stop
        assert "--resume run" in output
        assert "Traceback" not in output
    reached = max(load_checkpoint(path).global_step for path in Path("run/models").glob("main_*"))
    run = train(ppo_league, "--resume run --total-timesteps 1 --max-eval-workers 0")
    assert run.league.global_step >= reached
    further = run.league.global_step + 1
    assert train(ppo_league, f"--resume run --total-timesteps {further}").league.global_step >= further


def test_nan_weights_stop_the_run_before_they_overwrite_anything():
    args, league = make_league()
    with pytest.raises(UserError, match="no longer finite"), open_run(league) as run:
        state = Path("run/resume.state").read_bytes()
        league.learners[0].network.critic[0].bias.data[0] = float("nan")
        ppo_league.train_once(args, run, league.learners[0])
    assert Path("run/resume.state").read_bytes() == state


def test_a_folder_in_use_or_already_used_is_refused():
    _, league = make_league()
    with open_run(league), pytest.raises(UserError, match="Another trainer"):
        train(ppo_league, "--resume run")
    with pytest.raises(UserError, match="already holds a run"):
        train(ppo_league, SHORT)


def test_resume_never_silently_starts_afresh():
    with pytest.raises(UserError, match="not a run"):
        train(ppo_league, "--resume nowhere")
    train(ppo_league, SHORT)
    with pytest.raises(UserError, match="flags that this script lacks"):
        train(ppo_selfplay, "--resume run")
    with pytest.raises(UserError, match="--hidden-sizes cannot change"):
        train(ppo_league, "--resume run --hidden-sizes 3")
    with pytest.raises(UserError, match="same folder"):
        train(ppo_league, "--resume run --run-dir elsewhere")
    next(Path("run/pool").iterdir()).unlink()
    with pytest.raises(UserError, match="missing from the run"):
        train(ppo_league, "--resume run")
    state = Path("run/resume.state")
    torch.save(torch.load(state) | {"format_version": 99}, state)
    with pytest.raises(UserError, match="format version 99"):
        train(ppo_league, "--resume run")
    state.write_bytes(state.read_bytes()[:5000])
    with pytest.raises(UserError, match="damaged"):
        train(ppo_league, "--resume run")
    state.unlink()
    with pytest.raises(UserError, match=r"no resume\.state"):
        train(ppo_league, "--resume run")


@pytest.mark.slow
def test_the_default_folder_and_its_config():
    result = run_command(
        "ppo_selfplay.py", f"{TINY} --env-id SlimeVolley-v0 --total-timesteps 1e3 --max-eval-workers 0"
    )
    (folder,) = Path("runs").glob("slimevolley__ppo_selfplay__1__*")
    config = json.loads((folder / "config.json").read_text())
    assert (config["format_version"], config["args"]["total_timesteps"]) == (1, 1000)
    assert config["versions"]["torch"] == torch.__version__
    assert (result.returncode, result.stderr, len(result.stdout.splitlines())) == (0, "", 3)
