"""A trainer's --help, which has too many flags for one list."""

import argparse
import dataclasses
import shlex
import sys
import typing
from typing import Any, Literal, NoReturn

import docstring_parser

from cleanleague.training.args import RunArgs
from cleanleague.util.command_line import flag


def _help_texts(args_class: type) -> dict[str, str]:
    """Each field's docstring. A class that was typed into a notebook has none."""
    found = (docstring_parser.parse_from_object(kind) for kind in reversed(args_class.__mro__[:-1]))
    return {each.arg_name: each.description for docstring in found for each in docstring.params if each.description}


def show_help(args: Any, description: str | None) -> NoReturn:
    """With the defaults that `args` has, which are those of the game that was named."""
    fields, texts = {each.name: each.type for each in dataclasses.fields(args)}, _help_texts(type(args))
    groups = {str(kind.__doc__): _field_names(kind) for kind in reversed(RunArgs.__bases__[:-1])}
    main, *others = groups.items()
    own = [name for name in fields if name not in _field_names(RunArgs)]
    parser = argparse.ArgumentParser(usage="%(prog)s [flags]", description=description, add_help=False)
    for title, names in [main, ("The algorithm", own), *others]:
        group = parser.add_argument_group(title)
        for name in names:
            value, kind = getattr(args, name), fields[name]
            shown = shlex.join(map(str, value)) or "none" if isinstance(value, tuple) else value
            options: dict[str, Any] = {"help": f"{texts.get(name, '')} (default: {shown})".replace("%", "%%")}
            if isinstance(value, bool) or kind == bool | None:
                options["action"] = argparse.BooleanOptionalAction
            elif typing.get_origin(kind) is Literal:
                options["choices"] = typing.get_args(kind)
            else:
                options |= {"metavar": "X", "nargs": "*" if isinstance(value, tuple) else None}
            group.add_argument(flag(name), **options)
    parser.print_help()
    sys.exit(0)


def _field_names(kind: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(kind)]
