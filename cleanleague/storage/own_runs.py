"""What a resume takes from a run's folder, which may be a stranger's, and what only from this user's own records."""

import contextlib
import hashlib
import json
import shlex
import uuid
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from cleanleague.games.flags import SERVER_FLAGS, identity_of, own_bots_in
from cleanleague.storage.run_files import kept_copy, read_config
from cleanleague.util.command_line import flag, flag_words
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.files import cache_folder, write_atomically
from cleanleague.util.user_code import remember_named, was_named

# The flags that send data off the machine, or say where it goes, with their values in a run that sends none.
OUTWARD_FLAGS = {"track": False, "wandb_project_name": "cleanleague", "wandb_entity": None} | SERVER_FLAGS
JAR_FLAGS = ("bots", "clone")


def _config_in(folder: Path) -> dict[str, Any]:
    try:
        return read_config(folder)
    except (UserError, OSError):
        return {}


def _record_path(run_id: object) -> Path:
    return cache_folder() / "own-runs" / hashlib.sha256(repr(run_id).encode()).hexdigest()


def _record_of(run_id: object) -> dict[str, Any]:
    """Empty unless this user has trained that run."""
    try:
        return dict(json.loads(_record_path(run_id).read_bytes()))
    except (OSError, ValueError):
        return {}


def identify_run(folder: Path, resuming: bool) -> tuple[str, str | None]:
    """The run's id and its W&B id. A stranger's run starts with new ones, as does a copy of one's own."""
    run_id = _config_in(folder).get("run_id")
    if resuming and (record := _record_of(run_id)):
        home = Path(record["home"])
        if _config_in(home).get("run_id") != run_id or home.samefile(folder):
            return str(run_id), record["wandb_id"]
    return uuid.uuid4().hex, None


def remember_run(folder: Path, run_id: str, wandb_id: str | None, flags: Mapping[str, Any]) -> None:
    """Notes, outside the run, where this user has chosen to send its data."""
    outward = {name: flags[name] for name in OUTWARD_FLAGS}
    if wandb_id or outward != OUTWARD_FLAGS:
        record = {"home": str(folder.resolve()), "wandb_id": wandb_id, **outward}
        with contextlib.suppress(OSError):  # Then a resume asks for the flags again.
            write_atomically(_record_path(run_id), json.dumps(record))


def _jar_words(flags: Mapping[str, Any], name: str) -> tuple[str, ...]:
    value = flags.get(name)
    return own_bots_in(map(str, value if isinstance(value, list | tuple) else [value]))


def change_jars(flags: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """The flags that name a bot in a jar, with `change` applied to each such word."""

    def changed(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(changed, value))
        return change(value) if own_bots_in([str(value)]) else value

    return {name: changed(flags[name]) for name in JAR_FLAGS if _jar_words(flags, name)}


def _copy_of(word: str, folder: Path) -> str:
    """The word that names the same bot in the run's own copy of its jar."""
    jar, _, class_name = word.rpartition(":")
    return f"{folder / kept_copy(jar, 'jars')}:{class_name}"


def _jar_of(word: str) -> Path:
    return Path(word.rpartition(":")[0]).expanduser()


def saved_flags(folder: Path, given: Collection[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The flags in a run's config that a resume may take. `given` names those that the user has given now."""
    config = read_config(folder)
    saved, record, left_out = config["args"], _record_of(config.get("run_id")), []
    if saved.get("cuda") and "needs_gpu" not in config:  # Earlier versions stored true whether or not it was typed.
        del saved["cuda"]
    for name, harmless in OUTWARD_FLAGS.items():
        if saved.get(name, harmless) not in (harmless, defaults[name], record.get(name, harmless)):
            left_out += flag_words(name, saved[name]) * (name not in given)
            del saved[name]
    if left_out:
        warn(
            f"{folder} was trained with {shlex.join(left_out)}. That is left out, since there is no record on this "
            "machine that you chose it. To use it, add it to the command."
        )
    saved |= change_jars(saved, lambda word: copy if _jar_of(copy := _copy_of(word, folder)).is_file() else word)
    for name in set(JAR_FLAGS).difference(given):
        for word in _jar_words(saved, name):
            words = saved[name] if isinstance(saved[name], list) else [saved[name]]
            require(
                was_named(identity_of(word)),
                f"The run plays {word}, and that jar has changed or is new to this machine. If you trust it, "
                f"add {flag(name)} {shlex.join(map(str, words))}.",
            )
    return dict(saved)


def play_kept_jars(args: Any, given: Collection[str]) -> None:
    """A jar that is named again on a resume stands for the run's copy, if this user has ever named that code."""

    def kept(word: str) -> str:
        copy, named = _copy_of(word, Path(args.resume)), None
        with contextlib.suppress(UserError):  # The original may have gone.
            remember_named(named := identity_of(word))
        if not (_jar_of(copy).is_file() and was_named(identity_of(copy))):
            return word
        if named not in (None, identity_of(copy)):
            warn(f"{word} has changed. The run plays its own copy, {copy}; give the new jar a new name.")
        return copy

    vars(args).update(change_jars({name: value for name, value in vars(args).items() if name in given}, kept))


def keep_jars(folder: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Copies the run's jars into its folder. Returns the flags for its config, which name them as the user did."""
    before = _config_in(folder).get("args", {})
    originals = {_copy_of(word, folder): word for name in JAR_FLAGS for word in _jar_words(before, name)}

    def keep(word: str) -> str:
        if word not in originals and _jar_of(word).is_file():  # The engine's own jar is no file of the user's.
            write_atomically(_jar_of(_copy_of(word, folder)), _jar_of(word).read_bytes())
        return originals.get(word, word)

    return {**flags, **change_jars(flags, keep)}
