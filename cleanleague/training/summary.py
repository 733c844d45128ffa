"""How strong a run's main agent is, for a tuner or a script that calls a trainer's `main`."""

import statistics
from typing import NamedTuple

from cleanleague.rating.exact import can_be_exact, exact_exploitability
from cleanleague.training.league import MAIN, League
from cleanleague.training.live_rating import LiveRating, mean_scores, meet_bots
from cleanleague.util.errors import require


class Summary(NamedTuple):
    score: float  # The mean of `scores`. It is logged as eval/score.
    scores: dict[str, float]  # The game's own score against each bot, as the mean of games from both seats.
    exploitability: float | None  # In a game that is small enough for the exact figure.
    steps: int
    seconds: float


def summarise(league: League, seconds: float, ratings: LiveRating | None) -> Summary:
    """Of the first main agent's model as it stands. Its games are played now, unless it has been rated already."""
    args, game = league.args, league.args.rating_game()
    learner = next((each for each in league.learners if each.role == MAIN), league.learners[0])
    scores = ratings.scores.get(f"{learner.name}_{league.global_step}") if ratings else None
    if scores is None:
        bots = ratings.bots if ratings else game.quick_bots
        scores = mean_scores(meet_bots(game, league.checkpoint(learner), bots, args.seed), bots)
    require(scores, "No game against a bot was finished, so there is no score. Mend the cause above.")
    exact = exact_exploitability(game, learner.model, args.greedy) if can_be_exact(game, learner.model) else None
    return Summary(statistics.mean(scores.values()), scores, exact, league.global_step, seconds)
