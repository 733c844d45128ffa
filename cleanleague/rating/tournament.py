"""One game's players and the games among them, kept in step with the ledger."""

import contextlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

import filelock
from rich.console import Console
from rich.progress import Progress

from cleanleague.arena import Match
from cleanleague.checkpoints import Checkpoint
from cleanleague.errors import require, warn
from cleanleague.games import load_game
from cleanleague.games.interface import Game
from cleanleague.ledger import LEDGER_FILE, GameRecord, Ledger, keys_by_name
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.entrants import Entrant, find_entrants
from cleanleague.rating.fit import Rating, fit_ratings
from cleanleague.rating.imports import read_anchors, read_results
from cleanleague.rating.matches import game_seed, play_matches, record_video
from cleanleague.rating.tally import Tally
from cleanleague.workers import Workers, tune_process

GAMES_A_JOB = 512


class Tournament:
    """Players go by name here, and by content in the ledger. With no `game`, it only holds imported results."""

    def __init__(
        self,
        args: EvalArgs,
        game: Game | None,
        entrants: Sequence[Entrant],
        anchors: Mapping[str, Rating],
        workers: Workers,
    ) -> None:
        self.game, self.anchors = game, anchors
        self.title = game.name if game else load_game(args.env_id).name if args.env_id else "results"
        self.folder = args.output_folder / self.title
        self.entrants = {entrant.name: entrant for entrant in entrants}
        self.tally = Tally()
        self.new_games = 0
        self._args, self._workers = args, workers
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
                self._ledger = Ledger(self.folder / LEDGER_FILE, self.game)
                self._ledger.name_players(self._names)
                for first, second, outcome, count in self._ledger.totals():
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
        return fit_ratings(self.tally, self.entrants, self.anchors)

    def games_between(self, player: str, opponent: str) -> int:
        return self._seatings[player, opponent] + self._seatings[opponent, player]

    def is_exhausted(self, player: str, opponent: str) -> bool:
        """Without chance in the game or in a player, each seating is one game, however often it is played."""
        return not self._has_chance(player, opponent) and self.games_between(player, opponent) >= 2

    def missing_matches(self, player: str, opponent: str, total: int) -> list[Match]:
        """The matches that bring a pair to `total` games, with the seats as even as they can be."""
        if not self._has_chance(player, opponent):
            total = min(total, 2)
        counts = {seating: self._seatings[seating] for seating in ((player, opponent), (opponent, player))}
        matches = []
        while sum(counts.values()) < total:
            first, second = min(counts, key=counts.__getitem__)
            keys = (self.entrants[first].key, self.entrants[second].key)
            matches.append(Match(keys, game_seed(self._args.seed, keys, counts[first, second])))
            counts[first, second] += 1
        return matches

    def play(self, matches: Sequence[Match]) -> None:
        """Each job is booked as it ends, so an interrupted tournament carries on where it stopped."""
        console = Console(stderr=True)
        pending: deque[Future[list[GameRecord]]] = deque()
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task(f"Playing {len(matches):,} games", total=len(matches))
            for start in range(0, len(matches), GAMES_A_JOB):
                job = matches[start : start + GAMES_A_JOB]
                pending.append(self._workers.submit(play_matches, self.game, self._checkpoints_in(job), job))
                is_last = start + GAMES_A_JOB >= len(matches)
                while len(pending) > (0 if is_last else 2 * self._args.num_workers):
                    progress.advance(task, self._book(pending.popleft().result()))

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

    def _has_chance(self, *players: str) -> bool:
        assert self.game
        for name in players:
            checkpoint = self.entrants[name].checkpoint
            if not checkpoint.greedy if checkpoint else self.game.bots[name].random:
                return True
        return self.game.random

    def _checkpoints_in(self, matches: Sequence[Match]) -> dict[str, Checkpoint]:
        entrants = (self.entrants[self._names[key]] for match in matches for key in match.players)
        return {entrant.key: entrant.checkpoint for entrant in entrants if entrant.checkpoint}

    def _book(self, records: list[GameRecord]) -> int:
        assert self._ledger
        self._ledger.add(records)
        for record in records:
            self._count(record.first, record.second, record.outcome, 1)
        self.new_games += len(records)
        return len(records)

    def _count(self, first: str, second: str, outcome: int, count: int) -> None:
        self.tally.add(self._names[first], self._names[second], outcome, count)
        self._seatings[self._names[first], self._names[second]] += count


def _anchors_by_content(args: EvalArgs, anchors: dict[str, Rating], entrants: list[Entrant]) -> dict[str, Rating]:
    """Every run has a main_0. The ledger beside an earlier leaderboard knows which one that leaderboard meant."""
    keys = keys_by_name(Path(args.anchors).expanduser().with_name(LEDGER_FILE)) if args.anchors else {}
    names, taken = {entrant.key: entrant.name for entrant in entrants}, {entrant.name for entrant in entrants}
    return {
        names.get(keys[name], f"{name} (another file)" if name in taken else name) if name in keys else name: rating
        for name, rating in anchors.items()
    }


def open_tournaments(args: EvalArgs) -> Iterator[Tournament]:
    """One for each game. All input is read and checked before the first is handed out."""
    args.check()
    tune_process(1)
    anchors = read_anchors(args.anchors) if args.anchors else {}
    paths = [path.resolve() for path in args.results]
    require(
        len(set(paths)) == len(paths), "A file is in --results twice, so its games would count twice. Give it once."
    )
    results = [result for path in args.results for result in read_results(path)]
    fields: list[tuple[Game | None, list[Entrant]]] = [(None, [])]
    if args.search_folder or args.evals or args.bots:
        fields = [*find_entrants(args, anchors)]
    require(len(fields) == 1 or not results, "--results holds one game's results. Say which with --env-id.")
    for game, _ in fields:
        require(
            not game or (args.output_folder / game.name / "payoff.csv").resolve() not in paths,
            "That payoff.csv sums the games in this ledger, so they would count twice. Leave it out of --results.",
        )
    anchors = _anchors_by_content(args, anchors, [entrant for _, entrants in fields for entrant in entrants])
    imported = {name for result in results for name in result[:2] if result[3]}
    for _, entrants in fields:
        require(
            len(entrants) >= 2 or imported,
            "A tournament needs two different players, or results with games. Add more with --evals or --bots.",
        )
    if strangers := anchors.keys() - imported - {entrant.name for _, entrants in fields for entrant in entrants}:
        listed = ", ".join(sorted(strangers)[:5])
        require(len(strangers) < len(anchors), f"No player is named in {args.anchors} ({listed}). Check the names.")
        warn(f"{len(strangers)} of the anchors are not among the players: {listed}.")

    with contextlib.closing(Workers(args.num_workers)) as workers:
        for game, entrants in fields:
            tournament = Tournament(args, game, entrants, anchors, workers)
            for result in results:
                tournament.tally.add(*result)
            with tournament.opened():
                yield tournament
