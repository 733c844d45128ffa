"""Writes out a tournament: the CSV files, the report, the video and their mirror in W&B."""

from cleanleague.rating.args import EvalArgs
from cleanleague.rating.crossplay import CrossPlay, NashRow
from cleanleague.rating.leaderboard import LEADERBOARD_COLUMNS, leaderboard_rows
from cleanleague.rating.report import render_report
from cleanleague.rating.scores import find_disagreement, fit_scores
from cleanleague.rating.seats import SEAT_COLUMNS, BySeat
from cleanleague.rating.terminal import print_leaderboard, print_seats
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.tables import write_table
from cleanleague.storage.wandb_mirror import WandbMirror
from cleanleague.util.command_line import plain_values
from cleanleague.util.errors import require, warn
from cleanleague.util.files import write_atomically

EXPLOIT_COLUMNS = ("name", "exploitability", "low", "high", "wins", "draws", "losses", "points", "steps", "response")


def _disagreement(tournament: Tournament) -> str:
    if not (players := find_disagreement(tournament.tally)):
        return ""
    used, other = ("score", "wins") if tournament.by_score else ("wins", "score")
    return (
        f"Wins and scores disagree on the order: {players[0]} wins more often than {players[1]}, but scores less. "
        f"This leaderboard goes by {used}, and --rank-by {other} gives the other order."
    )


def _caution_of_seats(tournament: Tournament, seats: BySeat | None) -> str:
    if tournament.game and tournament.game.is_cooperative:
        return f"These ratings mean nothing, since the seats of {tournament.title} share one reward."
    return seats.warning(tournament.by_score, tournament.game.hides_returns) if seats and tournament.game else ""


def publish(args: EvalArgs, tournament: Tournament, cross_play: CrossPlay | None = None) -> None:
    """Without `cross_play`, the last table that league_eval.py made is rebuilt from the ledger."""
    folder, tally, ratings = tournament.folder, tournament.tally, tournament.ratings()
    if cross_play is None and len(players := tournament.cross_play_players()) >= 2:
        cross_play = CrossPlay(tally, players, tournament.entrants, tournament.by_score)
    totals = tally.totals()
    rated = totals.keys() | (tournament.anchors.keys() & tournament.entrants.keys())
    order = fit_scores(tally) if tournament.by_score else None
    leaderboard = leaderboard_rows(
        {name: ratings[name] for name in rated}, totals, tally.mean_scores(), tournament.entrants, order
    )
    tournament.symptoms.warn_at_end(tally)
    if unrated := tournament.entrants.keys() - rated:
        warn(f"{len(unrated)} players have no games yet, and are not on the leaderboard.")
    if dropped := tournament.failures.dropped:
        warn(f"{dropped:,} games were dropped unfinished. None counts as a result.")
    require(leaderboard, "No game was finished, so there is nothing to rate. Mend the cause above, and run this again.")
    if (groups := tally.count_groups(tournament.anchors)) > 1:
        warn(f"The players fall into {groups} groups that never met. Ratings compare only within a group.")

    write_table(folder / "leaderboard.csv", LEADERBOARD_COLUMNS, leaderboard)
    write_table(folder / "payoff.csv", ("player", "opponent", "wins", "draws", "losses"), tally.pairs())
    if order:
        scores = [(row.name, *order[row.name].interval) for row in leaderboard if row.name in order]
        write_table(folder / "field_scores.csv", ("name", "field_score", "low", "high"), scores)
    else:
        (folder / "field_scores.csv").unlink(missing_ok=True)
    if cross_play:
        write_table(folder / "nash.csv", NashRow._fields, cross_play.nash)
        columns = ("player", "opponent", "games", "score", "low", "high")
        games = cross_play.games[cross_play.games > 0].tolist()
        rows = [(a, b, count, *score) for (a, b, score), count in zip(cross_play.comparisons, games, strict=True)]
        write_table(folder / "crossplay.csv", columns, rows)
    else:  # They would describe other players than the files beside them.
        (folder / "nash.csv").unlink(missing_ok=True)
        (folder / "crossplay.csv").unlink(missing_ok=True)
    if exploits := tournament.exploits():
        exploit_rows = [(name, *e.score, *e[:3], e.points, e.steps, e.response) for name, e in exploits.items()]
        write_table(folder / "exploitability.csv", EXPLOIT_COLUMNS, exploit_rows)
    else:
        (folder / "exploitability.csv").unlink(missing_ok=True)
    ranked = [row.name for row in leaderboard]
    if seats := tournament.by_seat():
        write_table(folder / "seats.csv", SEAT_COLUMNS, seats.rows(ranked))
    else:
        (folder / "seats.csv").unlink(missing_ok=True)
    cautions = [each for each in (_caution_of_seats(tournament, seats), _disagreement(tournament)) if each]
    report = render_report(tournament, leaderboard, cross_play, order, cautions, seats)
    write_atomically(folder / "report.html", report)
    print_leaderboard(tournament.title, leaderboard, tournament.bots, order)
    if seats:
        is_telling = seats.is_uneven or bool(tournament.game and tournament.game.has_unlike_seats)
        print_seats(seats, ranked if is_telling else [], tournament.bots)
    for caution in cautions:
        warn(caution)

    video = None
    if args.capture_video:
        first = tournament.entrants if len(args.evals) == 2 else (row.name for row in leaderboard)
        named = [name for name in first if name in tournament.entrants]
        if len(named) >= 2:
            video = tournament.film(*named[:2])
            print(f"Video: {video}")
        else:
            warn("There is no video, since imported results cannot be replayed. Name two players with --evals.")
    if args.track:
        names = (args.wandb_project_name, args.wandb_entity, f"{tournament.title}__ratings")
        mirror = WandbMirror(*names, plain_values(args), folder)
        mirror.log_table("leaderboard", LEADERBOARD_COLUMNS, leaderboard, None)
        if cross_play:
            mirror.log_table("nash", NashRow._fields, cross_play.nash, None)
        if seats:
            mirror.log_table("seats", SEAT_COLUMNS, seats.rows(ranked), None)
        if exploits:
            mirror.log_table("exploitability", EXPLOIT_COLUMNS, exploit_rows, None)
        mirror.log_media("report", "Html", None, data=report, inject=False)
        if video:
            mirror.log_video("videos", video, None)
        mirror.close()
    print(f"\nReport: {folder / 'report.html'}", flush=True)
