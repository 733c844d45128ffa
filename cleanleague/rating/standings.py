"""All that is worked out from a tournament's games, once, for the CSV files, the report and the terminal."""

from pathlib import Path

from cleanleague.rating.crossplay import CrossPlay
from cleanleague.rating.experiments import Experiments
from cleanleague.rating.exploits import Exploit, stored_exploits
from cleanleague.rating.leaderboard import Level, leaderboard_rows
from cleanleague.rating.playoff import Best
from cleanleague.rating.scores import find_disagreement, fit_scores
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.run_files import FINDINGS_COLUMNS, FINDINGS_FILE
from cleanleague.storage.tables import read_table
from cleanleague.util.errors import UserError, warn


def _findings(tournament: Tournament) -> list[tuple[str, ...]]:
    """From the tables that the entrants' runs wrote as they trained."""
    runs = {entrant.folder / FINDINGS_FILE: entrant.run for entrant in tournament.entrants.values() if entrant.folder}
    found: list[tuple[str, ...]] = []
    for path in sorted(filter(Path.exists, runs)):
        try:
            for row in read_table(path, FINDINGS_COLUMNS):
                name = f"{runs[path]}/" * (len(runs) > 1) + row.name("snapshot")
                scores = [f"{row.number(each):.0%}" if row.cells[each] else "" for each in ("score", "main_score")]
                when = f" at step {row.count('closed_at'):,}" if row.cells["closed_at"] else ""
                found.append((name, *scores, row.name("verdict").replace("no hole", "none") + when))
        except UserError as error:
            warn(f"Left out of the report: {error}")
    return found


class Standings:
    def __init__(self, tournament: Tournament, cross_play: CrossPlay | None, best: Best | None) -> None:
        """Without `cross_play`, the last table that league_eval.py made is rebuilt from the ledger."""
        game, tally, entrants, by_score = tournament.game, tournament.tally, tournament.entrants, tournament.by_score
        if cross_play is None and len(players := tournament.cross_play_players()) >= 2:
            cross_play = CrossPlay(tally, players, entrants, by_score)
        self.cross_play, self.best = cross_play, best
        exact = {name: Exploit.computed(figure) for name, figure in (best.exploitability if best else {}).items()}
        self.exploits = dict(sorted((exact | stored_exploits(tournament)).items(), key=lambda e: e[1].score.value))
        self.order = fit_scores(tally) if by_score else {}  # Empty unless the leaderboard goes by score.
        totals, ratings = tally.totals(), tournament.ratings()
        rated = {name: ratings[name] for name in totals.keys() | (tournament.anchors.keys() & entrants.keys())}
        self.leaderboard = leaderboard_rows(rated, totals, tally.mean_scores(), entrants, self.order)
        fitted = self.order or rated
        self.levels = {row.name: Level(*fitted[row.name][:2]) for row in self.leaderboard if row.name in fitted}

        # Players who never met, even through others, are ranked apart. With several groups, 2.1 leads the second.
        place = {row.name: number for number, row in enumerate(self.leaderboard)}
        groups = [sorted(map(place.__getitem__, each)) for each in tally.groups(tournament.anchors.keys() & place)]
        self.groups = [[self.leaderboard[n] for n in each] for each in sorted(groups, key=lambda g: (-len(g), g))]
        self.rank = {
            row.name: f"{group}." * (len(groups) > 1) + str(number)
            for group, rows in enumerate(self.groups, start=1)
            for number, row in enumerate(rows, start=1)
        }
        self.ranked = list(self.rank)
        self.last_files = {file.name for file in tournament.last_files.values()}
        self.seats, self.maps = tournament.by_seat(), tournament.by_map()
        self.experiments, self.findings = Experiments(entrants, self.levels), _findings(tournament)

        self.cautions: list[str] = []
        if len(groups) > 1:
            self.cautions.append(
                f"The players fall into {len(groups)} groups that never met. Ratings compare only within a group."
            )
        if game and self.seats and (lopsided := self.seats.warning(by_score, game.hides_returns)):
            self.cautions.append(lopsided)
        if pair := find_disagreement(tally):
            used, other = ("score", "wins") if by_score else ("wins", "score")
            self.cautions.append(
                f"Wins and scores disagree on the order: {pair[0]} wins more often than {pair[1]}, but scores less. "
                f"This leaderboard goes by {used}, and --rank-by {other} gives the other order."
            )
