"""Finds the pairs who play one game over and over, although the game or a player is taken to have chance in it."""

import contextlib
import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, Match, Ready, Seat
from cleanleague.play.failures import Failures
from cleanleague.play.guarded import GuardedBatch
from cleanleague.rating.matches import nth_match, play_matches
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.storage.ledger import GameKind, LedgerRow

USUAL_SHARE = 0.75  # Of a pair's games in one seating. The others may differ, as long as their result is the same.
REPLAYS, SLOW_REPLAYS = 8, 3
MAX_PROBE_STEPS = 20_000
Pair = tuple[str, str]  # Sorted.


def pair_of(players: Sequence[object]) -> Pair:
    first, second = sorted(map(str, players[:2]))
    return first, second


def suspects(kinds: Mapping[GameKind, int]) -> set[Pair]:
    """The pairs whose games end alike. That is no proof, since a strong player may always win in five moves."""
    by_seating = defaultdict[tuple[str, str, int], list[GameKind]](list)
    for kind in kinds:
        by_seating[kind.first, kind.second, kind.start].append(kind)
    repeating, varied = set(), set()
    for seating, own in by_seating.items():
        counts = [kinds[kind] for kind in own]
        if len({(kind.outcome, kind.score) for kind in own}) > 1 or max(counts) < USUAL_SHARE * sum(counts):
            varied.add(pair_of(seating))
        elif sum(counts) > 1:
            repeating.add(pair_of(seating))
    return repeating - varied


def once_each(kinds: Mapping[GameKind, int], repeating: Collection[Pair]) -> Counter[GameKind]:
    """The same games, with only one in each seating and on each map for the `repeating` pairs."""
    kept = {(each.first, each.second, each.start): each for each in kinds if pair_of(each) in repeating}
    return Counter({each: n for each, n in kinds.items() if pair_of(each) not in repeating}) + Counter(kept.values())


def without_repeats(game: Game, checkpoints: Mapping[str, Checkpoint], records: list[LedgerRow]) -> list[LedgerRow]:
    """For games that are counted as they are played, and not from a ledger."""
    kinds = [GameKind(*record[:5], record.seed % game.num_starts) for record in records]
    repeating = {pair for pair in suspects(Counter(kinds)) if repeats_one_game(game, checkpoints, pair)}
    kept = {(*record[:2], record.seed % game.num_starts): record for record in records if pair_of(record) in repeating}
    return [record for record in records if pair_of(record) not in repeating] + list(kept.values())


class _Traces:
    """A digest of all that can be seen of each game of a batch, followed by its result."""

    def __init__(self) -> None:
        self._running = defaultdict[int, hashlib.blake2b](hashlib.blake2b)
        self.finished = Counter[tuple[bytes, int, float]]()

    def see(self, ready: Ready, actions: np.ndarray) -> None:
        for result in ready.finished:
            digest = self._running.pop(result.game, hashlib.blake2b())
            self.finished[digest.digest() + bytes(str(result.ticks), "ascii"), result.outcome, result.score] += 1
        for game, *arrays in zip(ready.game.tolist(), ready.seat, ready.obs, ready.mask, actions, strict=True):
            self._running[game].update(b"".join(array.tobytes() for array in arrays))


def _play_fixed_moves(game: Game, matches: Iterable[Match], moves_seed: int, traces: _Traces) -> None:
    layout, shape = game.action_layout, game.action_space.shape or ()
    with contextlib.closing(GuardedBatch(game, 1)) as batch:
        for match in matches:
            batch.start(0, (Seat(),) * game.seating.count, match.seed)
            rng = np.random.default_rng(moves_seed)
            for _ in range(MAX_PROBE_STEPS):
                ready = batch.recv()
                actions = np.array([layout.random(mask.ravel(), rng) for mask in ready.mask], np.int64)
                traces.see(ready, actions := actions.reshape(-1, *shape))
                batch.send(actions)
                if ready.finished or batch.take_failures():
                    break
            if not ready.finished or len(traces.finished) > 1:
                return


def repeats_one_game(game: Game, checkpoints: Mapping[str, Checkpoint], pair: Pair) -> bool:
    """Plays the pair to the end with other seeds, and compares every observation and move.

    Two bots play out of sight. Their games are one if neither has chance in it, and the seed changes nothing.
    """
    checkpoints = {player: checkpoints[player] for player in pair if player in checkpoints}
    is_discrete = isinstance(game.action_space, spaces.Discrete | spaces.MultiDiscrete)
    if not checkpoints and (not is_discrete or any(game.bots[bot].random for bot in pair)):
        return False
    count, starts = SLOW_REPLAYS if game.slow else REPLAYS, game.num_starts
    for seating, players in enumerate((pair, pair[::-1])):
        for start in range(starts):
            matches, traces = [nth_match(game, players, start + n * starts, -1) for n in range(count)], _Traces()
            if checkpoints:
                play_matches(game, checkpoints, matches, None, Failures(quiet=True), traces.see, quiet=True)
            else:
                _play_fixed_moves(game, matches, seating, traces)
            has_one_result = len({trace[1:] for trace in traces.finished}) == 1
            if not has_one_result or max(traces.finished.values()) < (USUAL_SHARE if checkpoints else 1) * count:
                return False
    return True
