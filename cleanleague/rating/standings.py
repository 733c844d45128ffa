"""All that is worked out from a tournament's games, once, for the CSV files, the report and the terminal."""

from cleanleague.rating.crossplay import CrossPlay
from cleanleague.rating.experiments import Experiments
from cleanleague.rating.exploits import stored_exploits
from cleanleague.rating.leaderboard import leaderboard_rows, levels_of
from cleanleague.rating.scores import find_disagreement, fit_scores
from cleanleague.rating.tournament import Tournament


class Standings:
    def __init__(self, tournament: Tournament, cross_play: CrossPlay | None) -> None:
        """Without `cross_play`, the last table that league_eval.py made is rebuilt from the ledger."""
        game, tally, entrants, by_score = tournament.game, tournament.tally, tournament.entrants, tournament.by_score
        if cross_play is None and len(players := tournament.cross_play_players()) >= 2:
            cross_play = CrossPlay(tally, players, entrants, by_score)
        self.cross_play, self.exploits = cross_play, stored_exploits(tournament)
        self.order = fit_scores(tally) if by_score else {}  # Empty unless the leaderboard goes by score.
        totals, ratings = tally.totals(), tournament.ratings()
        rated = {name: ratings[name] for name in totals.keys() | (tournament.anchors.keys() & entrants.keys())}
        self.leaderboard = leaderboard_rows(rated, totals, tally.mean_scores(), entrants, self.order)
        self.ranked = [row.name for row in self.leaderboard]
        self.seats, self.maps = tournament.by_seat(), tournament.by_map()
        self.experiments = Experiments(entrants, levels_of(self.leaderboard, self.order))

        self.cautions: list[str] = []
        if game and self.seats and (lopsided := self.seats.warning(by_score, game.hides_returns)):
            self.cautions.append(lopsided)
        if pair := find_disagreement(tally):
            used, other = ("score", "wins") if by_score else ("wins", "score")
            self.cautions.append(
                f"Wins and scores disagree on the order: {pair[0]} wins more often than {pair[1]}, but scores less. "
                f"This leaderboard goes by {used}, and --rank-by {other} gives the other order."
            )
