"""The wheel, the installed commands, a copied trainer and --help."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, TINY, evaluate, read_csv, save_player
from packaging.requirements import Requirement

import league_eval
import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from cleanleague.cli import commands
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.errors import UserError

SCRIPTS = [pretrain, ppo_league, ppo_selfplay, trueskill_eval, league_eval]


def run(*words, **settings):
    result = subprocess.run(list(map(str, words)), env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_the_wheel_has_every_file_and_its_commands_run_outside_the_checkout():
    shutil.copytree(ROOT / "cleanleague", "source/cleanleague", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "pretrained", "source/pretrained")
    for path in [*ROOT.glob("*.py"), *(ROOT / name for name in ("pyproject.toml", "README.md", "LICENSE"))]:
        shutil.copy(path, "source")
    wanted = {path.relative_to("source").as_posix() for path in Path("source/cleanleague").rglob("*.*")}
    wanted |= {f"pretrained/{path.name}" for path in ROOT.glob("pretrained/*.safetensors")}
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source")
    (wheel,) = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert wanted <= set(archive.namelist())
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--target", "site", wheel)
    settings = {"PYTHONPATH": str(Path("site").resolve()), "PATH": f"{Path('site/bin').resolve()}:{os.environ['PATH']}"}
    for script in SCRIPTS:
        assert "--env-id" in run(script.__name__.replace("_", "-"), "--help", **settings).stdout
    flags = f"{TINY} --env-id tictactoe --total-timesteps 500 --max-eval-workers 0 --run-dir run".split()
    rate = run("ppo-league", *flags, **settings).stdout.partition("To rate the checkpoints: ")[2].split()
    assert rate == ["trueskill-eval", "--models-dir", "run"]
    run(*rate, "--bots", "block_win", "--max-games", "20", **settings)
    assert "block_win" in {row["name"] for row in read_csv("run/ratings/tictactoe/leaderboard.csv")}
    assert "--port" in run("cleanleague-play", "--help", **settings).stdout
    run("cleanleague-export", "pretrained/slimevolley_league.safetensors", **settings)
    assert Path("slimevolley_league.onnx").is_file()
    run("league-eval", "--evals", "pretrained/slimevolley_league.safetensors", "random", "--num-games", "2", **settings)
    assert read_csv("ratings/slimevolley/leaderboard.csv")[0]["name"] == "slimevolley_league"


def test_a_shipped_agent_is_found_from_any_folder_unless_that_folder_has_its_own():
    path = Path("pretrained/slimevolley_league.safetensors")
    assert load_checkpoint(path).key == load_checkpoint(ROOT / path).key
    save_player("models/mine.safetensors", "slimevolley")
    evaluate(league_eval, f"--models-dir models --evals mine {path} --num-games 2")
    assert len(read_csv("models/ratings/slimevolley/leaderboard.csv")) == 2
    with pytest.raises(UserError, match="no checkpoint file at elsewhere"):
        load_checkpoint("elsewhere" / path)
    own = save_player(path)
    assert load_checkpoint(path).key == own.key


def test_the_demo_installs_only_the_dependencies_and_each_has_a_pin():
    def commands(*words):
        return run("make", "--dry-run", "-C", ROOT, f"VENV={Path('new').absolute()}", *words).stdout

    assert re.findall("pip install (.*)", commands("demo")) == ["-c requirements.txt -e ."]
    assert "pip install -r requirements.txt" in commands("lint")
    assert re.search(r"torch --index-url \S+/cpu\n.* -e \.", commands("demo", "TORCH=cpu"))
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.M))
    for needed in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins[needed.name] in needed.specifier


@pytest.mark.slow
def test_a_trainer_that_was_copied_and_edited_runs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    text = (ROOT / "ppo_league.py").read_text()
    text = text.replace(
        "    num_steps: Count", '    grudge: float = 0.5\n    """a flag of my own"""\n    num_steps: Count'
    )
    text = text.replace(
        "    coin = league.rng.random()\n", "    Path('mine').write_text(str(args.grudge))\n    coin = 1\n"
    )
    Path("my idea").mkdir()
    Path("my idea/idea.py").write_text(text)
    assert "a flag of my own" in run(sys.executable, "my idea/idea.py", "--help").stdout
    flags = f"{TINY} --env-id tictactoe --total-timesteps 500 --num-models 1 --grudge 0.25".split()
    run(sys.executable, "my idea/idea.py", *flags)
    assert Path("mine").read_text() == "0.25"
    assert len(list(Path("runs").glob("tictactoe__idea__1__*/anchors.csv"))) == 1


@pytest.mark.parametrize("script", SCRIPTS)
def test_an_installed_command_runs_its_script(script, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.__name__, "--help"])
    with pytest.raises(SystemExit) as ending:
        getattr(commands, script.__name__)()
    assert ending.value.code == 0
    assert " ".join(script.__doc__.split()[:4]) in capsys.readouterr().out
