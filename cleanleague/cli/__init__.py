"""Flags, the installed commands, and messages on exit."""

from cleanleague.cli.flags import parse_args
from cleanleague.util.command_line import check_range, command_for
from cleanleague.util.exits import run_script

__all__ = ["check_range", "command_for", "parse_args", "run_script"]
