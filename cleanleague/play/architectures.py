"""Finds the logits of all the players that share an architecture, in far fewer calls than there are players."""

import copy
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks import column_inputs, tracing
from cleanleague.networks.flat import FlatNetwork
from cleanleague.networks.kernels.acting import mlp_logits
from cleanleague.networks.transfer import download, upload
from cleanleague.util.errors import is_out_of_memory, warn
from cleanleague.util.jit import jit

# A trace takes as long as this many forward passes, so it is made once it would have saved them. The first also
# has to import the tracer.
PASSES_A_TRACE, PASSES_THE_FIRST_TRACE = 200, 1000
RECENT_CALLS = 16  # A player stays in the stack, and on a GPU, while it has had a row within this many calls.
MOST_COMPILED_WEIGHTS = 30_000  # Up to this size an actor stays in the CPU's cache.

Graph = tuple[Callable[..., Sequence[Tensor]], list[Tensor]]  # A trace, with some players' weights.
Columns = list[np.ndarray]  # Rows or their logits, and then the rows' memory if the network has one.


def is_small_mlp(network: object) -> bool:
    """Whether a network computes what the shipped `Agent` does, and is small enough for the compiled kernel."""
    if not isinstance(network, FlatNetwork) or network.agent != "mlp" or network.memory_size:
        return False
    return sum(itertools.starmap(int.__mul__, itertools.pairwise(_widths(network)))) <= MOST_COMPILED_WEIGHTS


def _widths(network: FlatNetwork) -> list[int]:
    return [math.prod(network.row_shape), *network.config["hidden_sizes"], network.layout.num_logits]


@jit
def _rounded_up(count: int, digits: int) -> int:
    """To a number with only this many binary digits before its zeros, since each size needs a trace of its own."""
    step = 1 << max(0, int(np.log2(max(count, 1))) + 1 - digits)
    return -(-count // step) * step


@jit
def _lay_out(
    players: np.ndarray, slots: np.ndarray, last_calls: np.ndarray, call: int, least: int
) -> tuple[int, int, int, int, np.ndarray]:
    """The player with the most rows and its block's height, then the number of other players and their blocks' height.

    A block's height is at least `least`, and the first block's is a multiple of its square.
    Last is each row's place in the blocks. There are none if the stack lacks a player, or holds too many idle ones.
    """
    counts = np.bincount(players)
    lead = int(counts.argmax())
    lead_height, counts[lead] = _rounded_up(-(-counts[lead] // least**2), 3) * least**2, 0
    others, height = np.flatnonzero(counts), max(least, _rounded_up(counts.max(), 1))
    last_calls[others] = call
    is_stale = (slots[others] < 0).any() or 2 * (last_calls >= call - RECENT_CALLS).sum() <= slots.max()
    places, counts[:] = np.empty(0 if len(others) and is_stale else len(players), np.int64), 0
    for row, player in enumerate(players[: len(places)]):
        places[row] = counts[player] + (0 if player == lead else lead_height + slots[player] * height)
        counts[player] += 1
    return lead, lead_height, len(others), height, places


@jit
def _scattered(rows: np.ndarray, places: np.ndarray, size: int) -> np.ndarray:
    blocks = np.zeros((size, *rows.shape[1:]), np.float32)
    source, target = rows.reshape(len(rows), -1), blocks.reshape(size, -1)
    for row, place in enumerate(places):
        for column in range(source.shape[1]):
            target[place, column] = source[row, column]
    return blocks


class Architecture:
    """The player with the most rows, usually the learner, runs one traced graph. All the others run a second.

    For that their weights are stacked, and each gets a block of rows of the same height. A trace can freeze what
    Python decides, so after each change of weights its logits are checked against the networks' own.
    """

    def __init__(self, example: FlatNetwork, device: torch.device) -> None:
        self.example, self._device = example, device
        self._adapter, self._reads_columns = example.game_adapter, example.reads_columns
        self._reads_moves = bool(example.cell_actions)
        self._least = 4 if example.is_light else 1  # Coarser sizes of block need fewer traces.
        self.actors: dict[int, tracing.Actor] = {}
        self.runs_in_turn = False
        self._unchecked: set[int] = set()  # The players whose weights, or whose trace, are new.
        self._traces: dict[tuple[int, int], tracing.Trace] = {}  # By the number of players, and of rows for each.
        self._passes: Counter[tuple[int, int]] = Counter()
        self._graphs: dict[tuple[tuple[int, ...], int], Graph] = {}  # By players and rows.
        self._placed: dict[int, tuple[tracing.Actor, list[Tensor]]] = {}
        self._recent: deque[set[int]] = deque(maxlen=RECENT_CALLS)  # The players of the last calls, on a GPU.
        self._stacked: tuple[int, ...] = ()
        self._slots, self._last_calls, self._calls = np.zeros(0, np.int64), np.zeros(0, np.int64), RECENT_CALLS

    def set_weights(self, number: int, network: FlatNetwork | None) -> None:
        """For a player that is new or has learnt, or with None for one that has left."""
        self._graphs.clear()
        self._placed.pop(number, None)
        if network:
            self.actors[number] = self.actors.get(number) or tracing.Actor(network)
            self._unchecked.add(number)
            if (missing := number + 1 - len(self._slots)) > 0:
                self._slots = np.pad(self._slots, (0, missing), constant_values=-1)
                self._last_calls = np.pad(self._last_calls, (0, missing))
        else:
            del self.actors[number]
            self._last_calls[number], self._slots[:] = 0, -1

    def _on_device(self, number: int) -> tuple[tracing.Actor, list[Tensor]]:
        """With its weights. A snapshot's own are on the host, so a GPU gets a copy."""
        if number not in self._placed:
            if (actor := self.actors[number]).network.device.type != self._device.type:
                actor = copy.deepcopy(actor).to(self._device, non_blocking=True)
            self._placed[number] = actor, [*actor.tensors().values()]
        return self._placed[number]

    def logits(
        self, players: np.ndarray, obs: np.ndarray, mask: np.ndarray, memory: np.ndarray, seats: np.ndarray | None
    ) -> np.ndarray:
        """It moves `memory` on, in place."""
        rows = self._adapter.with_seats(obs, seats) if self._adapter else obs
        if self._reads_moves:
            rows = self.example.with_moves(torch.from_numpy(rows), torch.from_numpy(mask)).numpy()
        inputs = [column_inputs.describe(rows) if self._reads_columns else rows, memory][: 1 + bool(memory.size)]
        answer = None if self.runs_in_turn else self._together(players, inputs)
        answer = answer or download(self._in_turn(players, inputs))
        if self._device.type != "cpu":
            self._recent.append(set(players.tolist()))
            self._placed = {key: own for key, own in self._placed.items() if any(key in each for each in self._recent)}
        if memory.size:
            memory[:] = answer[1]
        return answer[0]

    def _fetch(self, outputs: list[Tensor], places: np.ndarray, players: np.ndarray, inputs: Columns) -> Columns | None:
        """Each row's outputs from its place in the blocks, or None if they fail the check. It is one wait on a GPU."""
        rows = np.flatnonzero(np.isin(players, [*self._unchecked])) if self._unchecked else players[:0]
        self._unchecked.clear()
        checks = self._in_turn(players[rows], [each[rows] for each in inputs]) if len(rows) else []
        arrived, end, width = download(outputs + checks), len(outputs), len(inputs)
        answer, own = [np.concatenate(arrived[at:end:width]).take(places, 0) for at in range(width)], arrived[end:]
        # Weights that are not finite have a message of their own.
        if any((abs(a[rows] - b) > 1e-4 * (1 + abs(b).max())).any() for a, b in zip(answer, own, strict=False)):
            self._give_up("its batched form gave other logits than its own forward()")
        return None if self.runs_in_turn else answer

    def _give_up(self, reason: str) -> None:
        self.runs_in_turn = True
        warn(f"The players of {self.example.agent} act one after another, which is slower, because {reason}.")

    @torch.no_grad()
    def _in_turn(self, players: np.ndarray, inputs: Columns) -> list[Tensor]:
        order = players.argsort(kind="stable")
        numbers, counts = (each.tolist() for each in np.unique(players, return_counts=True))
        *sent, places = upload([*(own[order] for own in inputs), order.argsort()], self._device)
        blocks = zip(*(each.split(counts) for each in sent), strict=True)
        answers = [self._on_device(number)[0](*block) for number, block in zip(numbers, blocks, strict=True)]
        return [torch.cat(column).index_select(0, places) for column in zip(*answers, strict=True)]

    def _together(self, players: np.ndarray, inputs: Columns) -> Columns | None:
        """None where running in turn is as good."""
        self._calls += 1
        layout = players, self._slots, self._last_calls, self._calls, self._least
        lead, lead_height, num_others, height, places = _lay_out(*layout)
        if not len(places):
            recent = np.flatnonzero(self._last_calls >= self._calls - RECENT_CALLS)
            self._graphs = {key: own for key, own in self._graphs.items() if key[0] != self._stacked}
            count = max(self._least, _rounded_up(len(recent), 1)) if len(recent) > 1 else 1
            self._stacked, self._slots[:] = tuple(np.resize(recent, count).tolist()), -1
            self._slots[recent] = range(len(recent))
            places = _lay_out(*layout)[-1]
        size = lead_height + len(self._stacked) * height * bool(num_others)
        if size > 8 * len(players) + 256:
            return None
        blocks = [_scattered(np.ascontiguousarray(each), places, size) for each in inputs]
        leads, others = [each[:lead_height] for each in blocks], [each[lead_height:] for each in blocks if num_others]
        graphs = [self._graph((lead,), leads, 1 + num_others)]
        graphs += [self._graph(self._stacked, others, 1 + num_others)] if others else []
        if None in graphs:
            return None
        outputs = self._run(cast(list[Graph], graphs), upload(leads + others, self._device), len(inputs))
        return self._fetch(outputs, places, players, inputs)

    def _run(self, graphs: list[Graph], sent: list[Tensor], width: int) -> list[Tensor]:
        """For a light network, a call into oneDNN, such as GELU's, takes longer to set up than torch's own to run."""
        had_onednn, outputs = torch._C._get_mkldnn_enabled(), list[Tensor]()
        torch._C._set_mkldnn_enabled(had_onednn and not self.example.is_light)
        try:
            with torch.inference_mode():
                for run, weights in graphs:
                    outputs += run(*sent[len(outputs) : len(outputs) + width], *weights)
        finally:
            torch._C._set_mkldnn_enabled(had_onednn)
        return outputs

    def _graph(self, numbers: tuple[int, ...], blocks: Columns, passes_saved: int) -> Graph | None:
        """None until there is a trace of this size."""
        key = numbers, len(blocks[0])
        if key not in self._graphs and (trace := self._trace(*key, blocks, passes_saved)):
            self._graphs[key] = trace.run, trace.prepare([self._on_device(number)[1] for number in numbers])
        return self._graphs.get(key)

    def _trace(self, numbers: tuple[int, ...], height: int, blocks: Columns, passes_saved: int) -> tracing.Trace | None:
        if (size := (len(numbers), height)) not in self._traces and not self.runs_in_turn:
            self._passes[size] += passes_saved
            if self._passes[size] >= (PASSES_A_TRACE if self._traces else PASSES_THE_FIRST_TRACE):
                try:
                    with torch.no_grad(), torch.random.fork_rng(devices=[]):
                        inputs = upload(blocks, self._device)
                        self._traces[size] = tracing.trace(self._on_device(numbers[0])[0], inputs, len(numbers))
                    self._unchecked.update(numbers)
                except Exception as error:  # The user's code may do anything under a tracer.
                    if is_out_of_memory(error):
                        raise
                    self._give_up(f"its forward() cannot be traced ({str(error).strip().partition(chr(10))[0][:150]})")
        return self._traces.get(size)


class SmallMLPs(Architecture):
    """One compiled call on the CPU serves all of them, in a fraction of a traced graph's time."""

    def __init__(self, example: FlatNetwork, device: torch.device) -> None:
        super().__init__(example, device)
        self._widths, self._packed = np.array(_widths(example)), np.zeros((0, 0), np.float32)

    def set_weights(self, number: int, network: FlatNetwork | None) -> None:
        super().set_weights(number, network)
        if not network:
            return
        arrays = download([*network.actor.parameters(), *network.buffers(recurse=False)])
        if network.input_map is not None:  # It is linear, so the first layer can take it in.
            joined = arrays[0] @ arrays.pop()
            arrays[:2] = joined[:, :-1], joined[:, -1] + arrays[1]
        shapes = [own for a, b in itertools.pairwise(self._widths) for own in ((b, a), (b,))]
        if [each.shape for each in arrays] != shapes:
            return self._give_up("its layers were changed after it was made")
        packed = np.concatenate(arrays, None, dtype=np.float32)
        if number >= len(self._packed):
            self._packed = np.resize(self._packed, (2 * number + 1, len(packed)))
        self._packed[number] = packed

    def _together(self, players: np.ndarray, inputs: Columns) -> Columns | None:
        logits = mlp_logits(self._packed, self._widths, players, inputs[0].reshape(len(players), -1))
        if not self._unchecked:
            return [logits]
        return self._fetch([torch.from_numpy(logits)], np.arange(len(players)), players, inputs)
