"""Every command in the README runs, on a tiny budget, and every flag that the docs name exists."""

import dataclasses
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, read_csv, run_command
from torch.distributed.run import get_args_parser

import export
import league_eval
import play
import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from benchmarks.experiments import reproduce
from examples import tune

README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = [
    line.split("  #")[0].strip()
    for block in re.findall(r"```bash\n(.*?)```", README, re.S)
    for line in block.splitlines()
]
BUDGETS = {
    "ppo_league.py": "--total-timesteps 30000 --num-models 2",
    "ppo_selfplay.py": "--total-timesteps 30000 --num-models 2 --max-eval-workers 0",
    "trueskill_eval.py": "--max-games 200",
    "league_eval.py": "--num-games 2",
    "export.py": "",
    "play.py": "--help",  # It serves until it is stopped, so test_play.py starts it.
}
ONE_UPDATE = "--total-timesteps 1 --num-steps 8 --num-bot-envs 4 --num-selfplay-envs 2 --max-eval-workers 0"
MICRORTS_BUDGETS = {
    "pretrain.py": ONE_UPDATE,
    "ppo_league.py": ONE_UPDATE,
    "trueskill_eval.py": "--max-games 4",
}
# `make test` runs these, or their equals in the Makefile, to get this far.
SET_UP = (
    "python3 -m venv .venv",
    "source .venv/bin/activate",
    "pip install -r requirements.txt -e .",
    'python -m pytest -m "not slow"',
)


@pytest.mark.slow
def test_python_commands_and_the_python_example():
    scripts = set()
    for line in COMMANDS:
        if line not in SET_UP and not line.startswith("make "):
            python, script, *flags = shlex.split(line)
            budget = (MICRORTS_BUDGETS if "microrts" in flags else BUDGETS)[script]
            budget += " --bots mcts2" * ("examples.hex:Hex" in flags and "eval" in script)
            result = run_command(script, f"{shlex.join(flags)} {budget}")
            assert (python, result.returncode) == ("python", 0), f"{line}\n{result.stderr}"
            scripts.add(script)
    assert scripts == {*BUDGETS, *MICRORTS_BUDGETS}
    names = [row["name"] for row in read_csv("runs/ratings/slimevolley/leaderboard.csv")]
    assert "baseline" in names
    assert any("/main_" in name for name in names)
    assert Path("runs/ratings/microrts/report.html").is_file()

    (example,) = re.findall(r"```python\n(.*?)```", README, re.S)
    model = next(Path("runs").glob("slimevolley*/models/main_*"))
    scope = {}
    exec(re.sub(r'"runs/[^"]*"', repr(str(model)), example), scope)
    assert scope["done"]


@pytest.mark.slow
def test_make_demo_ends_with_a_leaderboard_and_a_report():
    for name in ("Makefile", "requirements.txt", "pyproject.toml", *BUDGETS, "cleanleague"):
        Path(name).symlink_to(ROOT / name)
    make = ["make", "--assume-old=install-core", f"BIN={Path(sys.executable).parent}", "DEMO_MINUTES=0.01"]
    output = subprocess.run([*make, "demo"], capture_output=True, text=True, check=True).stdout
    assert "baseline (bot)" in output
    assert Path(re.search(r"Report: (.*)", output)[1]).is_file()
    for line in COMMANDS:
        if line.startswith("make "):
            subprocess.run([*shlex.split(line), "--dry-run"], capture_output=True, check=True)


def test_the_docs_name_only_real_flags():
    scripts = (pretrain, ppo_league, ppo_selfplay, trueskill_eval, league_eval, play, export, tune)
    fields = {field.name for script in scripts for field in dataclasses.fields(script.Args)} | {
        "help",
        "prod_mode",
        "logdir",
        "published_agents",
        "window",  # The new idea's.
        "release",  # javac's.
    }
    fields |= {action.dest for action in get_args_parser()._actions}  # torchrun's,
    fields |= {
        "generate",
        "head",
        "address",
        "nodes",
        "ntasks_per_node",
        "cpus_per_task",
        "gpus_per_node",
        "time",
    }  # Ray's and Slurm's.
    fields |= {field.name for field in dataclasses.fields(reproduce.Args)}
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        text = re.sub(r"-m benchmarks.*", "", page.read_text(encoding="utf-8"))
        named = {flag.replace("-", "_").removeprefix("no_") for flag in re.findall(r"(?<![\w-])--([a-z][a-z-]+)", text)}
        assert named <= fields, page
