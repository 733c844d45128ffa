"""Rates checkpoints against the bots, and films them, in other processes while training goes on."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cleanleague.games.interface import Game, Match
from cleanleague.play.failures import Failures
from cleanleague.play.jobs import LocalRunner
from cleanleague.rating.breakdowns import Record
from cleanleague.rating.exact import can_be_exact, exact_exploitability
from cleanleague.rating.fit import Rating, fit_ratings
from cleanleague.rating.leaderboard import LEADERBOARD_COLUMNS, leaderboard_rows
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.rating.repeated_games import without_repeats
from cleanleague.rating.tally import Tally
from cleanleague.rating.video import record_video
from cleanleague.storage.checkpoints import SUFFIX, Checkpoint, load_checkpoint
from cleanleague.storage.ledger import LedgerRow
from cleanleague.storage.run_files import ANCHORS_FILE
from cleanleague.storage.tables import write_table
from cleanleague.storage.tracking import Tracker
from cleanleague.training.args import RunArgs
from cleanleague.training.ladder import Ladder, climb
from cleanleague.training.league import MAIN, League
from cleanleague.training.metrics import prefix
from cleanleague.util.errors import require, warn
from cleanleague.util.processes import WorkerLost

GAMES_A_SEAT, SLOW_GAMES_A_SEAT = 50, 3
MAX_VIDEOS = 10
LONE_BOT_SIGMA = 1.0
SCORE_KEY = "eval/score"
_failures = Failures()  # One for all of a worker's jobs, so that it shows one traceback.


def _games_a_seat(game: Game, *players_are_random: bool) -> int:
    """The same number on each map. Repeats of a game without chance are one game, not more evidence."""
    varies = game.random or game.opening_moves or any(players_are_random)
    wanted = (SLOW_GAMES_A_SEAT if game.slow else GAMES_A_SEAT) if varies else 1
    return math.ceil(wanted / game.num_starts) * game.num_starts


def rate_bots(game: Game) -> dict[str, Rating]:
    """The seed is fixed, so that every run has the same scale."""
    if len(game.quick_bots) == 1:  # It is the scale's origin, so there is no doubt about where it stands.
        return {game.quick_bots[0]: Rating(sigma=LONE_BOT_SIGMA)}
    matches = []
    for a, b in itertools.combinations(game.quick_bots, 2):
        matches += both_seats(game, a, b, _games_a_seat(game, game.bots[a].random, game.bots[b].random), seed=0)
    tally = Tally()
    for record in without_repeats(game, {}, play_matches(game, {}, matches, failures=_failures)) if matches else ():
        tally.add(record.first, record.second, record.outcome)
    return fit_ratings(tally, game.quick_bots)


def play_bots(game: Game, path: Path, agent: str, bots: list[str], seed: int) -> list[LedgerRow]:
    return meet_bots(game, load_checkpoint(path, agent), bots, seed)


def meet_bots(game: Game, checkpoint: Checkpoint, bots: list[str], seed: int) -> list[LedgerRow]:
    matches = []
    for bot in bots:
        games_a_seat = _games_a_seat(game, game.bots[bot].random, not checkpoint.greedy)
        matches += both_seats(game, checkpoint.key, bot, games_a_seat, seed)
    players = {checkpoint.key: checkpoint}
    return without_repeats(game, players, play_matches(game, players, matches, failures=_failures))


def mean_scores(games: list[LedgerRow], bots: list[str]) -> dict[str, float]:
    """A checkpoint's against each bot. A game that always fails has no result."""
    scores = {bot: [-g.score if g.first == bot else g.score for g in games if bot in g[:2]] for bot in bots}
    return {bot: float(np.mean(own)) for bot, own in scores.items() if own}


def film(game: Game, path: Path, agent: str, seed: int, video: Path) -> Path:
    match = Match((path.stem, game.quick_bots[-1]), seed)
    return record_video(game, {path.stem: load_checkpoint(path, agent)}, match, video)


class LiveRating:
    def __init__(self, args: RunArgs, game: Game, folder: Path, tracker: Tracker) -> None:
        self._args, self._game, self._folder, self._tracker = args, game, folder, tracker
        self.bots, self.ladder = game.quick_bots, None if game.why_no_search else Ladder()
        self._workers = LocalRunner(max(args.max_eval_workers, args.capture_video), args.worker_timeout)
        self._jobs: deque[tuple[Future[Any], Callable[[Any], None], tuple[Any, ...]]] = deque()
        self._last_error = ""
        self.games: list[LedgerRow] = []  # Rating games that are not yet in the ledger.
        self.anchors: dict[str, Rating] = {}
        self.rated: dict[str, list[float]] = {}  # By model: mu, sigma, wins, draws and losses.
        self.scores: dict[str, dict[str, float]] = {}  # By model, against each bot. A resume starts without them.
        self.latest: dict[str, float] = {}  # The trueskill of each bot, and of each learner's last rated model.

    def start(self, anchors: dict[str, Rating]) -> None:
        if anchors:
            self.bots = [bot for bot in self._game.bots if bot in anchors]
            self._take_anchors(anchors)
        elif self._args.max_eval_workers:
            self._submit(self._take_anchors, rate_bots, self._game)

    def add(
        self, name: str, checkpoint: Checkpoint, minutes: float | None, progress: tuple[float, float] | None = None
    ) -> None:
        """Queue a model that was saved at `minutes`. `progress` is the part of the run since the model before it."""
        args, step = self._args, checkpoint.global_step
        model = self._game, self._folder / "models" / (name + SUFFIX), args.agent
        if name in self.rated:
            self.latest[checkpoint.player] = Rating(*self.rated[name][:2]).trueskill
        elif args.max_eval_workers:
            take = partial(self._take_rating, name, checkpoint.player, step, minutes)
            self._submit(take, play_bots, *model, self.bots, args.seed)
        if checkpoint.player != MAIN or not progress:
            return
        if args.max_eval_workers and self.ladder and minutes and (allowed := self.ladder.allow(60 * minutes, progress)):
            self._submit(lambda found: self._take_climb(name, step, *found), climb, *model, args.seed, *allowed)
        if args.capture_video and int(progress[0] * MAX_VIDEOS) < int(progress[1] * MAX_VIDEOS):
            video, mirror = self._folder / "videos" / f"{name}.mp4", self._tracker.mirror
            job = film, *model, args.seed + step, video
            self._submit(lambda path: mirror.log_video("videos", path, step) if mirror else None, *job)

    def collect(self) -> int:
        """Log finished jobs in the order they were queued, without waiting. Returns how many are left."""
        while self._jobs and self._jobs[0][0].done():
            future, take, second_try = self._jobs.popleft()
            if isinstance(error := future.exception(), WorkerLost) and second_try:
                self._jobs.appendleft((self._workers.submit(*second_try), take, ()))
            elif error:
                if repr(error) != self._last_error:
                    warn(f"A background job failed, and training goes on. --resume rates what is left. {error!r}")
                self._last_error = repr(error)
            else:
                take(future.result())
        return len(self._jobs)

    def close(self) -> None:
        self._workers.close()

    def _submit(self, take: Callable[[Any], None], job: Callable[..., Any], *arguments: Any) -> None:
        self._jobs.append((self._workers.submit(job, *arguments), take, (job, *arguments)))

    def _take_anchors(self, anchors: dict[str, Rating]) -> None:
        self.anchors = anchors
        self.latest.update({bot: rating.trueskill for bot, rating in anchors.items()})
        write_table(self._folder / ANCHORS_FILE, ("name", "mu", "sigma"), [(b, *r) for b, r in anchors.items()])

    def _take_rating(self, name: str, player: str, step: int, minutes: float | None, games: list[LedgerRow]) -> None:
        if not self.anchors or not games:
            return
        tally, scores = Tally(), mean_scores(games, self.bots)
        for game in games:
            bot, sign = (game.second, 1) if game.second in scores else (game.first, -1)
            tally.add(name, bot, sign * game.outcome)
        rating, self.scores[name] = fit_ratings(tally, anchors=self.anchors)[name], scores
        values = {"charts/trueskill": rating.trueskill, "charts/trueskill_mu": rating.mu}
        values |= {"charts/trueskill_sigma": rating.sigma, SCORE_KEY: statistics.mean(scores.values())}
        for bot, score in scores.items():
            values[f"eval/{bot}/win_rate"] = tally.record(name, bot)[0] / sum(tally.record(name, bot))
            values[f"eval/{bot}/score"] = score
        clock = {} if minutes is None else {"charts/minutes": minutes}  # W&B plots only what shares a row.
        self._tracker.log({prefix(player) + key: value for key, value in values.items()} | clock, step)
        self.games += games
        self.rated[name] = [*rating, *tally.totals()[name]]
        self.latest[player] = rating.trueskill
        if self._tracker.mirror:
            ratings = self.anchors | {model: Rating(*row[:2]) for model, row in self.rated.items()}
            rows = leaderboard_rows(ratings, {model: [int(n) for n in row[2:]] for model, row in self.rated.items()})
            self._tracker.mirror.log_table("leaderboard", LEADERBOARD_COLUMNS, rows, step)

    def _take_climb(self, name: str, step: int, records: dict[str, Record], seconds_left: float) -> None:
        assert self.ladder
        self.ladder.add(name, records, seconds_left)
        for bot, record in records.items():
            self._tracker.log({f"ladder/{bot}/score": record.share, f"ladder/{bot}/games": record.games}, step)


class Summary(NamedTuple):
    """How strong a run's main agent is, for a tuner or a script that calls a trainer's `main`."""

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
