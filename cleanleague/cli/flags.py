"""Turns a command line into a script's Args."""

import ast
import contextlib
import decimal
import math
import sys
import typing
from collections.abc import Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import TypeVar

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from cleanleague.games.flags import TrainerGameFlags, game_flags
from cleanleague.util.command_line import flag, flag_words
from cleanleague.util.errors import UserError, require

ArgsT = TypeVar("ArgsT")

_ALIASES = {"prod_mode": "track"}
_MAY_BE_PATHS = ("anchors", "evals", *(name for name, each in game_flags(TrainerGameFlags()).items() if each.files))
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_registry = ConstructorRegistry()


def _whole_number(text: str) -> int:
    try:
        number = decimal.Decimal(text)
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"{text!r} is not a whole number, such as 100, 1e8 or 100_000_000")


@_registry.primitive_rule
def _accept_exponents(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[int] | None:
    if info.type is not int:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: _whole_number(words[0]),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    )


def _listed(words: list[str]) -> list[str]:
    """A W&B sweep passes several values as one word, such as `[64, 64]`."""
    if len(words) == 1 and words[0].startswith("["):
        with contextlib.suppress(ValueError, SyntaxError):
            return [str(value) for value in ast.literal_eval(words[0])]
    return words


def split_flags(args_class: type, argv: Sequence[str]) -> dict[str, list[str]]:
    """The words given for each field, with every spelling of a switch reduced to `true` or `false`."""
    kinds = typing.get_type_hints(args_class)
    switches = {name for name, kind in kinds.items() if kind in (bool, bool | None)}
    given: dict[str, list[str]] = {}
    name = ""
    for word in argv:
        if (word.startswith("--") and " " not in word.partition("=")[0]) or word == "-h":
            spelled, equals, value = word.lstrip("-").partition("=")
            name = "help" if word == "-h" else spelled.replace("-", "_")
            require(
                name not in given or "tuple" not in str(kinds.get(name)),
                f"{flag(name)} is given twice. List all of its values after one {flag(name)}.",
            )
            given.pop(name, None)  # The last spelling wins.
            given[name] = [value] if equals else []
        else:
            require(name, f"{word!r} belongs to no flag. Put a flag before it; --help lists them.")
            given[name].append(word)
    flags = {}
    for name, words in given.items():
        for word in words if "Path" in str(kinds.get(name)) or name in _MAY_BE_PATHS else ():
            try:
                Path(word).expanduser()
            except RuntimeError:
                raise UserError(f"{word!r} names the home of no user. Write ~/ for yours, or ./ before it.") from None
        bare = _ALIASES.get(name.removeprefix("no_"), name.removeprefix("no_"))
        if bare in switches:
            truth = _TRUTH.get(" ".join(words).lower() or "true")
            require(truth is not None, f"{flag(name)} takes true, false or nothing, not {' '.join(words)!r}.")
            flags[bare] = [str(truth != name.startswith("no_")).lower()]
        else:
            flags[name] = _listed(words) if "tuple" in str(kinds.get(name)) else words
    return flags


def parse_flags(defaults: ArgsT, flags: Mapping[str, list[str]], description: str | None) -> ArgsT:
    argv, kinds = [], typing.get_type_hints(type(defaults))
    for name, words in flags.items():
        if kinds.get(name) == bool | None:  # For tyro, a switch that may be unset takes a value.
            argv += [flag(name), words[0].title()]
        elif isinstance(getattr(defaults, name, None), bool):
            argv.append(flag(name if words == ["true"] else f"no_{name}"))
        elif len(words) == 1 and words[0].startswith("--"):  # Flags for another script.
            argv.append(f"{flag(name)}={words[0]}")
        else:
            argv += [flag(name), *words]
    args = tyro.cli(type(defaults), args=argv, default=defaults, description=description, registry=_registry)
    for name, value in vars(args).items():
        values = value if isinstance(value, tuple) else (value,)
        require(all(math.isfinite(v) for v in values if isinstance(v, float)), f"{flag(name)} must be a finite number.")
        expanded = tuple(v.expanduser() if isinstance(v, Path) else v for v in values)
        setattr(args, name, expanded if isinstance(value, tuple) else expanded[0])
    return args


def parse_args(args_class: type[ArgsT], description: str | None, argv: Sequence[str] | None = None) -> ArgsT:
    argv = sys.argv[1:] if argv is None else argv
    if any(each.default is each.empty for each in signature(args_class).parameters.values()):
        # It takes a MODEL, which belongs to no flag.
        optional = [name for name, kind in typing.get_type_hints(args_class).items() if kind == bool | None]
        spelled = {flag_words(name, on)[0]: f"{flag(name)}={on}" for name in optional for on in (True, False)}
        argv = [spelled.get(word.replace("_", "-"), word) for word in argv]
        return tyro.cli(args_class, args=argv, description=description, registry=_registry)
    return parse_flags(args_class(), split_flags(args_class, argv), description)
