"""Where a trainer's flags get their values: the command line, a resumed run, the game, or the script."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cleanleague import cli
from cleanleague.games import load_game
from cleanleague.games.interface import GameOptions
from cleanleague.storage.run_files import holds_training, read_config
from cleanleague.training.args import FIXED_ON_RESUME, RunArgs, RunArgsT
from cleanleague.util.errors import require, warn
from cleanleague.util.user_code import is_user_code, needs_naming, remember_named

Flags = Mapping[str, list[str]]


def _restore(defaults: RunArgsT, folder: Path, typed: Flags) -> RunArgsT:
    """The arguments of an earlier run, read by the same parser as a command line."""
    config = read_config(folder)
    unknown = sorted(config["args"].keys() - vars(defaults).keys())
    require(
        not unknown,
        f"{folder} was trained with flags that this script lacks, such as {cli.flag(''.join(unknown[:1]))}. "
        f"Resume it with {config.get('script', 'the script that started it')}.",
    )
    flags = {}
    for name, value in config["args"].items():
        words = [str(item) for item in (value if isinstance(value, list) else [value])]
        flags[name] = [words[0].lower()] if isinstance(value, bool) else words
    restored = cli.parse_flags(defaults, flags, None)
    for name, code in (("env_id", restored.env_id), ("agent", restored.agent)):
        require(
            name in typed or not needs_naming(code),
            f"{folder} would import {code!r}. If you trust that code, name it with {cli.flag(name)}.",
        )
    # A built-in game's mix of bots may have changed since. A user's game is not imported on a file's word.
    if restored.num_bot_envs and not (restored.bots or restored.opponents or is_user_code(restored.env_id)):
        game = load_game(restored.env_id, GameOptions(partial_obs=restored.partial_obs))
        mix = config.get("training_bots", game.unrecorded_training_bots)
        if isinstance(mix, list | tuple) and tuple(mix) != game.training_bots:
            restored.bots = tuple(map(str, mix))
    return restored


def _tuned(defaults: RunArgsT, flags: Flags) -> RunArgsT:
    game = load_game((flags.get("env_id") or [defaults.env_id])[0])
    defaults = dataclasses.replace(defaults, **{k: v for k, v in game.defaults.items() if hasattr(defaults, k)})
    if flags.get("pretrain") not in (None, [], ["None"]):
        from cleanleague.storage.checkpoints import (
            check_playable,
            load_checkpoint,  # Late, as --help must not wait for torch.
        )

        path, named = Path(flags["pretrain"][0]).expanduser(), next(iter(flags.get("agent", ())), None)
        check_playable(start := load_checkpoint(path, named, or_built_in=True), path, game)
        defaults.agent, defaults.classic = start.agent, start.classic
        defaults.recurrent = bool(start.network.get("recurrent"))
    return defaults


def changed_flags(args: RunArgs, names: str, trainer: RunArgs) -> list[str]:
    """The words that give the space-separated fields their values in `args`, where a trainer's defaults would not."""
    usual, words = _tuned(trainer, {"env_id": [args.env_id]}), list[str]()
    for name in names.split():
        if (value := getattr(args, name)) != getattr(usual, name):
            words += [cli.flag(name), *map(str, value if isinstance(value, tuple) else [value])]
    return words


def _check_resumed(args: RunArgsT, saved: RunArgsT, flags: Flags) -> None:
    if args.train_maps != saved.train_maps and not args.eval_maps:  # Its ratings stay on one scale.
        args.eval_maps = saved.eval_maps = saved.train_maps
    require(
        "run_dir" not in flags or args.run_dir == args.resume,
        "--resume trains on in the same folder. To branch a run, copy its folder and resume the copy.",
    )
    if getattr(args, "reward_scale", None) != getattr(saved, "reward_scale", None):
        warn("--reward-scale has changed, so the critic is wrong until it has learned the new scale.")
    for name in FIXED_ON_RESUME:
        require(
            getattr(args, name, None) == getattr(saved, name, None),
            f"{cli.flag(name)} cannot change on --resume. Leave it out, or start a new run with --pretrain.",
        )


def parse(args_class: type[RunArgsT], description: str | None, argv: Sequence[str]) -> RunArgsT:
    flags = cli.split_flags(args_class, argv)
    if flags.get("resume") not in (None, [], ["None"]):
        defaults = _restore(args_class(), Path(flags["resume"][0]).expanduser(), flags)
    else:
        defaults = _tuned(args_class(), flags)
    if any(flags.get(limit) not in (None, ["None"]) for limit in ("total_timesteps", "max_minutes")):
        defaults.total_timesteps = defaults.max_minutes = None  # Only the limits that were typed apply.
    args = cli.parse_flags(defaults, flags, description)
    args.env_id = load_game(args.env_id).name
    for name in {"env_id", "agent"} & flags.keys():
        remember_named(getattr(args, name))
    if "hidden_sizes" in flags and not args.recurrent:
        from cleanleague.networks import AGENTS

        if args.agent not in AGENTS or AGENTS[args.agent].fixed_layers:
            warn(f"--hidden-sizes has no effect on {args.agent}, whose layers are fixed.")
    if args.resume:
        _check_resumed(args, defaults, flags)
        if not holds_training(args.resume):
            warn(f"{args.resume} was stopped before its first save, so it starts from the beginning.")
            args.run_dir, args.resume = args.resume, None
    return args


def parse_args(args_class: type[RunArgsT], description: str | None, argv: Sequence[str] | None = None) -> RunArgsT:
    """A flag's value comes from the command line, else the resumed run, else the game, else the script."""
    argv = sys.argv[1:] if argv is None else argv
    if "TORCHELASTIC_RUN_ID" not in os.environ or "help" in cli.split_flags(args_class, argv):
        return parse(args_class, description, argv)
    from cleanleague.cli.torchrun import shared_args  # Late, as --help must not wait for torch.

    run_dir = cli.split_flags(args_class, argv).get("run_dir", ())
    return shared_args(lambda words: parse(args_class, description, words), argv, run_dir)
