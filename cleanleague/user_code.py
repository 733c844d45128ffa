"""Imports what `--env-id` or `--agent` names as `module:name`. Nothing that a checkpoint says may lead here alone."""

import importlib
import sys
from pathlib import Path
from typing import Any

from cleanleague.errors import UserError, did_you_mean, require


def is_user_code(name: str) -> bool:
    return ":" in name


def import_named(name: str) -> Any:
    """The module may lie in the working folder. An error inside it keeps its traceback."""
    module_name, _, attribute = name.partition(":")
    require(
        all(part.isidentifier() for part in (*module_name.split("."), attribute)) and not module_name.endswith(".py"),
        f"{name!r} is not of the form module:name. For env() in games/mine.py, write games.mine:env.",
    )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise UserError(f"{module_name} needs the module {error.name}. Install it.") from None
        raise UserError(f"There is no module {module_name}. Run from its folder, or add that to PYTHONPATH.") from None
    found = getattr(module, attribute, None)
    require(
        callable(found), f"{module_name} has no function or class {attribute!r}.{did_you_mean(attribute, vars(module))}"
    )
    return found
