"""The scripts as the commands that pip installs."""

import importlib
from functools import partial

from cleanleague.util.exits import run_script


def _run(name: str) -> None:
    script = importlib.import_module(name)
    run_script(lambda: script.main(script.parse_args(script.Args, script.__doc__)))


pretrain = partial(_run, "pretrain")
ppo_league = partial(_run, "ppo_league")
ppo_selfplay = partial(_run, "ppo_selfplay")
trueskill_eval = partial(_run, "trueskill_eval")
league_eval = partial(_run, "league_eval")
play = partial(_run, "play")
export = partial(_run, "export")
