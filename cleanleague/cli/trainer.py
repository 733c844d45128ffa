"""A trainer's command line. A flag's value comes from there, or else a resumed run, the game, or the script."""

import argparse
import dataclasses
import shlex
import sys
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import docstring_parser

from cleanleague.cli.flags import parse_flags, split_flags
from cleanleague.cli.torchrun import launch, shared_args
from cleanleague.games import load_game
from cleanleague.games.flags import fallback_flags, options_of
from cleanleague.games.names import check_recorded_kwargs, is_registry_id, words_of
from cleanleague.networks import has_fixed_layers
from cleanleague.storage.own_runs import play_kept_jars, saved_flags
from cleanleague.storage.run_files import holds_training, read_config
from cleanleague.training.args import FIXED_ON_RESUME, RunArgs, RunArgsT
from cleanleague.training.defaults import BEFORE_THE_FLAG, REMOVED_FLAGS, script_defaults, without_removed_flags
from cleanleague.training.hardware import count_ranks
from cleanleague.training.ranks import under_torchrun
from cleanleague.util import errors
from cleanleague.util.command_line import flag
from cleanleague.util.errors import require, warn
from cleanleague.util.user_code import importable_name, is_user_code, needs_naming, remember_named

Flags = Mapping[str, list[str]]
_TYPED_MATTERS = {"num_ranks", "agent", "hidden_sizes"}  # These act otherwise when they count as typed.


def show_help(args: Any, description: str | None) -> NoReturn:
    """The flags are too many for one list, so they come in groups, with the defaults of the game that was named."""
    fields = {each.name: each.type for each in dataclasses.fields(args)}
    docs = map(docstring_parser.parse_from_object, reversed(type(args).__mro__[:-1]))  # A notebook's class has none.
    texts = {each.arg_name: each.description for docstring in docs for each in docstring.params if each.description}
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


def _restore(args_class: type[RunArgsT], folder: Path, typed: Flags) -> RunArgsT:
    """The arguments of an earlier run, read by the same parser as a command line."""
    config, usual = read_config(folder), script_defaults(args_class)
    # A flag that is newer than the run takes the value that keeps it training as it did.
    defaults = args_class(**usual | {name: value for name, value in BEFORE_THE_FLAG.items() if name in usual})
    unknown = sorted(config["args"].keys() - vars(defaults).keys() - REMOVED_FLAGS.keys())
    require(
        not unknown,
        f"{folder} was trained with flags that this script lacks, such as {flag(''.join(unknown[:1]))}. "
        f"Resume it with {config.get('script', 'the script that started it')}.",
    )
    flags = {}
    for name, value in without_removed_flags(saved_flags(folder, typed, usual), usual).items():
        words = [str(item) for item in (value if isinstance(value, list) else [value])]
        flags[name] = [words[0].lower()] if isinstance(value, bool) else words
    restored = parse_flags(defaults, flags, None)
    restored.env_id, restored.agent = importable_name(restored.env_id), importable_name(restored.agent)
    for name, code in (("env_id", restored.game_name), ("agent", restored.agent)):
        require(
            name in typed or not needs_naming(code),
            f"{folder} would import {code!r}. If you trust that code, name it with {flag(name)}.",
        )
    if "env_kwargs" not in typed and restored.game_name not in typed.get("env_id", ()):
        check_recorded_kwargs(restored.game_name, folder)
    # A built-in game's mix of bots may have changed since. A user's game is not imported on a file's word.
    is_ours = not (is_user_code(restored.env_id) or is_registry_id(restored.env_id))
    if is_ours and restored.num_bot_envs and not (restored.bots or restored.opponents):
        game = load_game(restored.env_id, dataclasses.replace(options_of(restored, "training"), maps=()))
        mix = config.get("training_bots", game.unrecorded_training_bots)
        if isinstance(mix, list | tuple) and tuple(mix) != game.training_bots:
            restored.bots = tuple(map(str, mix))
    return restored


def _check_resumed(args: RunArgsT, saved: RunArgsT, flags: Flags) -> None:
    for rated, trained in fallback_flags(args).items():
        if getattr(args, trained) != getattr(saved, trained) and not getattr(args, rated):
            for each in (args, saved):  # Its ratings stay on one scale.
                setattr(each, rated, getattr(saved, trained))
    require(
        "run_dir" not in flags or args.run_dir == args.resume,
        "--resume trains on in the same folder. To branch a run, copy its folder and resume the copy.",
    )
    had_average, has_average = (
        vars(each).get("average_coef") or vars(each).get("play_average") for each in (saved, args)
    )
    require(
        has_average or not had_average,
        "This run keeps averaged weights, which --resume would lose. Leave --average-coef or --play-average on, "
        "or start a new run with --pretrain.",
    )
    for name in FIXED_ON_RESUME:
        require(
            getattr(args, name, None) == getattr(saved, name, None),
            f"{flag(name)} cannot change on --resume. Leave it out, or start a new run with --pretrain.",
        )


def parse(args_class: type[RunArgsT], description: str | None, argv: Sequence[str]) -> RunArgsT:
    flags = split_flags(args_class, argv)
    if flags.get("resume") not in (None, [], ["None"]):
        defaults = _restore(args_class, Path(flags["resume"][0]).expanduser(), flags)
    else:
        game: dict[str, Any] = {"env_id": flags["env_id"][0]} if flags.get("env_id") else {}
        if "env_kwargs" in flags:
            game["env_kwargs"] = tuple(flags["env_kwargs"])
        defaults = args_class(**game)
        defaults.take_presets()  # A script may have a __post_init__ of its own.
    if any(flags.get(limit) not in (None, ["None"]) for limit in ("total_timesteps", "max_minutes")):
        defaults.total_timesteps = defaults.max_minutes = None  # Only the limits that were typed apply.
    if "help" in flags:
        show_help(defaults, description)
    args = parse_flags(defaults, flags, description)
    args.env_id, args.agent = load_game(args.game_name).name, importable_name(args.agent)
    args.env_kwargs = words_of(args.env_id)
    args.note_typed(flags)
    for name in {"env_id", "env_kwargs", "agent"} & flags.keys():
        remember_named(args.agent if name == "agent" else args.env_id)
    args.take_from_pretrained()
    if "hidden_sizes" in flags and not args.recurrent and has_fixed_layers(args.agent):
        warn(f"--hidden-sizes has no effect on {args.agent}, whose layers are fixed.")
    if args.resume:
        play_kept_jars(args, flags)
        _check_resumed(args, defaults, flags)
        if not holds_training(args.resume):
            warn(f"{args.resume} was stopped before its first save, so it starts from the beginning.")
            args.run_dir, args.resume = args.resume, None
            args.note_typed([*flags, *vars(args).keys() - _TYPED_MATTERS])  # The saved values stand.
    return args


def _start_ranks(args_class: type[RunArgsT], description: str | None, argv: Sequence[str]) -> None:
    """Returns only if this process is to train alone."""
    flags = split_flags(args_class, argv)
    if not {"num_ranks", "resume"} & flags.keys() and script_defaults(args_class)["num_ranks"] == 1:
        return
    with errors.without_warnings():  # Whoever trains will give them.
        args = parse(args_class, description, argv)
        if args.num_ranks == 1:
            return
        args.check()
    scripts = (sys.modules.get(kind.__module__) for kind in args_class.__mro__)  # `Agent` stands beside `Args`.
    agent_class = next(filter(None, (getattr(script, "Agent", None) for script in scripts)), None)
    if (count := count_ranks(args, agent_class)) > 1:
        launch(count)


def parse_args(args_class: type[RunArgsT], description: str | None, argv: Sequence[str] | None = None) -> RunArgsT:

    is_command, argv = argv is None, sys.argv[1:] if argv is None else argv
    if not under_torchrun() or "help" in split_flags(args_class, argv):
        if is_command:
            _start_ranks(args_class, description, argv)
        return parse(args_class, description, argv)
    run_dir = split_flags(args_class, argv).get("run_dir", ())
    return shared_args(lambda words: parse(args_class, description, words), argv, run_dir)
