"""Imports what `--env-id` or `--agent` names as `module:name`. Nothing that a checkpoint says may lead here alone."""

import contextlib
import importlib
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from cleanleague.errors import UserError, did_you_mean, require


def is_user_code(name: str) -> bool:
    return ":" in name


def needs_naming(name: str, run: Path) -> bool:
    """Whether a run's config may not import this by itself, since the run may be a stranger's.

    The user's own modules and PettingZoo's games are safe. Whatever came with the run is not, and nor is any other
    library, which has functions that run whatever they find.
    """
    top = name.partition(":")[0].partition(".")[0]
    if not is_user_code(name) or top == "__main__" or re.fullmatch(r"pettingzoo\.\w+\.\w+_v\d+:\w*env", name):
        return False
    if top in sys.stdlib_module_names:
        return True
    if not (spec := PathFinder.find_spec(top, [*sys.path, str(Path.cwd())])):
        return True
    run = run.resolve()
    return any(
        place.is_relative_to(run) or run.is_relative_to(place) or {"site-packages", "dist-packages"} & set(place.parts)
        for place in (Path(each).resolve() for each in spec.submodule_search_locations or [str(spec.origin)])
    )


@contextlib.contextmanager
def keeping_tracebacks() -> Iterator[None]:
    """The scripts take an OSError for trouble with their own folders, and would hide where it came from."""
    try:
        yield
    except OSError as error:
        raise RuntimeError("Your own code raised the error above.") from error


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
        with keeping_tracebacks():
            module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise UserError(f"{module_name} needs the module {error.name}. Install it.") from None
        raise UserError(f"There is no module {module_name}. Run from its folder, or add that to PYTHONPATH.") from None
    local, source = Path(f"{module_name}.py"), getattr(module, "__file__", None)
    require(
        not local.is_file() or (source and Path(source).is_file() and local.samefile(source)),
        f"{local} is hidden by another module called {module_name} ({source or 'built in'}). Rename your file.",
    )
    found = getattr(module, attribute, None)
    require(
        callable(found), f"{module_name} has no function or class {attribute!r}.{did_you_mean(attribute, vars(module))}"
    )
    return found
