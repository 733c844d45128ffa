"""One game's players and the games among them, kept in step with the ledger."""

import contextlib
import copy
import functools
import itertools
import json
import math
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock

from cleanleague.games import load_game
from cleanleague.games.interface import Game, Match
from cleanleague.games.names import folder_name
from cleanleague.play.failures import Failures
from cleanleague.play.jobs import JobRunner
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.breakdowns import ByMap, BySeat
from cleanleague.rating.dispatch import play_jobs, split_into_jobs
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.fit import Rating, fit_ratings
from cleanleague.rating.formats import Games
from cleanleague.rating.matches import has_chance, nth_match
from cleanleague.rating.repeated_games import Pair, once_each, pair_of, repeats_one_game, suspects
from cleanleague.rating.symptoms import Symptoms
from cleanleague.rating.tally import Tally
from cleanleague.rating.terminal import GamesProgress
from cleanleague.rating.video import record_video
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.storage.ledger import LEDGER_FILE, GameKind, Ledger, LedgerRow, SeatTotal
from cleanleague.storage.run_files import has_later_model
from cleanleague.util import interrupts
from cleanleague.util.errors import require, warn
from cleanleague.util.files import remove_partial_files
from cleanleague.util.processes import WorkerLost
from cleanleague.util.user_code import is_user_code, source_digest

LEAST_JOB = 8
FREE_SCALE = "a free scale, on which the mean of these players is 25, so it does not compare with any other table"


class Tournament:
    """Players go by name here, and by content in the ledger. With no `game`, it only holds imported results."""

    def __init__(
        self,
        args: EvalArgs,
        game: Game | None,
        entrants: Sequence[Entrant],
        anchors: Mapping[str, Rating],
        workers: JobRunner,
        purpose: str | None = None,
    ) -> None:
        """A tournament with a `purpose` starts with no games, and counts only those that `outcomes` is asked for."""
        self.game, self.anchors = game, anchors
        named = game or (load_game(args.env_id) if args.env_id else None)
        self.title = named.name if named else "results"
        rank_by = args.rank_by or (named.rank_by if named else "wins")
        require(rank_by in ("wins", "score"), f'The rank_by of {self.title} is {rank_by!r}. Make it "wins" or "score".')
        if game:
            game.check_rank_by(rank_by)
        self.by_score = rank_by == "score"
        self.unit = "chips a hand" if "poker" in self.title else "points a game"  # Of a score.
        self.folder = args.output_folder / folder_name(self.title)
        self.entrants = {entrant.name: entrant for entrant in entrants}
        self.tally = Tally()
        self.new_games, self.progress = 0, GamesProgress()
        self.failures = Failures()
        self.symptoms = Symptoms(ends_by_clock=self.by_score)
        self.purpose = purpose
        self.caveat = self.summary = ""  # For the report: its footnote, and how sure the ratings are.
        self.scale = FREE_SCALE  # In words.
        self.given_ratings: dict[str, Rating] = {}  # When set, they stand in for the fit.
        self._args, self._workers, self._seed = args, workers, args.seed
        self._known: dict[Match, LedgerRow] = {}
        self._names = {entrant.key: entrant.name for entrant in entrants}
        self._seatings: Counter[tuple[str, str]] = Counter()  # Games in the ledger, by who sat first and second.
        self._failing_pairs: set[frozenset[str]] = set()
        self._ledger: Ledger | None = None
        self._imported: Sequence[Games] = ()
        self._earlier = Tally()  # A playoff's stages before this one.
        self._counted = Counter[GameKind]()  # The ledger's games that count, as of the last `recount`.
        self._counted_at: int | None = None  # `new_games` at that time.
        self.repeating: set[Pair] = set()  # By keys, the pairs whose games are proven to be one in each seating.

    def add_results(self, results: Sequence[Games]) -> None:
        """Games that were played elsewhere. They are kept out of the ledger."""
        self._imported = results
        for games in results:
            self.tally.add(*games)
        if self.by_score and (unscored := sum(games.times for games in results if games.score is None)):
            self.by_score = len(self.entrants) >= 2 or bool(self.tally.score_sums)
            effect = "they count only toward TrueSkill" if self.by_score else "the players are ranked by wins"
            warn(
                f"{unscored:,} games in --results have no score, so {effect}. "
                "If a column holds the first player's score, name it with --results-columns payoff=COLUMN."
            )

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Two evaluators at once would play the same seeds and count them twice, so one waits for the other."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / ".lock")
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except filelock.Timeout:
                print(f"Waiting for the other evaluator that is using {self.folder}.", flush=True)
                stack.enter_context(lock)
            remove_partial_files(self.folder)
            if self.game:
                self._ledger = Ledger(self.folder / LEDGER_FILE, self.game, self.purpose)
                stack.callback(self._ledger.close)
                self._follow_code(self._ledger)
                self._ledger.name_players(self._names)
                self._known = self._ledger.games() if self.purpose else {}
                self.recount()
            yield

    @property
    def bots(self) -> list[str]:
        return [name for name, entrant in self.entrants.items() if entrant.checkpoint is None]

    def is_mcts(self, name: str) -> bool:
        return bool(self.game and self.game.is_mcts(self.entrants[name].key))

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: entrant.checkpoint for name, entrant in self.entrants.items() if entrant.checkpoint}

    @property
    def files(self) -> dict[Entrant, str]:
        """Every checkpoint's file, identical ones too, with the name under which it is rated."""
        plain = {name: e for name, e in self.entrants.items() if e.checkpoint and not e.checkpoint.search}
        return {file: name for name, e in plain.items() for file in (e, *e.copies)}

    @functools.cached_property
    def last_files(self) -> dict[tuple[str, str], Entrant]:
        """By run and learner. A learner has none if its last model is not among the players."""
        series = sorted((file for file in self.files if file.in_series), key=lambda file: file.age)
        lasts = {(file.run, file.checkpoint.player): file for file in series if file.checkpoint}
        return {key: file for key, file in lasts.items() if not has_later_model(file.folder, key[1], file.age[0])}

    def ratings(self) -> dict[str, Rating]:
        return self.given_ratings or fit_ratings(self.tally, self.entrants, self.anchors)

    def recount(self) -> bool:
        """Count the ledger's games again, with proven repeats once. Returns False if there was nothing new to count."""
        if not (self.game and self._ledger) or self.purpose or self._counted_at == self.new_games:
            return False
        totals = self._ledger.totals(self.game.num_starts)
        totals = {kind: count for kind, count in totals.items() if {*kind[:2]} <= self._names.keys()}
        self.repeating = self._prove_repeats(suspects(totals))
        self._counted, self._counted_at = once_each(totals, self.repeating), self.new_games
        self.tally, self._seatings = Tally(), Counter()
        for games in self._imported:
            self.tally.add(*games)
        for kind, count in totals.items():
            players = self._names[kind.first], self._names[kind.second]
            self.tally.add(*players, kind.outcome, self._counted[kind], kind.score)
            self._seatings[players] += count
        for a, b in () if self.game.random else self._seatings:
            # A pair that has played every possible game, and has no imported ones, leaves nothing to luck.
            if 0 < self._different_games(a, b) == self.games_between(a, b) == sum(self.tally.record(a, b)):
                self.tally.exact.add(pair_of((a, b)))
        return True

    def by_seat(self) -> BySeat | None:
        """Imported results have no seats, and a tournament with a purpose counts only some of its ledger."""
        if not (self.game and self._ledger and self._counted):
            return None
        totals = []
        if self.game.seating.count == 2:
            for (first, second, outcome, score, _, _), count in self._counted.items():
                totals.append(SeatTotal(first, second, 0, outcome, count, score * count))
                totals.append(SeatTotal(second, first, 1, -outcome, count, -score * count))
        else:
            for each in self._ledger.seat_totals():
                if pair_of(each) in self.repeating:
                    totals.append(each._replace(games=1, points=each.points / each.games))
                elif {each.player, each.opponent} <= self._names.keys():
                    totals.append(each)
        return BySeat(self.game.seating, totals, self._names)

    def by_map(self) -> ByMap | None:
        """Likewise, and only with several maps."""
        maps = self.game.map_names if self.game and self._counted else ()
        return ByMap(maps, self._counted, self._names) if len(set(maps)) > 1 else None

    def games_between(self, player: str, opponent: str) -> int:
        return self._seatings[player, opponent] + self._seatings[opponent, player]

    def is_exhausted(self, player: str, opponent: str) -> bool:
        """Whether another game of this pair would add no evidence."""
        repeats = pair_of([self.entrants[name].key for name in (player, opponent)]) in self.repeating
        return repeats or self.games_between(player, opponent) >= self._different_games(player, opponent)

    def count_missing(self, player: str, opponent: str, total: int) -> int:
        wanted = int(min(total, self._different_games(player, opponent)))
        return max(0, wanted - self.games_between(player, opponent))

    def missing_matches(self, player: str, opponent: str, total: int) -> list[Match]:
        """The matches that bring a pair to `total` games, with the seats as even as they can be."""
        return list(itertools.islice(self._next_matches(player, opponent), self.count_missing(player, opponent, total)))

    def play_pairs(self, pairs: Iterable[tuple[str, str]], total: int, limit: int | None = None) -> None:
        """Bring each pair to `total` games, two for each in turn, so that a `limit` or a Ctrl-C leaves them even.

        Matches are made as they are needed, since a list of millions would fill the memory.
        """
        counts = {pair: self.count_missing(*pair, total) for pair in pairs}

        def in_turn() -> Iterator[Match]:
            turns = deque((self._next_matches(*pair), count) for pair, count in counts.items() if count)
            while turns:
                matches, left = turns.popleft()
                yield from itertools.islice(matches, min(2, left))
                if left > 2:
                    turns.append((matches, left - 2))

        count = sum(counts.values()) if limit is None else min(limit, sum(counts.values()))
        self.play(itertools.islice(in_turn(), count), count)
        self.recount()

    def play_apart(self, stage: str, pairs: Iterable[tuple[str, str]], total: int, earlier: Tally) -> "Tournament":
        """Returns a tournament of this stage's games alone. They have their own seeds, and no rating counts them."""
        assert self.game
        apart = copy.copy(self)
        apart._seed, apart._imported, apart._counted_at = zlib.crc32(f"{self._seed} {stage}".encode()), (), None
        apart.symptoms = Symptoms(has_warned=True)  # Its pairs are even, and may well draw every game.
        apart._earlier = earlier
        with contextlib.closing(Ledger(self.folder / LEDGER_FILE, self.game, stage)) as apart._ledger:
            apart.recount()
            apart.play_pairs(pairs, total)
        self.new_games = apart.new_games
        return apart

    def match(self, first: str, second: str, number: int) -> Match:
        assert self.game
        number += sum(self._earlier.record(first, second)) // 2  # A pair goes on to the maps that it has not played.
        return nth_match(self.game, (self.entrants[first].key, self.entrants[second].key), number, self._seed)

    def outcomes(self, matches: Sequence[Match]) -> list[int]:
        """For the first player of each match: from the ledger if it has been played, or else by playing it now."""
        for match in matches:
            if match in self._known:
                self._count(self._known[match])
        self.play([match for match in matches if match not in self._known])
        return [self._known[match].outcome for match in matches]

    def play(self, matches: Iterable[Match], count: int | None = None) -> None:
        """Each job is booked as it ends, so an interrupted tournament carries on where it stopped."""
        if not (count := len(matches) if isinstance(matches, Sized) else count):
            return
        assert self.game
        # The players in one job share their dice, and a game with a purpose must depend on nothing but itself.
        size = 1 if self.purpose else self.game.games_a_job
        if self.game.slow:  # Even a short round should keep two workers busy.
            size = min(size, max(LEAST_JOB, -(-count // 2)))
        jobs = split_into_jobs(self.game, matches, size)
        with self.progress.round_of(count) as advance:
            played = play_jobs(self.game, jobs, self._checkpoints_in, self._workers, self.failures, self.symptoms)
            for asked, records in played:
                self._book(asked, records)
                self.symptoms.warn_early()
                advance(len(records))
                interrupts.raise_if_received()

    def film(self, player: str, opponent: str) -> Path:
        """Record a game that is no part of the ratings."""
        assert self.game
        match = Match((self.entrants[player].key, self.entrants[opponent].key), self._args.seed)
        name = "_vs_".join(name.replace("/", "_")[-100:] for name in (player, opponent))
        path = self.folder / "videos" / f"{name}.mp4"
        return record_video(self.game, self._checkpoints_in([match]), match, path, (player, opponent))

    def cross_play_players(self) -> list[str]:
        """Those of league_eval.py's last table who are here now. The ledger remembers them for either evaluator."""
        keys = self._ledger.read_note("cross_play") if self._ledger else None
        return [self._names[key] for key in keys or () if key in self._names]

    def remember_cross_play(self, players: Iterable[str]) -> None:
        if self._ledger and not self._args.evals:  # A look at a few players should not replace the full table.
            keys = [self.entrants[name].key for name in players if name in self.entrants]
            self._ledger.write_note("cross_play", keys)

    def read_note(self, subject: str) -> Any:
        """What the ledger holds on this subject under the game's present settings, or None."""
        return self._ledger.read_note(self._note_name(subject)) if self._ledger else None

    def write_note(self, subject: str, value: Any) -> None:
        assert self._ledger
        self._ledger.write_note(self._note_name(subject), value)

    def _note_name(self, subject: str) -> str:
        assert self.game
        return f"{subject} {json.dumps(dict(self.game.settings), sort_keys=True)}"

    def _next_matches(self, player: str, opponent: str) -> Iterator[Match]:
        counts = {seating: self._seatings[seating] for seating in ((player, opponent), (opponent, player))}
        while True:
            first, second = min(counts, key=counts.__getitem__)
            yield self.match(first, second, counts[first, second])
            counts[first, second] += 1

    def _different_games(self, *players: str) -> float:
        """Without chance in the game or in a player, each seating on each map is one game, however often played."""
        assert self.game
        keys = tuple(self.entrants[name].key for name in players)
        if frozenset(keys) in self._failing_pairs:
            return 0
        checkpoints = self._checkpoints_in([Match((keys[0], keys[1]), 0)])
        return math.inf if has_chance(self.game, checkpoints, keys) else 2 * self.game.num_starts

    def _checkpoints_in(self, matches: Sequence[Match]) -> dict[str, Checkpoint]:
        entrants = (self.entrants[self._names[key]] for match in matches for key in match.players)
        return {entrant.key: entrant.checkpoint for entrant in entrants if entrant.checkpoint}

    def _book(self, matches: Sequence[Match], records: list[LedgerRow]) -> None:
        assert self._ledger
        self._ledger.add(records)
        for record in records:
            self._count(record)
        if self.purpose:
            self._known |= dict(zip(matches, records, strict=True))
        if len(records) < len(matches):
            for first, second in Counter(each.players for each in matches) - Counter(each[:2] for each in records):
                self._failing_pairs.add(frozenset((first, second)))
                warn(f"{self._names[first]} against {self._names[second]} always fails, so that game is left out.")
        self.new_games += len(records)

    def _count(self, record: LedgerRow) -> None:
        players = self._names[record.first], self._names[record.second]
        self.tally.add(*players, record.outcome, 1, record.score)
        self._seatings[players] += 1

    def _prove_repeats(self, pairs: set[Pair]) -> set[Pair]:
        """The ledger remembers each verdict, so that a pair is replayed only once."""
        assert self.game
        verdicts = self.read_note("repeats") or {}
        for pair in sorted(pairs):
            if " ".join(pair) not in verdicts:
                job = self._workers.submit(repeats_one_game, self.game, self._checkpoints_in([Match(pair, 0)]), pair)
                with contextlib.suppress(WorkerLost):  # Then nothing is proven.
                    verdicts[" ".join(pair)] = job.result()
        self.write_note("repeats", verdicts)
        return {pair for pair in pairs if verdicts.get(" ".join(pair))}

    def _follow_code(self, ledger: Ledger) -> None:
        """A user's network is another player once a file of its code differs from when this ledger first met it."""
        digest_of = functools.cache(source_digest)
        for name, checkpoint in self.checkpoints.items():
            if is_user_code(checkpoint.agent):
                digest, first = digest_of(checkpoint.agent), ledger.read_note(f"code {checkpoint.key}")
                if first is None:
                    ledger.write_note(f"code {checkpoint.key}", digest)
                elif first != digest:
                    self.entrants[name] = replace(self.entrants[name], own_key=f"{checkpoint.key}+{digest}")
        self._names = {entrant.key: name for name, entrant in self.entrants.items()}
