"""Says so, once, when a run's games or its length show that it cannot be learning.

Each symptom has to hold for every game from the start of the run, so one game without it rules it out for good.
That is why a solved game may end in draws without a word.
"""

from collections.abc import Callable, Mapping
from typing import Any

from cleanleague.games import GAMES
from cleanleague.games.openspiel import PREFIX
from cleanleague.games.seating import NO_OPPONENT
from cleanleague.training import ranks
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Episode, Learner
from cleanleague.util.errors import warn

ENOUGH_GAMES = 100
ENOUGH_GAMES_AT_THE_END = 20
ENOUGH_SLOW_GAMES = 1000  # Beginners at microRTS run out of time, while they learn from its shaped reward.
LONG_GAME_TICKS = 1000
LEAST_SPREAD = 0.03  # Of the returns, as a share of their size.
SYMPTOMS = ("endless", "unpaid", "truncated", "drawn", "undecided", "same", "offset", "shared")


def is_truncated(episode: Episode) -> bool:
    for step in episode.result.last_steps:  # noqa: SIM110 - any() takes four times as long, for every game.
        if step.cut_off_obs is not None:
            return True
    return False


def warn_of_long_phases(league: League, phase_steps: Callable[[Learner], float], exploiter_start: float) -> None:
    rounds = league.expected_steps / sum(learner.rollout.batch_size for learner in league.learners)
    for learner in league.learners:
        steps = rounds * learner.rollout.batch_size * (1 if learner.role == MAIN else 1 - exploiter_start)
        if steps < (longest := 2 * phase_steps(learner)):
            warn(
                f"{learner.name} can count on about {steps:,.0f} steps, and a phase takes up to {longest:,.0f}, so it "
                "may never enter the pool. Train for longer, or lower --phase-steps."
            )
            return


class Health:
    def __init__(self, league: League, state: Mapping[str, Any] | None = None) -> None:
        """`state` is from an earlier part of the run. A run that was saved without one is past its start."""
        self._league, self._first_steps = league, league.learners[0].steps
        self.is_built_in = league.game.name in GAMES
        self._symptoms = set(state["symptoms"] if state else () if league.global_step else SYMPTOMS)
        self._has_warned = bool(state and state["has_warned"])
        self._games = int(state["games"]) if state else 0
        self._first_ending: tuple[float, ...] | None = None
        self._first_returns: dict[tuple[bool, ...], list[float]] = {}  # By which seats were the learner's.
        self._always_ends = self.is_built_in or league.game.name.startswith(PREFIX)
        self._steps_at_last_end, self._longest_game = self._first_steps, 0
        self._outcomes: set[int] = set()  # Those that a learner's seat has had.
        if self._always_ends:
            self._symptoms.discard("endless")  # Each has a time limit or runs out of moves.
        if league.game.is_cooperative:
            self._symptoms -= {"drawn", "undecided", "offset", "shared", "truncated"}
        if league.args.rank_by == "score":  # The score is then the result, however the game ends.
            self._symptoms -= {"truncated", "undecided"}
        if not league.global_step and league.game.blind_seats:
            warn(
                f"The observation of {' and '.join(league.game.blind_seats)} never changed in the trial games of "
                f"{league.game.name}, so the agent plays blind. Check that it shows the state of the game."
            )
        is_cloning = league.roster.seat(league.learners[0].name).adviser
        if is_cloning or (self.is_built_in and league.args.pretrain):  # Strong players may draw from the start.
            self._symptoms &= {"endless"}

    def state(self) -> dict[str, Any]:
        return {"symptoms": sorted(self._symptoms), "has_warned": self._has_warned, "games": self._games}

    @property
    def games_seem_endless(self) -> bool:
        return "endless" in self._symptoms and self._league.global_step > 0

    def add(self, learner: Learner) -> None:
        """Take in the games that the learner has finished since its last update."""
        if learner.episodes and not self._always_ends:
            self._longest_game = max(self._longest_game, *(episode.result.ticks for episode in learner.episodes))
            self._steps_at_last_end = self._league.learners[0].steps
        for episode in learner.episodes:
            if not self._symptoms:
                return
            self._games += 1
            is_selfplay = episode.opponent == learner.name
            self._outcomes |= {episode.outcome, -episode.outcome} if is_selfplay else {episode.outcome}
            drawn, truncated = episode.outcome == 0, is_truncated(episode)
            shown = {
                "unpaid": not any(episode.returns),
                "truncated": truncated,
                "drawn": drawn,
                "undecided": drawn or truncated,
                "same": self._is_like_the_first(learner, episode),
                "offset": self._has_a_large_offset(episode, is_selfplay),
                "shared": drawn and len(set(episode.returns)) == 1,
            }
            self._symptoms &= {symptom for symptom, is_shown in shown.items() if is_shown}

    def _is_like_the_first(self, learner: Learner, episode: Episode) -> bool:
        ending = (episode.result.outcome, episode.result.score, episode.result.ticks)
        self._first_ending = self._first_ending or ending
        seats = tuple(player == learner.name for player in episode.match.players)
        return (ending, episode.returns) == (self._first_ending, self._first_returns.setdefault(seats, episode.returns))

    def _has_a_large_offset(self, episode: Episode, is_selfplay: bool) -> bool:
        """Against itself, the seats' returns are compared. Otherwise it is this game's and the first one's."""
        returns = episode.returns if is_selfplay else [*episode.returns, next(iter(self._first_returns.values()))[0]]
        return max(returns) - min(returns) < LEAST_SPREAD * abs(returns[0])

    def _ticks_since_an_end(self) -> int:
        """In self-play, a tick is a step for each of the seats."""
        learner, num_seats = self._league.learners[0], self._league.game.seating.count
        return (learner.steps - self._steps_at_last_end) // (num_seats * learner.arena.num_games * ranks.count())

    def check(self, final: bool = False) -> None:
        """At the end of a run there is no more evidence to wait for, so less of it will do."""
        if self._symptoms and not self._has_warned and (message := self._diagnosis(final and not self.is_built_in)):
            self._has_warned = True
            warn(message)
        is_stuck = self._ticks_since_an_end() > max(LONG_GAME_TICKS, 10 * self._longest_game)
        if is_stuck and self._longest_game and not self._has_warned:
            self._has_warned = True
            warn(
                f"No game has ended in the last {self._ticks_since_an_end():,} ticks, though none took more than "
                f"{self._longest_game:,} before. Give the game a time limit."
            )

    def _diagnosis(self, final: bool) -> str | None:
        league, symptoms = self._league, self._symptoms
        if "endless" in symptoms:
            if self._ticks_since_an_end() < (1 if final else LONG_GAME_TICKS):
                return None
            return (
                f"No game has ended after {league.global_step:,} steps, so there are no wins to learn from or to rate. "
                "Unless its games are just long, have the game set terminations, or give it a time limit."
            )
        enough = ENOUGH_SLOW_GAMES if self.is_built_in and league.game.slow else ENOUGH_GAMES
        if self._games < (ENOUGH_GAMES_AT_THE_END if final else enough):
            return None
        every_game = f"Every game so far ({self._games:,})"
        if "unpaid" in symptoms:
            cut_off = " Every game was truncated, so its time limit may be too short." * ("truncated" in symptoms)
            return (
                f"No game has paid a reward in {self._games:,} games, so there is nothing to learn from.{cut_off} "
                "Check that the game pays the winner, and that a beginner can win it."
            )
        if "shared" in symptoms and "same" not in symptoms:
            return f"{every_game} was a draw that paid all seats alike. It seems that {league.game.name} {NO_OPPONENT}"
        if "truncated" in symptoms:
            return (
                f"{every_game} was truncated, so the agent has never seen one end. Raise the game's time limit. "
                "If that limit is the real end of the game, report it as a termination."
            )
        if "drawn" in symptoms:
            return (
                f"{every_game} was a draw, so matchmaking and ratings cannot tell the players apart. "
                "Check that the winner earns more than the loser, and that a beginner can win."
            )
        if "undecided" in symptoms:
            return f"{every_game} was a draw or was truncated. Check the game's time limit, and that it can be won."
        if "same" not in symptoms:
            if len(self._outcomes) < 2:  # A beginner may lose every game.
                return None
            return (
                f"{every_game} paid nearly the same large return, whoever won, which drowns out what the moves earn. "
                "Take the constant part out of the game's rewards."
            )
        return (
            f"{every_game} was the same: the same seat won, by the same score, after the same number of ticks. "
            "Check that the game uses the actions it is given, and that more than one is legal."
        )
