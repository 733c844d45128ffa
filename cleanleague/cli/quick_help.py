"""Answers an installed command's --help before its script's imports, which take seconds."""

import ast
import contextlib
import sys
import types
from pathlib import Path

_OWN_QUICK_MODULES = ("cli", "cli.trainer", "games.flags", "rating.args", "training.args")
_QUICK_MODULES = {"tyro.conf", *(f"cleanleague.{name}" for name in _OWN_QUICK_MODULES)}


def _is_needed(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module in _QUICK_MODULES | sys.stdlib_module_names
    return isinstance(statement, ast.ClassDef) and statement.name == "Args"


def answer_help(script: str) -> None:
    """Runs only the script's `Args`. If that needs more of the script, it returns, and the script answers later."""
    if not {"-h", "--help"} & set(sys.argv[1:]):
        return
    with contextlib.suppress(Exception):
        tree = ast.parse(Path(script).read_bytes())
        module = sys.modules["_args_alone"] = types.ModuleType("_args_alone")
        module.__file__ = script  # tyro reads each flag's help from the source.
        exec(compile(ast.Module(list(filter(_is_needed, tree.body)), []), script, "exec"), vars(module))
        module.parse_args(module.Args, ast.get_docstring(tree))
