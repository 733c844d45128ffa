"""Imports what `--env-id` or `--agent` names as `module:name`. Nothing that a checkpoint says may lead here alone."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from cleanleague.util.errors import UserError, did_you_mean, require
from cleanleague.util.files import cache_folder, write_atomically

_CALLED_EXIT = "Your own code called sys.exit(). Remove that call, and end a game by its terminations."
_IMPORTS = ("import_module", "__import__")


def is_user_code(name: str) -> bool:
    return ":" in name.partition("(")[0]  # A game's arguments follow in brackets.


def _script_module() -> str | None:
    """What another process would import the running script as, if it can."""
    script = sys.modules["__main__"]
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    path = Path(getattr(script, "__file__", ""))
    return path.stem if path.suffix == ".py" and re.fullmatch(r"[\w -]+", path.stem) else None


def importable_name(name: str) -> str:
    """`__main__` is another module in every script, so code in the running one goes by its file's name, if it can."""
    module, _, attribute = name.partition(":")
    own, script = _script_module(), sys.modules["__main__"]
    # Without this entry, importing the name would run the script's definitions a second time.
    if attribute and own and module in ("__main__", own) and sys.modules.setdefault(own, script) is script:
        return f"{own}:{attribute}"
    return name


def is_same_code(recorded: str, named: str) -> bool:
    """A release recorded code in the running script as `__main__`, which stands for any module."""
    return recorded in (named, f"__main__:{named.partition(':')[2]}")


def is_in_running_script(name: str) -> bool:
    module, _, attribute = name.partition("(")[0].partition(":")
    found = getattr(sys.modules["__main__"], attribute, None)
    return module in ("__main__", _script_module()) and isinstance(found, type) and found.__module__ == "__main__"


def folder_to_import_from(name: str) -> Path | None:
    """The running script's folder, if `name` lies there and another command would not look there by itself."""
    folder = Path(sys.path[0]).resolve()
    is_there = is_user_code(name) and PathFinder.find_spec(name.partition(":")[0].partition(".")[0], [str(folder)])
    return folder if is_there and folder != Path.cwd().resolve() else None


def _record_of(name: str) -> Path:
    """One for each name and place, since a stranger's module may be called the same as the user's."""
    spec = PathFinder.find_spec(name.partition(":")[0].partition(".")[0], [*sys.path, str(Path.cwd())])
    places = list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    identity = repr((name, sorted({str(Path(place).resolve()) for place in places})))
    return cache_folder() / "named-code" / hashlib.sha256(identity.encode()).hexdigest()


def remember_named(name: str) -> None:
    """Notes, outside any run, that this user has typed the name."""
    if is_user_code(name) or "(" in name:
        with contextlib.suppress(OSError):  # Then it has to be typed again.
            write_atomically(_record_of(name), name)


def was_named(name: str) -> bool:
    return os.access(_record_of(name), os.F_OK)


def needs_naming(name: str) -> bool:
    """Whether a run's config may not import this by itself, since the run may be a stranger's."""
    is_pettingzoos = re.fullmatch(r"pettingzoo\.\w+\.\w+_v\d+:\w*env", name)
    return is_user_code(name) and not (is_pettingzoos or is_in_running_script(name) or was_named(name))


@contextlib.contextmanager
def keeping_tracebacks() -> Iterator[None]:
    """The scripts take an OSError for trouble with their own folders, and would hide where it came from."""
    try:
        yield
    except OSError as error:
        raise RuntimeError("Your own code raised the error above.") from error
    except SystemExit as error:  # It would end the script without a word, and often with a status of 0.
        raise RuntimeError(_CALLED_EXIT) from error


def report_of(error: BaseException) -> str:
    """The traceback of a game that failed. Its last line gives the cause."""
    return "".join(traceback.format_exception(error)) + f"{_CALLED_EXIT}\n" * isinstance(error, SystemExit)


def _search_working_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_named(name: str) -> Any:
    """The module may lie in the working folder. An error inside it keeps its traceback."""
    module_name, _, attribute = name.partition(":")
    require(
        re.fullmatch(r"[\w -]+(\.[\w -]+)*:\w+", name) and not module_name.endswith(".py"),
        f"{name!r} is not of the form module:name. For env() in games/mine.py, write games.mine:env.",
    )
    _search_working_folder()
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


def check_call(function: Any, kwargs: dict[str, Any], *leading: Any) -> None:
    """That a game's factory or class takes these --env-kwargs, and needs no others."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some compiled classes have no signature to check.
        return
    try:
        signature.bind(*leading, **kwargs)
    except TypeError as error:
        unknown = sorted(kwargs.keys() - signature.parameters.keys())
        hint = did_you_mean(unknown[0], signature.parameters) if unknown else ""
        raise UserError(f"its arguments do not fit ({error}).{hint} Give them as in --env-kwargs size=7") from None


def source_digest(*names: str) -> str:
    """A digest of the named modules and of every file of the user's that they import, directly or not.

    A name is `module` or `module:name`. Imports are read from the text, since those inside a function may have run in
    one process and not in another. A lone file's digest is that of its bytes, as stored ledgers have it.
    """
    _search_working_folder()
    named = {name.partition(":")[0] for name in names}
    waiting, seen, files = set(named), set(), {}
    while waiting:
        seen.add(module := waiting.pop())
        file, folders = _locate(module)
        if file and (module in named or _is_users(module, file)):
            files[file.resolve()] = source = file.read_bytes()
            if file.suffix == ".py" and _is_users(module, file):
                waiting |= _imports(source, module if folders else module.rpartition(".")[0], file.parent)
        waiting = (waiting | {module.rpartition(".")[0]}) - seen - {""}
    sources = sorted((file.name, source) for file, source in files.items() if source or file.name != "__init__.py")
    return hashlib.sha256(sources[0][1] if len(sources) == 1 else repr(sources).encode()).hexdigest()[:16]


def _is_users(module: str, file: Path) -> bool:
    is_ours = module.partition(".")[0] == "cleanleague"
    is_installed = {"site-packages", "dist-packages"} & {*file.parts}
    return not (is_installed or file.is_relative_to(sysconfig.get_path("stdlib")) or is_ours)


def _locate(module: str) -> tuple[Path | None, list[str]]:
    """A module's file, and its folders if it is a package. Nothing is imported."""
    package, _, last = module.rpartition(".")
    if loaded := sys.modules.get(module):
        known = getattr(loaded, "__dict__", {})
        file, folders = known.get("__file__"), known.get("__path__")
    elif spec := PathFinder.find_spec(last, _locate(package)[1]) if package else importlib.util.find_spec(last):
        file, folders = spec.has_location and spec.origin, spec.submodule_search_locations
    else:
        return None, []
    return Path(file) if file and Path(file).is_file() else None, list(folders or ())


def _imports(source: bytes, package: str, folder: Path) -> set[str]:
    """The modules that a file may import. Where a name is computed, that is every module that it could stand for."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # A file that cannot be imported imports nothing.
        return set()
    written = []
    for node in nodes:
        match node:
            case ast.Import(names=aliases):
                written += [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                written += ["." * level + f"{module}." * bool(module) + alias.name for alias in aliases]
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[name, *_]) if called in _IMPORTS:
                start = re.match(r"f?'([\w.]*)", ast.unparse(name))
                written.append((start[1] if start else "") + "*" * (not isinstance(name, ast.Constant)))
    found = set()
    for text in written:
        with contextlib.suppress(ImportError):  # A relative import outside any package.
            parent, dot, last = importlib.util.resolve_name(text, package).rpartition(".")
            if last.endswith("*"):
                inside = pkgutil.iter_modules(_locate(parent)[1] if parent else [str(folder)])
                parent, dot = (parent, dot) if parent else (package, "." * bool(package))
                found |= {parent, *(parent + dot + each.name for each in inside if each.name.startswith(last[:-1]))}
            else:
                found.add(parent + dot + last)
    return found
