"""From an evaluator's flags to its tournaments."""

import contextlib
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cleanleague.games import GAMES, load_game
from cleanleague.games.flags import words_for
from cleanleague.games.interface import Game
from cleanleague.games.names import folder_name
from cleanleague.play.jobs import JobRunner, LocalRunner
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.entrants import Entrant, find_entrants
from cleanleague.rating.experiments import check_configs
from cleanleague.rating.fit import Rating
from cleanleague.rating.results_files import read_all_results, read_anchors
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.ledger import LEDGER_FILE, as_rated_in, has_rating_games, keys_by_name
from cleanleague.storage.run_files import ANCHORS_FILE, was_rated_in
from cleanleague.util.command_line import command_for, hints
from cleanleague.util.cpu import tune_process, usable_cores
from cleanleague.util.errors import UserError, did_you_mean, require, warn, warnings_given

MOST_SIGMA = 2.5  # To freeze a looser rating would bend the others round its error.
TRAINING_SCALE = f"the scale of the ratings during training, with the bots frozen as in the runs' {ANCHORS_FILE}"
MAX_DEFAULT_WORKERS = 8  # Each holds torch and an engine, about 0.6 GB.
OFF_THE_PUBLISHED_SCALE = "With --quick, fog, other maps or tick caps, ratings do not compare with published ones."


def training_anchors(game: Game, entrants: Sequence[Entrant]) -> dict[str, Rating]:
    """The bots' ratings during training. Empty unless the runs that were rated in this very game agree on them."""
    bots, tables = [entrant.name for entrant in entrants if not entrant.checkpoint], []
    for folder in sorted({entrant.folder for entrant in entrants if entrant.folder}):
        was_rated = (folder / ANCHORS_FILE).is_file() and has_rating_games(folder / LEDGER_FILE, game)
        if was_rated and was_rated_in(folder, game):
            with contextlib.suppress(UserError):  # The scale is then free, and is said to be.
                tables.append(read_anchors(str(folder / ANCHORS_FILE)))
    anchors = {bot: table[bot] for table in tables for bot in bots if bot in table}
    agree = all(
        bot in table and np.allclose(table[bot], anchors[bot], atol=0.05) for table in tables for bot in anchors
    )
    return {bot: rating for bot, rating in anchors.items() if agree and rating.sigma <= MOST_SIGMA}


def _open_workers(args: EvalArgs, fields: list[tuple[Game | None, list[Entrant]]]) -> JobRunner:
    if args.ray_address is not None:
        require(importlib.util.find_spec("ray"), "--ray-address needs Ray. In the checkout, run: pip install '.[ray]'")
        from cleanleague.play.ray_jobs import RayRunner

        return RayRunner(args.ray_address, args.worker_timeout)
    cores, count = usable_cores(), args.num_workers
    timed = any(game.bots[e.key].timed for game, entrants in fields for e in entrants if game and not e.checkpoint)
    if count is None:
        count = min(MAX_DEFAULT_WORKERS, max(game.tournament_workers(cores) if game else 0 for game, _ in fields))
    elif timed and count > cores:
        warn(f"The search bots need a core each, so there will be {cores} workers, not {count}.")
        count = cores
    return LocalRunner(count, args.worker_timeout)


def _find_room_for_output(args: EvalArgs) -> None:
    folder = args.output_folder
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not args.output_dir and not os.access(nearest, os.W_OK) and os.access(Path(), os.W_OK):
        args.output_dir = Path("ratings")
        warn(f"{nearest} is read-only, so the results go to {args.output_dir}/. --output-dir chooses another folder.")


def _anchors_by_content(args: EvalArgs, anchors: dict[str, Rating], entrants: list[Entrant]) -> dict[str, Rating]:
    """Every run has a main_0. The ledger beside an earlier leaderboard knows which one that leaderboard meant."""
    keys = keys_by_name(Path(args.anchors).expanduser().with_name(LEDGER_FILE)) if args.anchors else {}
    names, taken = {entrant.key: entrant.name for entrant in entrants}, {entrant.name for entrant in entrants}
    names_now = {
        name: names.get(key.partition("+")[0], f"{name} (another file)" if name in taken else name)
        for name, key in keys.items()
    }
    return {names_now.get(name, name): rating for name, rating in anchors.items()}


def _as_in_ledger(args: EvalArgs, game: Game) -> Game:
    """The games that these flags once played must go on counting."""
    path = args.output_folder / folder_name(game.name) / LEDGER_FILE
    if (old := as_rated_in(path, game)) is game:
        return game
    flags = shlex.join(words_for(old.options, "rating"))
    warn(f"{path} holds games with {flags}, so this run goes on with that. Another --output-dir starts afresh.")
    return old


def open_tournaments(
    args: EvalArgs, published_procedure: bool = False, lone_player_meets_bots: bool = False
) -> Iterator[Tournament]:
    """One for each game. All input is read and checked before the first is handed out.

    With `published_procedure`, a tournament on a published table of anchors keeps its games apart from all others.
    """
    warnings_given.clear()
    args.check()
    _find_room_for_output(args)
    tune_process(1)
    games = [load_game(name) for name in GAMES] if args.anchors else []
    anchors = read_anchors(args.anchors, games) if args.anchors else {}
    anchored_game = next((game.name for game in games if args.anchors in game.published_anchors), None)
    purpose = "published procedure" if published_procedure and anchored_game else None
    if purpose:
        require(not args.results, f"--anchors {args.anchors} plays its own games. Leave out --results.")
        require(args.num_games in (None, 2), f"--anchors {args.anchors} plays in twos. Leave out --num-games.")
        require(args.rank_by != "score", f"--anchors {args.anchors} rates by wins. Leave out --rank-by score.")
    if args.quick:
        timed = {name for game in games for name, bot in game.bots.items() if bot.timed}
        anchors = {name: rating for name, rating in anchors.items() if name not in timed or name in args.evals}
    paths = [path.resolve() for path in args.results]
    require(
        len(set(paths)) == len(paths), "A file is in --results twice, so its games would count twice. Give it once."
    )
    fields: list[tuple[Game | None, list[Entrant]]] = [(None, [])]
    if args.search_folder or args.evals or args.bots:
        fields = [*find_entrants(args, anchors, args.env_id or anchored_game)]
    for shared in [game for game, _ in fields if game and game.is_cooperative]:
        reason = (
            f"{shared.name} cannot be rated: its seats share one reward, so nobody has an opponent. Compare its runs "
            "by charts/episodic_return. If its seats do compete, give its module a winner() and, with more than two "
            "seats, its TEAMS."
        )
        require(fields := [each for each in fields if each[0] is not shared], reason)
        warn(f"Skipped: {reason}")
    fields = [(game and _as_in_ledger(args, game), entrants) for game, entrants in fields]
    for game, entrants in fields:
        check_configs(entrants)
        if game and args.num_games and args.num_games < 2 * (num_maps := len(game.map_names)) and not purpose:
            warn(f"A pair needs --num-games {2 * num_maps} to play both seats of every map. With fewer, it skips some.")
        if lone_player_meets_bots and game and len(entrants) == 1 and entrants[0].checkpoint:
            entrants += map(Entrant, game.tournament_bots)
    known = [*anchors, *(entrant.name for _, entrants in fields for entrant in entrants)]
    results = read_all_results(args.results, known, args.results_columns)
    require(len(fields) == 1 or not results, "--results holds one game's results. Say which with --env-id.")
    for game, _ in fields:
        require(
            not game or (args.output_folder / folder_name(game.name) / "payoff.csv").resolve() not in paths,
            "That payoff.csv sums the games in this ledger, so they would count twice. Leave it out of --results.",
        )
    anchors = _anchors_by_content(args, anchors, [entrant for _, entrants in fields for entrant in entrants])
    imported = {name for result in results for name in result[:2] if result.times}
    require(
        imported or all(len(entrants) >= 2 for _, entrants in fields),
        "A tournament needs two different players, or results with games. Add more with --evals or --bots.",
    )
    players = imported | {entrant.name for _, entrants in fields for entrant in entrants}
    if strangers := anchors.keys() - players:
        listed, hint = ", ".join(sorted(strangers)[:5]), did_you_mean(min(strangers), players)
        advice = hint or " Check the names."
        require(len(strangers) < len(anchors), f"No player is named in {args.anchors} ({listed}).{advice}")
        warn(f"{len(strangers)} of the anchors are not among the players: {listed}.{hint}")

    hints["carry on"] = f"To carry on: {command_for()} {shlex.join(sys.argv[1:])}"
    with contextlib.closing(_open_workers(args, fields)) as workers:
        about_input = dict(warnings_given)
        for game, entrants in fields:
            warnings_given.clear()  # One game's report should not repeat another's warnings.
            warnings_given.update(about_input)
            inherited = training_anchors(game, entrants) if game and args.training_scale and not anchors else {}
            tournament = Tournament(args, game, entrants, anchors or inherited, workers, purpose)
            if tournament.anchors:
                tournament.scale = TRAINING_SCALE if inherited else f"the scale of {args.anchors}"
            if anchored_game and game and (args.quick or game.settings != load_game(game.name).settings):
                tournament.caveat = OFF_THE_PUBLISHED_SCALE
                warn(tournament.caveat)
            tournament.add_results(results)
            with tournament.opened():
                yield tournament
