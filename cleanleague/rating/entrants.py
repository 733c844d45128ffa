"""Finds a tournament's players, game by game, and gives each a name of its own."""

import contextlib
import glob
import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cleanleague.games import GAMES, load_game
from cleanleague.games.interface import Game
from cleanleague.games.names import base_name, check_recorded_kwargs
from cleanleague.games.traits import GameOptions, simulations_of
from cleanleague.rating.args import EvalArgs
from cleanleague.storage.checkpoints import (
    PUBLISHED_SUFFIX,
    SUFFIX,
    Checkpoint,
    check_playable,
    load_checkpoint,
    warn_of_other_conditions,
)
from cleanleague.storage.tables import usual_spelling
from cleanleague.util.errors import UserError, printable, require, unknown_name, warn
from cleanleague.util.limits import MAX_PLAYERS
from cleanleague.util.shipped import locate
from cleanleague.util.user_code import is_same_code, is_user_code

Trained = tuple[str, Checkpoint, Path | None]  # A checkpoint with its name and its run's folder.
ALL_BOTS = "all"
SUFFIXES = (SUFFIX, PUBLISHED_SUFFIX)
MAX_NAMED = 20  # Of the files that are skipped for one reason.
Found = dict[Path, Checkpoint]


def _map_names(checkpoint: Checkpoint) -> list[str]:
    names = checkpoint.conditions.get("maps")
    return list(dict.fromkeys(Path(str(name)).name for name in names)) if isinstance(names, list) else []


def _find_maps(checkpoint: Checkpoint, run: Path | None) -> tuple[str, ...]:
    """A run's copy of a map comes before a built-in map of that name. Empty unless these are the very maps."""
    words = []
    for name in _map_names(checkpoint):
        kept = run.glob(f"maps/*/{glob.escape(name)}*") if run else ()
        words.append(next((str(path) for path in kept if name in (path.name, path.stem)), name))
    with contextlib.suppress(UserError):
        found = load_game(checkpoint.game, GameOptions(maps=tuple(words))).conditions["map_keys"]
        if found == checkpoint.conditions.get("map_keys"):
            return tuple(words)
    return ()


def _training_maps(players: Sequence[Trained]) -> tuple[str, ...]:
    """Empty if no checkpoint records its maps, as MicroRTS-Py's do not."""
    recorded = [player for player in players if _map_names(player[1])]
    examples = {str(checkpoint.conditions.get("map_keys")): (name, checkpoint) for name, checkpoint, _ in recorded}
    choices = [f"{name} was trained on {shlex.join(_map_names(each))}" for name, each in examples.values()]
    if len(choices) > 1:
        raise UserError(f"{choices[0]}, and {choices[1]}. Say which maps to play on with --eval-maps.")
    for run, checkpoint in {run: checkpoint for _, checkpoint, run in recorded}.items():
        if words := _find_maps(checkpoint, run):
            return words
    if recorded:
        raise UserError(f"{choices[0]}, and not all of those maps are at hand. Give their files with --eval-maps.")
    return ()


def as_trained(game: Game, players: Sequence[Trained], is_fog_typed: bool) -> Game:
    """On the maps, and with the fog, that the checkpoints trained with, unless the flags say otherwise."""
    options = game.options
    if not options.maps:
        options = replace(options, maps=_training_maps(players))
    if not is_fog_typed:
        examples = {checkpoint.partial_obs: name for name, checkpoint, _ in players}
        if len(examples) > 1:
            raise UserError(
                f"{examples[True]} was trained with fog, and {examples[False]} without. "
                "Say how to play with --partial-obs or --no-partial-obs."
            )
        options = replace(options, partial_obs=True in examples)
    if (trained := load_game(game.name, options)).settings == game.settings:
        return game
    fog = " with fog" * options.partial_obs
    print(printable(f"Playing on {', '.join(trained.map_names)}{fog}, to suit the checkpoints' training."))
    return trained


@dataclass(frozen=True)
class Entrant:
    name: str
    checkpoint: Checkpoint | None = None  # None for a bot.
    run: str = ""
    in_series: bool = True  # A file with no number in its name may share no more than a folder with its neighbours.
    folder: Path | None = None  # Its run's.
    in_pool: bool = False  # A snapshot, whose weights may differ from those of the model of the same step.
    copies: tuple["Entrant", ...] = ()  # Files with the same contents, such as the start of each run with one seed.
    own_key: str = ""  # For a bot whose key is not its name, or a network whose code has changed.
    path: Path | None = None  # The checkpoint's file.

    @property
    def key(self) -> str:
        """Who it is in the ledger, whatever its file is called."""
        return self.own_key or (self.checkpoint.key if self.checkpoint else self.name)

    @property
    def age(self) -> tuple[int, bool]:
        """Sorts a run's final model last."""
        return self.checkpoint.global_step if self.checkpoint else 0, not self.in_pool


def _load(path: Path, args: EvalArgs) -> Checkpoint:
    checkpoint = load_checkpoint(path, args.agents, or_built_in=any(map(is_user_code, args.agents)))
    base = base_name(checkpoint.game)
    if args.env_id and is_same_code(base, base_name(args.env_id)):
        checkpoint = replace(checkpoint, game=base_name(args.env_id) + checkpoint.game.removeprefix(base))
    elif is_user_code(base):
        raise UserError(f"{path} plays {base!r}. If you trust that code, name it with --env-id.")
    if checkpoint.game != args.env_id:
        check_recorded_kwargs(checkpoint.game, path)
    try:
        game = load_game(checkpoint.game)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    check_playable(checkpoint, path, game)
    if not game.map_names and (differences := checkpoint.differences(game)):  # No flag could bring that game back.
        raise UserError(f"{path} was trained {' and '.join(differences)}. Restore that game's code, or train anew.")
    return checkpoint


def _say_skipped(error: OSError) -> None:
    warn(f"Skipped: {error.filename} cannot be listed ({error.strerror}).")


def _paths_under(folder: Path) -> list[Path]:
    """Follows links, since runs are often linked into one folder to compare them."""
    paths, visited = [], set()
    for parent, subfolders, files in os.walk(folder, onerror=_say_skipped, followlinks=True):
        here = Path(parent)
        is_copies = here.name == "opponents" and (here.parent / "config.json").exists()  # They are not that run's.
        if here.resolve() in visited or is_copies:
            subfolders.clear()
            continue
        visited.add(here.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths += [here / name for name in sorted(files) if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    return paths


def _search(folder: Path, args: EvalArgs) -> Found:
    found, failed = {}, defaultdict[str, list[tuple[Path, str]]](list)  # By reason.
    paths = _paths_under(folder)
    require(len(paths) <= MAX_PLAYERS, f"{folder} holds more than {MAX_PLAYERS:,} checkpoints. Rate a part of it.")
    for path in paths:
        try:
            found[path] = _load(path, args)
        except UserError as error:
            if os.path.lexists(path):  # Otherwise a trainer has just pruned it.
                failed[str(error).replace(str(path), "")].append((path, str(error)))
    messages = []
    for (_, message), *rest in failed.values():
        more = f", and {len(rest) - MAX_NAMED:,} more" * (len(rest) > MAX_NAMED)
        others = ", ".join(str(path) for path, _ in rest[:MAX_NAMED])
        messages.append(message + f" The same goes for {others}{more}." * bool(rest))
    if messages and not found and not args.evals:
        raise UserError(f"There are no checkpoints under {folder} that can be rated. {messages[0]}")
    for message in messages:
        warn(f"Skipped: {message}")
    return found


def _run_folder(path: Path) -> Path:
    folder = Path(os.path.abspath(path)).parent  # noqa: PTH100  (A link keeps the name that the user gave it.)
    return folder.parent if folder.name in ("models", "pool") else folder


def _labels(folders: set[Path]) -> dict[Path, str]:
    """The shortest ending of each path that no other shares, without the game and time in a run's usual name."""
    short = {folder: re.sub(r"^.+?__(.+__\d+)__\d{10,}$", r"\1", folder.name) for folder in folders}
    holders = Counter(short.values())
    labels = {folder: name for folder, name in short.items() if holders[name] == 1}
    for depth in range(1, max((len(folder.parts) for folder in folders), default=0) + 1):
        endings = Counter(folder.parts[-depth:] for folder in folders)
        for folder in folders:
            if endings[folder.parts[-depth:]] == 1:
                labels.setdefault(folder, "/".join(folder.parts[-depth:]))
    return labels


def _name_all(found: Found, bots: Collection[str]) -> dict[Path, Entrant]:
    """A name is the file's stem, after its run's name when there are several runs."""
    runs = _labels({_run_folder(path) for path in found})
    names = {path: f"{runs[_run_folder(path)]}/{path.stem}" if len(runs) > 1 else path.stem for path in found}
    names = {path: printable(usual_spelling(name)) or "?" for path, name in names.items()}
    holders = Counter(name for name, _ in {(names[path], found[path].key) for path in found})
    for path, name in names.items():
        if holders[name] > 1 or name in bots:
            names[path] = f"{name}@{found[path].key[:6]}"
    entrants = {}
    for path, checkpoint in found.items():
        folder, in_series, in_pool = _run_folder(path), any(map(str.isdigit, path.stem)), path.parent.name == "pool"
        run = printable(runs[folder])
        entrants[path] = Entrant(names[path], checkpoint, run, in_series, folder, in_pool, path=path)
    return entrants


def _without_copies(entrants: Iterable[Entrant]) -> list[Entrant]:
    """Two files with the same contents are one player, whose games would otherwise count twice."""
    alike: defaultdict[str, dict[str, Entrant]] = defaultdict(dict)
    for entrant in entrants:
        alike[entrant.key].setdefault(entrant.name, entrant)
    kept = [replace(first, copies=tuple(rest)) for first, *rest in map(dict.values, alike.values())]
    copies = [f"{copy.name} = {entrant.name}" for entrant in kept for copy in entrant.copies]
    if copies:
        more = f", and {len(copies) - 3} more" if len(copies) > 3 else ""
        print(f"Identical checkpoints are rated once: {', '.join(copies[:3])}{more}.")
    return kept


def _select(word: str, named: dict[Path, Entrant], game_bots: Iterable[str]) -> list[Path]:
    """The files meant by a word of --evals: a path, a leaderboard name or a file's stem."""
    if Path(word).expanduser() in named:
        return [Path(word).expanduser()]
    paths = [path for path, entrant in named.items() if entrant.name == usual_spelling(word)]
    paths = paths or [path for path in named if word in (path.stem, path.name)]
    if not paths:
        raise unknown_name("bot or checkpoint", word, [*game_bots, *(entrant.name for entrant in named.values())])
    return paths


def _game_with_bots(names: Collection[str], has_own: bool = False) -> str:
    """With no checkpoint to say which game is meant: the first of those that know the most of these bots."""
    games = [game for game in GAMES if load_game(game).has_own_bots or not has_own]
    return max(games, key=lambda game: sum(name in load_game(game).bots for name in {*names}))


def _choose_bots(args: EvalArgs, game: Game, anchors: Collection[str]) -> list[str]:
    evals = set(map(game.bot_key, args.evals))
    wanted = {*map(game.bot_key, args.bots or ()), *evals, *anchors}
    if args.bots is None and not args.evals and args.anchors not in game.published_anchors:
        wanted.update(game.tournament_bots)
    if ALL_BOTS in wanted:
        wanted.update(game.bots.keys() - game.barred_bots.keys())
    too_slow = {name for name, bot in game.bots.items() if bot.timed and args.quick and name not in evals}
    unlisted = sorted(filter(game.is_mcts, wanted.difference(game.bots)), key=simulations_of)
    return [name for name in (*game.bots, *unlisted) if name in wanted - too_slow]


def _searching(entrant: Entrant, simulations: int, game: Game) -> Entrant:
    checkpoint = entrant.checkpoint and entrant.checkpoint.with_search(simulations, game, entrant.name)
    name = f"{entrant.name}+search{simulations}"
    return replace(entrant, name=name, checkpoint=checkpoint, in_series=False, copies=())


def _only(env_id: str, by_game: Mapping[str, Found]) -> defaultdict[str, Found]:
    """Named without arguments, a game is rated under each set that its checkpoints have, in separate tournaments."""
    variants = {name: found for name, found in by_game.items() if base_name(name) == base_name(env_id)}
    if variants and env_id == base_name(env_id):
        return defaultdict(dict, variants)
    game = load_game(env_id)
    if game.name in by_game:
        if others := variants.keys() - {game.name}:
            print(f"The checkpoints of {', '.join(sorted(others))} are left out.")
        return defaultdict(dict, {game.name: by_game[game.name]})
    require(
        variants or not by_game,
        f"None of the checkpoints plays {game.name}. Leave out --env-id, or choose from: {', '.join(by_game)}.",
    )
    visitors = {path: checkpoint for found in variants.values() for path, checkpoint in found.items()}
    for path, checkpoint in visitors.items():
        check_playable(checkpoint, path, game)
    return defaultdict(dict, {game.name: visitors})


def find_entrants(args: EvalArgs, anchors: Collection[str], env_id: str | None) -> list[tuple[Game, list[Entrant]]]:
    folder = args.search_folder
    found = _search(folder, args) if folder else {}
    own_bots = args.game_options.own_bots
    for word in args.evals:
        if word not in own_bots and (word.lower().endswith(SUFFIXES) or Path(word).name != word):
            path = Path(word).expanduser()
            if locate(path).exists() or not found:
                found[path] = _load(path, args)
    by_game: defaultdict[str, Found] = defaultdict(dict)
    for path, checkpoint in found.items():
        by_game[checkpoint.game][path] = checkpoint

    if folder and not args.evals:
        require(found, f"There are no checkpoints under {folder}. Train first, or point --models-dir at your runs.")
    if env_id or not by_game:
        by_game = _only(env_id or _game_with_bots([*args.evals, *(args.bots or ())], bool(own_bots)), by_game)

    names = sorted(by_game)
    if args.game_options.change_the_rules or own_bots:  # Those flags say which of several games is meant.
        names = [name for name in names if load_game(name).has_options] or names
    games = [args.game(name) for name in names]
    all_bots = list(dict.fromkeys([*(bot for game in games for bot in game.bot_words), *own_bots]))
    for word in filter(simulations_of, (*args.evals, *(args.bots or ()))):
        next((game for game in games if word in game.bots), games[0]).check_bots([word])  # It says why there is none.
        all_bots.append(word)
    taken = [*all_bots, *(name for game in games for bot in game.bots for name in (bot, game.bot_name(bot)))]
    for bot in args.bots or ():
        if bot not in (*all_bots, ALL_BOTS):
            raise unknown_name("bot", bot, all_bots)
    named = {path: entrant for game in games for path, entrant in _name_all(by_game[game.name], taken).items()}
    for word in args.evals:
        if (path := Path(word).expanduser()) in found and path not in named:
            raise UserError(f"{word} plays {found[path].game}, not {' or '.join(names)}. Leave it out.")
    selected = {word: _select(word, named, all_bots) for word in args.evals if word not in all_bots}
    # Players keep the order of --evals, which sets the seats in a video.
    typed = {game.bot_key(word): place for place, word in enumerate(args.evals) for game in games}
    typed |= {named[path].key: args.evals.index(word) for word, paths in selected.items() for path in paths}
    if args.evals:
        chosen = [path for paths in selected.values() for path in paths]
        chosen += [path for path, entrant in named.items() if entrant.name in anchors]
    else:
        chosen = sorted(named, key=lambda path: (named[path].run, found[path].player, found[path].global_step))

    fields = []
    for game in games:
        checkpoints = _without_copies(named[path] for path in chosen if path in by_game[game.name])
        if checkpoints and game.map_names and args.anchors not in game.published_anchors:  # Those fix the conditions.
            players = [(each.name, each.checkpoint, each.folder) for each in checkpoints if each.checkpoint]
            game = as_trained(game, players, is_fog_typed=args.partial_obs is not None)
        bots = _choose_bots(args, game, anchors)
        if checkpoints or len(games) == 1:
            game.prepare(args.capture_video)
            game.check_bots(bots)
            for entrant in checkpoints:
                if entrant.checkpoint and warn_of_other_conditions(entrant.checkpoint, entrant.name, game):
                    break  # One example says enough.
            searchers = [_searching(each, args.search, game) for each in checkpoints if args.search]
            entrants = [*checkpoints, *searchers, *(Entrant(game.bot_name(bot), own_key=bot) for bot in bots)]
            fields.append((game, sorted(entrants, key=lambda entrant: typed.get(entrant.key, len(args.evals)))))
    return fields
