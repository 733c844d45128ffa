"""Speaks of flags and commands in messages, for the layers that do not parse them."""

import dataclasses
import math
import shlex
import shutil
import sys
import typing
from pathlib import Path
from typing import Any, Literal

from cleanleague.util.errors import require, unknown_name

_SCRIPTS = ("pretrain", "ppo_league", "ppo_selfplay", "trueskill_eval", "league_eval", "play", "export")


hints: dict[str, str] = {}  # "carry on" is set once there is work to come back to, and shown if it is cut short.


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def flag_words(field: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(field if value else f"no_{field}")]
    return [flag(field), *map(str, value if isinstance(value, tuple) else [value])]


def check_range(args: object, names: str, lowest: float, highest: float = math.inf, exclusive: bool = False) -> None:
    """Refuse any of the space-separated fields that is set and out of range. `exclusive` rules out `lowest`."""
    wanted = f"{'above' if exclusive else 'at least'} {lowest}" + (f" and at most {highest:,}" * (highest < math.inf))
    for name in names.split():
        given = getattr(args, name)
        for value in given if isinstance(given, tuple) else () if given is None else (given,):
            in_range = lowest <= value <= highest and not (exclusive and value == lowest)
            require(in_range, f"{flag(name)} is {value}, and must be {wanted}.")


@dataclasses.dataclass(frozen=True)
class Range:
    """In a field's `Annotated` type, the arguments of its `check_range`."""

    lowest: float
    highest: float = math.inf
    exclusive: bool = False


def _ranges_in(kind: Any) -> list[Range]:
    return [kind] if isinstance(kind, Range) else [each for part in typing.get_args(kind) for each in _ranges_in(part)]


def check_types(args: Any) -> None:
    """Refuses a value outside its field's range or choices, and turns a program's strings into `Path`s."""
    for field in dataclasses.fields(args):
        value, choices = getattr(args, field.name), typing.get_args(field.type)
        for each in _ranges_in(field.type):
            check_range(args, field.name, *dataclasses.astuple(each))
        if typing.get_origin(field.type) is Literal and value not in choices:
            raise unknown_name(flag(field.name), str(value), map(str, choices))
        if Path in (field.type, *choices) and isinstance(value, str | list | tuple):
            is_many = typing.get_origin(field.type) is tuple
            paths = [Path(each) for each in ([value] if isinstance(value, str) else value)]
            if str not in choices and (is_many or isinstance(value, str)):
                setattr(args, field.name, tuple(paths) if is_many else paths[0])


def plain_values(args: Any) -> dict[str, Any]:
    """The arguments in a form that JSON can hold."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    return {field.name: plain(getattr(args, field.name)) for field in dataclasses.fields(args)}


def command_for(script: str | None = None) -> str:
    """How the user would start this script, or another: with python, or as the command that pip installed."""
    own = Path(sys.argv[0])
    if own.suffix != ".py" and own.name.replace("-", "_") in _SCRIPTS:
        name = (script or own.name).replace("_", "-")
        return name if shutil.which(name) else shlex.quote(str(own.with_name(name)))
    if script and not own.with_name(f"{script}.py").is_file():  # A copy of a trainer may lie anywhere.
        return f"python -m {script}"
    return f"python {shlex.quote(str(own.with_name(f'{script}.py') if script else own))}"
