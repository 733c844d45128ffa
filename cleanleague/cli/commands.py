"""The scripts as the commands that pip installs."""

import importlib
import importlib.util

from cleanleague.cli.quick_help import answer_help
from cleanleague.util.exits import run_script


def _run(name: str) -> None:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    answer_help(spec.origin)
    script = importlib.import_module(name)
    run_script(lambda: script.main(script.parse_args(script.Args, script.__doc__)))


def pretrain() -> None:
    _run("pretrain")


def ppo_league() -> None:
    _run("ppo_league")


def ppo_selfplay() -> None:
    _run("ppo_selfplay")


def trueskill_eval() -> None:
    _run("trueskill_eval")


def league_eval() -> None:
    _run("league_eval")


def play() -> None:
    _run("play")


def export() -> None:
    _run("export")
