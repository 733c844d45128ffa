"""Finds a pair whose games are all one game, although the game or a player is taken to have chance in it."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch, Match, Ready, Seat
from cleanleague.play.arena import Arena
from cleanleague.play.guarded import GuardedBatch
from cleanleague.play.roster import Roster
from cleanleague.rating.matches import both_seats
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.storage.ledger import LedgerRow
from cleanleague.util.errors import warn

LEAST_GAMES = 10
REPLAYS_A_SEAT = 8
MAX_SUSPECTS = 20
MAX_REPLAY_STEPS = 2_000


class Repeats:
    """Like results are no proof, since a strong player may always win in five moves. They only name suspects."""

    def __init__(self) -> None:
        self._endings: dict[tuple[str, str, int], tuple[int, float, int]] = {}  # By seating and map.
        self._games = Counter[tuple[str, str]]()
        self._cleared: set[tuple[str, str]] = set()
        self._suspects_left = MAX_SUSPECTS

    def new_suspects(self, game: Game, records: Sequence[LedgerRow]) -> Iterator[tuple[str, str]]:
        if game.slow or not game.repeatable or not self._suspects_left:
            return
        pairs = [(min(record[:2]), max(record[:2])) for record in records]
        self._games.update(pairs)
        for pair, record in zip(pairs, records, strict=True):
            start, ending = (record.first, record.second, record.seed % game.num_starts), record[2:5]
            if pair not in self._cleared and self._endings.setdefault(start, ending) != ending:
                self._cleared.add(pair)
        for pair in pairs:
            if pair not in self._cleared and self._suspects_left and self._games[pair] >= LEAST_GAMES * game.num_starts:
                self._cleared.add(pair)
                self._suspects_left -= 1
                yield pair

    def warn(self, player: str, opponent: str) -> None:
        self._suspects_left = 0
        warn(
            f"Every game of {player} against {opponent} is the same in each seat order, yet each counts as new "
            "evidence, so sigmas and intervals may be too narrow. Other pairs may be alike. If the game should have "
            "chance in it, make it use its seed. If it has none, say so with HAS_CHANCE = False, or random = False "
            "in a Game. A checkpoint that samples can also be too sure of its moves to vary them."
        )


def _trace(batch: GameBatch, act: Callable[[Ready], np.ndarray]) -> bytes | None:
    """A digest of all that can be seen of the batch's one game. None if it fails."""
    digest = hashlib.blake2b()
    for _ in range(MAX_REPLAY_STEPS):
        ready = batch.recv()
        actions = act(ready)
        for array in (ready.seat, ready.obs, ready.mask, ready.reward, actions):
            digest.update(array.tobytes())
        batch.send(actions)
        if batch.take_failures():
            return None
        if ready.finished:
            digest.update(repr(ready.finished[0][1:4]).encode())
            break
    return digest.digest()


def _replay(roster: Roster, match: Match) -> bytes | None:
    arena = Arena(roster, 1)
    with contextlib.closing(arena.games):
        arena.start(0, match)
        return _trace(arena.games, lambda ready: arena.act(ready)[0])


def _play_fixed_moves(game: Game, seed: int, moves_seed: int) -> bytes | None:
    layout, shape, rng = game.action_layout, game.action_space.shape or (), np.random.default_rng(moves_seed)

    def act(ready: Ready) -> np.ndarray:
        return np.array([layout.random(mask.ravel(), rng) for mask in ready.mask], np.int64).reshape(-1, *shape)

    with contextlib.closing(GuardedBatch(game, 1)) as batch:
        batch.start(0, (Seat(),) * game.seating.count, seed)
        return _trace(batch, act)


def is_one_game(game: Game, checkpoints: Mapping[str, Checkpoint], players: tuple[str, str]) -> bool:
    """Plays the pair with other seeds, and compares every observation and move.

    Two bots play out of sight. Their games are one if neither has chance in it, and the seed changes nothing.
    """
    matches = both_seats(game, *players, REPLAYS_A_SEAT * game.num_starts, seed=0)
    is_discrete = isinstance(game.action_space, spaces.Discrete | spaces.MultiDiscrete)
    if not checkpoints and (not is_discrete or any(game.bots[bot].random for bot in players)):
        return False
    roster = Roster(game, np.random.default_rng(0))
    for name, checkpoint in checkpoints.items():
        roster.add_checkpoint(name, checkpoint)
    traces: dict[tuple[tuple[str, str], int], bytes] = {}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for match in matches:
            seating = int(match.players == players)
            trace = _replay(roster, match) if checkpoints else _play_fixed_moves(game, match.seed, seating)
            if trace is None or traces.setdefault((match.players, match.seed % game.num_starts), trace) != trace:
                return False
    return True
