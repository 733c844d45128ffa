"""Flags, the installed commands, and messages on exit."""

from cleanleague.cli.flags import parse_args, parse_flags, split_flags
from cleanleague.util.command_line import check_range, command_for, flag, hints, plain_values
from cleanleague.util.exits import run_script

__all__ = [
    "check_range",
    "command_for",
    "flag",
    "hints",
    "parse_args",
    "parse_flags",
    "plain_values",
    "run_script",
    "split_flags",
]
