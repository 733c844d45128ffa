"""Writes out a tournament: the CSV files, the report, the video and their mirror in W&B."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cleanleague.rating.args import EvalArgs
from cleanleague.rating.attacks import StepsToExploit
from cleanleague.rating.breakdowns import MAP_COLUMNS, SEAT_COLUMNS
from cleanleague.rating.crossplay import CrossPlay, NashRow
from cleanleague.rating.experiments import ExperimentPair, ExperimentRow, SeedRow
from cleanleague.rating.leaderboard import LEADERBOARD_COLUMNS
from cleanleague.rating.playoff import Best
from cleanleague.rating.report import render_report
from cleanleague.rating.standings import Standings
from cleanleague.rating.terminal import print_experiments, print_leaderboard, print_maps, print_seats
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.best import BEST_FILE, write_best
from cleanleague.storage.tables import write_table
from cleanleague.storage.wandb_mirror import WandbMirror
from cleanleague.util.command_line import plain_values
from cleanleague.util.errors import printable, require, warn
from cleanleague.util.files import write_atomically
from cleanleague.util.shipped import locate

MAX_PRINTED_GROUPS = 5
TRACKED_TABLES = ("leaderboard", "nash", "seats", "maps", "exploitability", "experiments")
SCORE_COLUMNS = ("score", "low", "high")
RESULT_COLUMNS = ("wins", "draws", "losses", *SCORE_COLUMNS)
CROSS_PLAY_COLUMNS = ("player", "opponent", "games", *SCORE_COLUMNS)
FIELD_SCORE_COLUMNS = ("name", "field_score", "low", "high")
EXPLOIT_COLUMNS = ("name", "exploitability", "low", "high", "wins", "draws", "losses", "points", "steps", "response")


def _tables(tournament: Tournament, standings: Standings) -> dict[str, tuple[Sequence[str], Sequence[Sequence[Any]]]]:
    """The columns and rows of each CSV file. One that does not apply has no rows."""
    ranked, order, cross_play = standings.ranked, standings.order, standings.cross_play
    games = cross_play.games[cross_play.games > 0].tolist() if cross_play else []
    met = zip(cross_play.comparisons if cross_play else (), games, strict=True)
    runs = [(run, other, *score) for run, other, score in (cross_play.populations if cross_play else ())]
    forgetting = [(name, earlier, *score) for name, earlier, score in (cross_play.forgetting if cross_play else ())]
    cycles = [(*players, *weakest) for players, weakest in (cross_play.cycles if cross_play else ())]
    exploits = [(name, *e.score, *e[:3], e.points, e.steps, e.response) for name, e in standings.exploits.items()]
    attacks = [(name, *steps) for name, each in standings.exploits.items() if (steps := each.steps_to_exploit)]
    files = [
        (file.name, printable(str(file.path)), file.run, file.age[0], file.name in standings.last_files, name)
        for file, name in tournament.files.items()
    ]
    results = standings.best.results.items() if standings.best else ()
    return {
        "leaderboard": (LEADERBOARD_COLUMNS, standings.leaderboard),
        "checkpoints": (("name", "path", "run", "step", "is_last", "rated_as"), files),
        "best": (("opponent", *RESULT_COLUMNS), [(n, *r) for n, r in results]),
        "seeds": (SeedRow._fields, standings.experiments.seeds),
        "payoff": (("player", "opponent", "wins", "draws", "losses"), list(tournament.tally.pairs())),
        "field_scores": (FIELD_SCORE_COLUMNS, [(name, *order[name].interval) for name in ranked if name in order]),
        "nash": (NashRow._fields, cross_play.nash if cross_play else ()),
        "crossplay": (CROSS_PLAY_COLUMNS, [(a, b, count, *score) for (a, b, score), count in met]),
        "cycles": (("first", "second", "third", *SCORE_COLUMNS), cycles),
        "forgetting": (("player", "opponent", *SCORE_COLUMNS), forgetting),
        "findings": (("snapshot", "score", "main_score", "hole"), standings.findings),
        "runs": (("run", "opponent", *SCORE_COLUMNS), runs),
        "experiments": (ExperimentRow._fields, standings.experiments.rows),
        "experiment_pairs": (ExperimentPair._fields, standings.experiments.pairs),
        "exploitability": (EXPLOIT_COLUMNS, exploits),
        "attacks": (("name", *StepsToExploit._fields), attacks),
        "seats": (SEAT_COLUMNS, standings.seats.rows(ranked) if standings.seats else ()),
        "maps": (MAP_COLUMNS, standings.maps.rows(ranked) if standings.maps else ()),
    }


def _film(args: EvalArgs, tournament: Tournament, ranked: Sequence[str], best: Best | None) -> Path | None:
    names = list(tournament.entrants) if len(args.evals) == 2 else [n for n in ranked if n in tournament.entrants]
    if len(args.evals) != 2 and best:
        names = list(dict.fromkeys([best.name, *names]))
    if len(names) < 2:
        warn("There is no video, since imported results cannot be replayed. Name two players with --evals.")
        return None
    video = tournament.film(*names[:2])
    print(f"Video: {video}")
    return video


def _write_best(args: EvalArgs, tournament: Tournament, best: Best) -> None:
    path = tournament.entrants[best.name].path
    assert path
    steps = (file.age[0] for file in tournament.files if file.folder == tournament.entrants[best.name].folder)
    facts = {"level_with": best.level_with, "loses_to": best.loses_to, "last": best.last, "last_step": max(steps)}
    against_last = dict(zip(RESULT_COLUMNS, best.results.get(best.last or "", ()), strict=False)) or None
    more = {"against_last": against_last, "fresh_games": best.is_fresh, "only_evals": bool(args.evals)}
    write_best(tournament.folder, best.name, locate(path), **facts, **more, verdict=best.sentence(tournament))


def publish(
    args: EvalArgs, tournament: Tournament, cross_play: CrossPlay | None = None, best: Best | None = None
) -> None:
    folder, standings = tournament.folder, Standings(tournament, cross_play, best)
    ranked, experiments = standings.ranked, standings.experiments
    tournament.symptoms.warn_at_end(tournament.tally)
    if unrated := tournament.entrants.keys() - ranked:
        warn(f"{len(unrated)} players have no games yet, and are not on the leaderboard.")
    if dropped := tournament.failures.dropped:
        warn(f"{dropped:,} games were dropped unfinished. None counts as a result.")
    require(ranked, "No game was finished, so there is nothing to rate. Mend the cause above, and run this again.")

    tables = _tables(tournament, standings)
    for name, (columns, rows) in tables.items():
        if rows or name == "payoff":
            write_table(folder / f"{name}.csv", columns, rows)
        else:  # An old one would describe other players than the files beside it.
            (folder / f"{name}.csv").unlink(missing_ok=True)
    if best:
        _write_best(args, tournament, best)
    else:
        (folder / BEST_FILE).unlink(missing_ok=True)
    for number, rows in enumerate(standings.groups[:MAX_PRINTED_GROUPS], start=1):
        title = tournament.title + f", group {number} of {len(standings.groups):,}" * (len(standings.groups) > 1)
        print_leaderboard(title, rows, tournament.bots, standings.order)
    print(f"TrueSkill is on {printable(tournament.scale)}.")
    if count := len(tournament.repeating):
        print(f"{count:,} of the pairs repeat one game in each seating, and that game counts once.")
    if seats := standings.seats:
        is_telling = seats.is_uneven or bool(tournament.game and tournament.game.has_unlike_seats)
        print_seats(seats, ranked if is_telling else [], tournament.bots)
    if standings.maps:
        print_maps(standings.maps, ranked)
    if experiments.compares_runs:
        print_experiments(experiments, bool(standings.order))
    for caution in [*standings.cautions, *experiments.cautions]:
        warn(caution)
    report = render_report(tournament, standings)
    write_atomically(folder / "report.html", report)

    video = _film(args, tournament, ranked, best) if args.capture_video else None
    if args.track:
        names = (args.wandb_project_name, args.wandb_entity, f"{tournament.title}__ratings")
        mirror = WandbMirror(*names, plain_values(args), folder)
        for name in TRACKED_TABLES:
            if tables[name][1]:
                mirror.log_table(name, *tables[name], None)
        mirror.log_media("report", "Html", None, data=report, inject=False)
        if video:
            mirror.log_video("videos", video, None)
        mirror.close()
    print(f"\nReport: {folder / 'report.html'}", flush=True)
    if best:
        print(printable(best.sentence(tournament)), flush=True)
