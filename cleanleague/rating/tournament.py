"""One game's players and the games among them, kept in step with the ledger."""

import contextlib
import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from pathlib import Path

import filelock

from cleanleague.arena import Match
from cleanleague.checkpoints import Checkpoint
from cleanleague.errors import UserError
from cleanleague.games import folder_name, load_game
from cleanleague.games.interface import Game
from cleanleague.ledger import LEDGER_FILE, GameRecord, Ledger
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.fit import Rating, fit_ratings
from cleanleague.rating.matches import is_timed, nth_match, play_fairly, record_video
from cleanleague.rating.tally import Tally
from cleanleague.rating.terminal import progress_bar
from cleanleague.workers import Workers

GAMES_A_JOB, SLOW_GAMES_A_JOB = 512, 32


class Tournament:
    """Players go by name here, and by content in the ledger. With no `game`, it only holds imported results."""

    def __init__(
        self,
        args: EvalArgs,
        game: Game | None,
        entrants: Sequence[Entrant],
        anchors: Mapping[str, Rating],
        workers: Workers,
        purpose: str | None = None,
    ) -> None:
        """A tournament with a `purpose` starts with no games, and counts only those that `outcomes` is asked for."""
        self.game, self.anchors = game, anchors
        self.title = game.name if game else load_game(args.env_id).name if args.env_id else "results"
        self.folder = args.output_folder / folder_name(self.title)
        self.entrants = {entrant.name: entrant for entrant in entrants}
        self.tally = Tally()
        self.new_games = 0
        self.purpose = purpose
        self.caveat = ""  # For the report.
        self.given_ratings: dict[str, Rating] = {}  # When set, they stand in for the fit.
        self._args, self._workers = args, workers
        self._known: dict[Match, int] = {}
        self._names = {entrant.key: entrant.name for entrant in entrants}
        self._seatings: Counter[tuple[str, str]] = Counter()  # Games in the ledger, by who sat first and second.
        self._ledger: Ledger | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Two evaluators at once would play the same seeds and count them twice, so one waits for the other."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            print(f"Waiting for the other evaluator that is using {self.folder}.", flush=True)
            lock.acquire()
        try:
            if self.game:
                self._ledger = Ledger(self.folder / LEDGER_FILE, self.game, self.purpose)
                self._ledger.name_players(self._names)
                self._known = self._ledger.outcomes() if self.purpose else {}
                for first, second, outcome, count in () if self.purpose else self._ledger.totals():
                    if first in self._names and second in self._names:
                        self._count(first, second, outcome, count)
            yield
        finally:
            if self._ledger:
                self._ledger.close()
            lock.release()

    @property
    def bots(self) -> list[str]:
        return [name for name, entrant in self.entrants.items() if entrant.checkpoint is None]

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: entrant.checkpoint for name, entrant in self.entrants.items() if entrant.checkpoint}

    def ratings(self) -> dict[str, Rating]:
        return self.given_ratings or fit_ratings(self.tally, self.entrants, self.anchors)

    def games_between(self, player: str, opponent: str) -> int:
        return self._seatings[player, opponent] + self._seatings[opponent, player]

    def is_exhausted(self, player: str, opponent: str) -> bool:
        return self.games_between(player, opponent) >= self._different_games(player, opponent)

    def missing_matches(self, player: str, opponent: str, total: int) -> list[Match]:
        """The matches that bring a pair to `total` games, with the seats as even as they can be."""
        counts = {seating: self._seatings[seating] for seating in ((player, opponent), (opponent, player))}
        matches = []
        for _ in range(int(min(total, self._different_games(player, opponent))) - sum(counts.values())):
            first, second = min(counts, key=counts.__getitem__)
            matches.append(self.match(first, second, counts[first, second]))
            counts[first, second] += 1
        return matches

    def match(self, first: str, second: str, number: int) -> Match:
        assert self.game
        return nth_match(self.game, (self.entrants[first].key, self.entrants[second].key), number, self._args.seed)

    def outcomes(self, matches: Sequence[Match]) -> list[int]:
        """For the first player of each match: from the ledger if it has been played, or else by playing it now."""
        for match in matches:
            if match in self._known:
                self._count(*match.players, self._known[match], 1)
        self.play([match for match in matches if match not in self._known])
        return [self._known[match] for match in matches]

    def play(self, matches: Sequence[Match]) -> None:
        """Each job is booked as it ends, so an interrupted tournament carries on where it stopped."""
        jobs, pending = deque(self._jobs(matches)), deque[Future[list[GameRecord]]]()
        with progress_bar(f"Playing {len(matches):,} games", len(matches)) as advance:
            while jobs:
                job = jobs.popleft()
                pending.append(self._workers.submit(play_fairly, self.game, self._checkpoints_in(job), job))
                while len(pending) > (2 * self._workers.count if jobs else 0):
                    try:
                        advance(self._book(pending.popleft().result()))
                    except BrokenExecutor:
                        raise UserError(
                            "A worker process died. Finished games are saved: run it again to go on."
                        ) from None

    def film(self, player: str, opponent: str) -> Path:
        """Record a game that is no part of the ratings."""
        assert self.game
        match = Match((self.entrants[player].key, self.entrants[opponent].key), self._args.seed)
        name = "_vs_".join(name.replace("/", "_")[-100:] for name in (player, opponent))
        return record_video(self.game, self._checkpoints_in([match]), match, self.folder / "videos" / f"{name}.mp4")

    def cross_play_players(self) -> list[str]:
        """Those of league_eval.py's last table who are here now. The ledger remembers them for either evaluator."""
        keys = self._ledger.read_note("cross_play") if self._ledger else None
        return [self._names[key] for key in keys or () if key in self._names]

    def remember_cross_play(self, players: Iterable[str]) -> None:
        if self._ledger and not self._args.evals:  # A look at a few players should not replace the full table.
            self._ledger.write_note(
                "cross_play", [self.entrants[name].key for name in players if name in self.entrants]
            )

    def _jobs(self, matches: Sequence[Match]) -> list[Sequence[Match]]:
        """A game with a search bot is a job of its own: it is long, and may have to be played again.

        So is every game with a purpose, since the players in one job share their dice.
        """
        assert self.game
        if self.purpose:
            return [[match] for match in matches]
        timed = [[match] for match in matches if is_timed(self.game, match)]
        fast = [match for match in matches if not is_timed(self.game, match)]
        size = SLOW_GAMES_A_JOB if self.game.slow else GAMES_A_JOB
        return [*(fast[start : start + size] for start in range(0, len(fast), size)), *timed]

    def _different_games(self, *players: str) -> float:
        """Without chance in the game or in a player, each seating on each map is one game, however often played."""
        assert self.game
        for name in players:
            checkpoint = self.entrants[name].checkpoint
            if not checkpoint.greedy if checkpoint else self.game.bots[name].random:
                return math.inf
        return math.inf if self.game.random else 2 * self.game.num_starts

    def _checkpoints_in(self, matches: Sequence[Match]) -> dict[str, Checkpoint]:
        entrants = (self.entrants[self._names[key]] for match in matches for key in match.players)
        return {entrant.key: entrant.checkpoint for entrant in entrants if entrant.checkpoint}

    def _book(self, records: list[GameRecord]) -> int:
        assert self._ledger
        self._ledger.add(records)
        for record in records:
            self._count(record.first, record.second, record.outcome, 1)
            if self.purpose:
                self._known[Match((record.first, record.second), record.seed)] = record.outcome
        self.new_games += len(records)
        return len(records)

    def _count(self, first: str, second: str, outcome: int, count: int) -> None:
        self.tally.add(self._names[first], self._names[second], outcome, count)
        self._seatings[self._names[first], self._names[second]] += count
