"""Storage for one learner's decisions: a flat list, each linked to the same seat's next one."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cleanleague.games.interface import Game, RankedStep, Ready, Result
from cleanleague.networks.adapter import GameAdapter
from cleanleague.networks.packed import PackedRows, pack_rows, unpack_rows
from cleanleague.play.arena import SeatMemory
from cleanleague.training.moments import ReturnSize
from cleanleague.util.errors import require
from cleanleague.util.jit import jit

# Values of `next_row` other than a row's number.
ENDED = -1  # The game or round ended, so no value follows.
UNKNOWN = -2  # Nothing has followed yet, or the row only holds a cut-off's last observation.

LEAST_PACKING = 4  # Roughly how much smaller packed rows are, on maps so large that a rollout might not fit.

# What is kept for each seat. They are plain floats, since a record takes microseconds to read or write.
_LEARNING, _LAST_ROW, _RETURN = range(3)
_EMPTY_SEAT = np.array([False, -1, 0.0])


class Decisions(NamedTuple):
    obs: np.ndarray
    mask: np.ndarray
    actions: np.ndarray
    logprobs: np.ndarray
    rewards: np.ndarray  # Earned from this decision to the next.
    ticks: np.ndarray  # From this decision to the next.
    next_row: np.ndarray
    memory: np.ndarray  # A recurrent network's state before this decision. Otherwise it has no columns.
    outcomes: np.ndarray = np.zeros(0, np.float32)  # The seat's result at its game's last decision, else 0.


@functools.lru_cache(maxsize=1024)
def _new_seats(*learning: bool) -> np.ndarray:
    seats = np.tile(_EMPTY_SEAT, (len(learning), 1))
    seats[:, _LEARNING] = learning
    return seats


@jit
def _link(
    seats: np.ndarray,
    ready: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    stored: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    size: int,
) -> tuple[np.ndarray, int, int]:
    """Close each learning seat's previous decision and open its next.

    Returns the ready rows to store, the number of decisions closed, and the ticks that passed before first moves.
    """
    games, seat_numbers, ready_rewards, ready_ticks, terminal = ready
    rewards, ticks, next_row, outcomes = stored
    picked = np.empty(len(games), np.int64)
    count = closed = ticks_before_first_moves = 0
    for index in range(len(games)):
        seat = seats[games[index], seat_numbers[index]]
        if not seat[_LEARNING]:
            continue
        seat[_RETURN] += ready_rewards[index]
        last_row = int(seat[_LAST_ROW])
        if last_row >= 0:
            rewards[last_row], ticks[last_row] = ready_rewards[index], ready_ticks[index]
            next_row[last_row] = ENDED if terminal[index] else size + count
            closed += 1
        else:
            ticks_before_first_moves += ready_ticks[index]
        seat[_LAST_ROW], next_row[size + count], outcomes[size + count] = size + count, UNKNOWN, 0
        picked[count] = index
        count += 1
    return picked[:count], closed, ticks_before_first_moves


@jit(boundscheck=True)
def _close(
    seats: np.ndarray,
    endings: np.ndarray,
    stored: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    before: np.ndarray,
) -> tuple[int, int]:
    """Close each learning seat's last decision, and empty the seats. `endings` is [result, seat, 4].

    `before` gets what each seat held, with its last reward added. Returns the number of decisions closed, and the
    ticks of the seats that never moved.
    """
    rewards, ticks, next_row, outcomes = stored
    closed = ticks_without_a_move = 0
    for number in range(len(endings)):
        for place in range(endings.shape[1]):
            game, reward, last_ticks, outcome = endings[number, place]
            seat = seats[int(game), place]
            seat[_RETURN], row = seat[_RETURN] + reward, int(seat[_LAST_ROW])
            if seat[_LEARNING] and row >= 0:
                rewards[row], ticks[row], next_row[row], outcomes[row] = reward, last_ticks, ENDED, outcome
                closed += 1
            elif seat[_LEARNING]:
                ticks_without_a_move += int(last_ticks)
            for field in range(len(seat)):
                before[field, number, place], seat[field] = seat[field], _EMPTY_SEAT[field]
    return closed, ticks_without_a_move


@jit
def _chunks(used: np.ndarray, next_row: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    left = np.zeros(len(next_row), np.bool_)
    left[used] = True
    rows, positions, count = np.empty_like(used), np.empty_like(used), 0
    for row in used:
        for position in range(length):
            if row < 0 or not left[row]:
                break
            rows[count], positions[count], left[row] = row, position, False
            row, count = next_row[row], count + 1
    return rows, positions


@jit
def _permutation(dice: np.ndarray) -> np.ndarray:
    """Fisher and Yates's shuffle, in a third of numpy's time."""
    order = np.zeros(len(dice), np.int64)
    for number, roll in enumerate(dice):
        place = np.uint64(roll * (number + 1))
        order[number] = order[place]
        order[place] = number
    return order


def shuffle_chunks(positions: Tensor, num_minibatches: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each minibatch, in chunks. `positions` gives each row's place in its chunk.

    A chunk is cut where a minibatch ends, so that the minibatches have the same sizes on every rank.
    """
    starts = np.flatnonzero(np.asarray(positions) == 0)
    order = _permutation(rng.random(len(starts)))
    if len(starts) < len(positions):
        chunks = np.split(np.arange(len(positions)), starts[1:])
        order = np.concatenate([chunks[number] for number in order])
    return np.array_split(order, num_minibatches)


class Rollout:
    """Fills up to `batch_size` decisions with known outcomes. All others carry over into the next batch."""

    def __init__(
        self,
        game: Game,
        num_games: int,
        batch_size: int,
        memory: SeatMemory | None = None,
        memory_size: int = 0,
        adapters: Sequence[GameAdapter | None] = (None,),
        chunk_length: int = 1,
    ) -> None:
        """`adapters` are the network's, by role. With them, rows may hold their seat, and rewards are normalised."""
        self._adapters, self._roles, self._knows_win_reward = adapters, game.roles, game.knows_win_reward
        self._adapter = adapter = None if game.roles else adapters[0]  # The rows of roles hold their seats already.
        self._normalised: Decisions | None = None  # Until the rows change.
        self.batch_size, self._chunk_length = batch_size, chunk_length
        self._positions: np.ndarray | None = None  # Set once the batch's rows have been put first.
        self._memory, self._memory_size = memory if memory_size else None, memory_size
        self._seats = np.zeros((num_games, game.seating.count, len(_EMPTY_SEAT)))
        capacity = batch_size + 4 * num_games * game.seating.count
        spaces = (game.observation_space, game.mask_space, game.action_space)
        shapes = [space.shape or () for space in spaces]
        self._packed_shapes = shapes if game.has_padded_rows else []
        if self._packed_shapes:
            columns = [np.full(capacity, b"", object) for _ in spaces]
        else:
            columns = [np.zeros((capacity, *shape), space.dtype) for shape, space in zip(shapes, spaces, strict=True)]
        if adapter:
            columns[0] = np.zeros((capacity, *adapter.row_shape), columns[0].dtype)
        columns += [np.zeros(capacity, kind) for kind in (np.float32, np.float32, np.int32, np.int64)]
        columns += [np.zeros((capacity, memory_size), np.float32), np.zeros(capacity, np.float32)]
        self._rows = Decisions._make(columns)
        self._fields: dict[str, np.ndarray] = {}
        self.clear()

    def clear(self) -> None:
        self._seats[:] = _EMPTY_SEAT
        self._size = self._num_known = self._other_ticks = 0
        self._normalised = self._positions = None

    @property
    def full(self) -> bool:
        return self._num_known >= self.batch_size

    def start_game(self, game: int | np.ndarray, learning: Sequence[bool]) -> None:
        """`learning` is by seat. An array of games all start alike."""
        self._seats[game] = _new_seats(*learning)

    def is_learning(self, ready: Ready) -> np.ndarray:
        learning: np.ndarray = self._seats[ready.game, ready.seat, _LEARNING] != 0
        return learning

    def add(self, ready: Ready, actions: np.ndarray, logprobs: np.ndarray, **fields: ArrayLike) -> None:
        """Keep the rows of learning seats, and no others. `fields` are a script's own, with a value for each row."""
        rows = self._room_for(len(actions))
        picked, closed, other_ticks = _link(
            self._seats,
            (ready.game, ready.seat, ready.reward, ready.ticks, ready.terminal),
            (rows.rewards, rows.ticks, rows.next_row, rows.outcomes),
            self._size,
        )
        end = self._size + len(picked)
        obs, self._normalised = self._adapter.with_seats(ready.obs, ready.seat) if self._adapter else ready.obs, None
        for source, target in zip((obs, ready.mask, actions, logprobs), rows, strict=False):
            if self._packed_shapes and target is not rows.logprobs:
                target[self._size : end] = pack_rows(source[picked])
            else:
                source.take(picked, 0, target[self._size : end], "clip")
        if fields or self._fields:
            self._add_fields(fields, len(actions), picked)
        if self._memory:
            rows.memory[self._size : end] = self._memory.before[picked, : self._memory_size]
        self._size = end
        self._num_known += closed
        self._other_ticks += other_ticks

    def _add_fields(self, fields: dict[str, ArrayLike], num_rows: int, picked: np.ndarray) -> None:
        require(
            not (self._fields or self._size) or fields.keys() == self._fields.keys(),
            "rollout.add() must be given the same fields at every step.",
        )
        for name, given in fields.items():
            values = np.asarray(given)
            require(values.shape[:1] == (num_rows,), f"The field {name} needs a value for each row of `ready`.")
            values = values.astype(np.float32) if values.dtype.kind == "f" else values  # As the network's outputs are.
            if name not in self._fields or not self._size:
                self._fields[name] = np.zeros((len(self._rows.obs), *values.shape[1:]), values.dtype)
            elif len(picked) and not np.can_cast(values.dtype, self._fields[name].dtype, "same_kind"):
                self._fields[name] = self._fields[name].astype(values.dtype)  # Its first values looked like integers.
            if len(picked):
                self._fields[name][self._size : self._size + len(picked)] = values[picked]

    def field(self, name: str) -> np.ndarray:
        """A script's own field, for the rows of `decisions()`."""
        self._put_batch_first()
        return self._fields[name][: self._size]

    def end_games(self, results: Sequence[Result]) -> list[list[float]]:
        """Give each learning seat's last decision its outcome. Returns those seats' total rewards in each game."""
        table: list[float] = []
        cut_off = []
        for number, (game, outcome, _, _, last_steps) in enumerate(results):
            for seat, last in enumerate(last_steps):
                own = last.outcome if isinstance(last, RankedStep) else -outcome if seat else outcome
                table += game, last.reward, last.ticks, own
                if last.cut_off_obs is not None:
                    cut_off.append((number, game, seat, last.cut_off_obs))
        endings = np.array(table, np.float64).reshape(len(results), self._seats.shape[1], 4)
        rows, before = self._room_for(len(cut_off)), np.empty((len(_EMPTY_SEAT), *endings.shape[:2]))
        stored, self._normalised = (rows.rewards, rows.ticks, rows.next_row, rows.outcomes), None
        closed, other_ticks = _close(self._seats, endings, stored, before)
        self._num_known += closed
        self._other_ticks += other_ticks
        for number, game, seat, obs in cut_off:
            if (row := int(before[_LAST_ROW, number, seat])) >= 0:
                self._store_last_view(np.asarray(obs), seat)
                if self._memory:
                    rows.memory[self._size] = self._memory.states[game, seat, : self._memory_size]
                for column in self._fields.values():  # The script gave none for this view.
                    column[self._size] = column[row]
                rows.next_row[row] = self._size
                self._size += 1
        by_seat = zip(before[_RETURN].tolist(), before[_LEARNING].tolist(), strict=True)
        return [returns if all(learning) else [*itertools.compress(returns, learning)] for returns, learning in by_seat]

    def _store_last_view(self, obs: np.ndarray, seat: int) -> None:
        """The mask and action that were in this row before may not fit this observation."""
        rows, row = self._rows, self._size
        rows.next_row[row] = UNKNOWN
        if self._packed_shapes:
            rows.obs[row], rows.mask[row], rows.actions[row] = pack_rows(obs[None])[0], b"", b""
        else:
            rows.obs[row] = self._adapter.with_seats(obs[None], seat)[0] if self._adapter else obs
            rows.mask[row] = rows.actions[row] = 0

    def drop_game(self, game: int) -> None:
        """Its last decisions never learn their outcome, so they only lend their values to those before."""
        self._seats[game] = _EMPTY_SEAT

    def decisions(self, packed: bool = False) -> Decisions:
        """Every stored row. Once it is full, the first `batch_size` are the batch. A row's successor comes after it.

        With an adapter, rewards are in the critic's unit, and so is `game.win_reward * outcomes`.
        With `packed`, microRTS's observations, masks and actions are `PackedRows` tensors, which leave out the padding.
        """
        self._put_batch_first()
        rows = Decisions(*(column[: self._size] for column in self._rows))
        if self._packed_shapes:
            of_game = map(PackedRows if packed else unpack_rows, rows[:3], self._packed_shapes)
            return Decisions._make([*of_game, *rows[3:]])
        if any(self._adapters) and not self._normalised:
            units = np.ones(self._size, np.float32)
            for role, adapter in enumerate(self._adapters):
                # This batch counts already, so that not even the first large reward reaches the critic at full size.
                if adapter:
                    earlier = ReturnSize(float(adapter.return_count), float(adapter.return_square))
                    own = self._roles[role].owns(rows.obs) if self._roles else slice(None)
                    units[own] = earlier.joined(self.return_size(role)).unit
            outcomes = rows.outcomes / units if self._knows_win_reward else rows.outcomes
            self._normalised = rows._replace(rewards=self._known_rewards() / units, outcomes=outcomes)
        return self._normalised or rows

    def role_rows(self, role: int) -> np.ndarray:
        """Those of `batch_rows` that are this role's. A game without roles has only number 0."""
        self._put_batch_first()
        used = self.batch_rows()
        return used[self._roles[role].owns(self._rows.obs[used, -1:])] if self._roles else used

    def return_size(self, role: int = 0) -> ReturnSize:
        """Of `role_rows`, in the game's own units."""
        used = self.role_rows(role)
        return ReturnSize.of(self._known_rewards(), self._rows.next_row[: self._size], used)

    def largest_reward(self) -> float:
        """In the game's own units."""
        return float(np.abs(self._known_rewards()).max(initial=0))

    def _known_rewards(self) -> np.ndarray:
        return np.where(self._rows.next_row[: self._size] == UNKNOWN, 0, self._rows.rewards[: self._size])

    def batch_rows(self) -> np.ndarray:
        """Which of `decisions()` to train on: the oldest whose outcomes are known."""
        return np.flatnonzero(self._rows.next_row[: self._size] != UNKNOWN)[: self.batch_size]

    @property
    def positions(self) -> Tensor:
        """Each row of the batch's place in its chunk, which is a run of one seat's decisions."""
        self._put_batch_first()
        return torch.from_numpy(self._positions)

    def _put_batch_first(self) -> None:
        """Then a row has one number in the batch and in every column, whenever a script reads that column."""
        if self.full and self._positions is None:
            used, self._positions = _chunks(self.batch_rows(), self._rows.next_row, self._chunk_length)
            is_rest = np.ones(self._size, np.bool_)
            is_rest[used] = False
            self._keep(np.concatenate([used, np.flatnonzero(is_rest)]))

    def _keep(self, rows: np.ndarray) -> None:
        """Keep only these rows, in this order."""
        places, self._size, self._normalised = np.full(self._size, -1), len(rows), None
        places[rows] = np.arange(len(rows))
        for column in (*self._rows, *self._fields.values()):
            column[: self._size] = column.take(rows, 0)
        links, last_rows = self._rows.next_row[: self._size], self._seats[..., _LAST_ROW]
        links[:] = np.where(links >= 0, places.take(links, mode="clip"), links)
        last_rows[last_rows >= 0] = places[last_rows[last_rows >= 0].astype(np.int64)]

    def drop_batch(self) -> int:
        """Forget the rows just trained on. Returns the ticks that they stand for."""
        used, next_row, last_rows = self.batch_rows(), self._rows.next_row[: self._size], self._seats[..., _LAST_ROW]
        ticks, self._other_ticks = int(self._rows.ticks[used].sum()) + self._other_ticks, 0
        keep = next_row != UNKNOWN
        keep[used] = False
        keep[next_row[keep & (next_row >= 0)]] = keep[last_rows[last_rows >= 0].astype(np.int64)] = True
        self._keep(np.flatnonzero(keep))
        self._num_known, self._positions = self._num_known - len(used), None
        return ticks

    def _room_for(self, count: int) -> Decisions:
        if self._size + count > len(self._rows.obs):  # With very short games that are all cut off.
            capacity = 2 * (self._size + count)
            self._rows = Decisions(*(np.resize(old, (capacity, *old.shape[1:])) for old in self._rows))
            self._fields = {name: np.resize(old, (capacity, *old.shape[1:])) for name, old in self._fields.items()}
        return self._rows


def require_room(game: Game, num_rows: int, gpu: torch.device | None = None) -> None:
    """Memory is handed out only as it is touched, so too large a batch would be killed much later."""
    spaces = (game.observation_space, game.mask_space, game.action_space)
    needed = num_rows * sum(np.zeros(space.shape or (), space.dtype).nbytes for space in spaces)
    needed //= LEAST_PACKING if game.has_padded_rows else 1
    there = torch.get_device_module(gpu).mem_get_info(gpu)[1] if gpu else psutil.virtual_memory().total
    require(
        needed < there,
        f"The rollouts need {needed / 1e9:,.0f} GB, and this {'GPU' if gpu else 'machine'} has {there / 1e9:.0f}. "
        "Use fewer envs or fewer --num-steps.",
    )
