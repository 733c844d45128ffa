"""The networks that can take a seat, and batched inference over all of them."""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch

from cleanleague.games.interface import Game, Match, Seat
from cleanleague.networks import MLP, Network, kernels
from cleanleague.networks.known_logits import KnownLogits
from cleanleague.networks.repeats import may_repeat
from cleanleague.networks.tiles import aligned
from cleanleague.networks.transfer import download
from cleanleague.play.compiled_inputs import CompiledInputs
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.util.limits import MAX_LAYERS

# Up to this size an actor stays in the CPU's cache, and compiled code beats a batched call into torch.
MAX_COMPILED_WEIGHTS = 30_000
MANY_ROWS = 1500  # Enough for a small game's observations to repeat.


def fits_kernel(network: Network) -> bool:
    return type(network) is MLP and sum(a * b for a, b in itertools.pairwise(network.widths)) <= MAX_COMPILED_WEIGHTS


def _enlarged(table: np.ndarray, height: int, width: int) -> np.ndarray:
    """Its rows begin on cache lines, where the kernel reads them fastest."""
    larger: np.ndarray = aligned(height, width) if width else np.zeros((height, 0), np.float32)  # Nothing to compile.
    larger[: len(table), : table.shape[1]] = table
    return larger


class Member(NamedTuple):
    number: int
    network: Network
    seat: Seat


class Roster:
    """Small MLPs all act in one compiled call. Any other network runs once, on all of its rows.

    In a game with roles, each role has a roster of its own, in which the players have the same numbers.
    """

    def __init__(
        self, game: Game, rng: np.random.Generator, device: torch.device | str = "cpu", max_rows: int | None = None
    ) -> None:
        """No forward pass takes more than `max_rows`."""
        self.game = game
        self.memory_size = 0  # The widest state that any member has needed.
        self._max_rows = max_rows
        self.members: dict[str, Member] = {}
        self._rng = rng
        self._device = device
        self._free_numbers: list[int] = []
        self._torch_networks: dict[int, Network] = {}
        self._weights = np.zeros((0, 0), np.float32)
        self._widths = np.zeros((0, MAX_LAYERS + 3), np.int64)
        self._greedy = np.zeros(0, np.bool_)
        self._inputs, self._known = CompiledInputs(), KnownLogits()
        self._has_adapters = False
        self._chooser: MLP | None = None  # Any compiled member, if an action is more than one pick.
        self._dealt: dict[tuple[str, str, int], tuple[np.ndarray, tuple[Seat, ...]]] = {}
        self._by_role = [Roster(role.game, rng, device, max_rows) for role in game.roles]

    def add(self, name: str, network: Network, action_repeat: int, greedy: bool, classic: bool = False) -> None:
        assert name not in self.members, f"Two players are called {name}."
        if not self._free_numbers:
            extra = max(len(self._greedy), 4)
            self._free_numbers = [len(self._greedy) + offset for offset in reversed(range(extra))]
            self._weights = _enlarged(self._weights, len(self._weights) + extra, self._weights.shape[1])
            self._widths = np.pad(self._widths, ((0, extra), (0, 0)))
            self._greedy = np.pad(self._greedy, (0, extra))
        number = self._free_numbers.pop()
        self.memory_size = max(self.memory_size, network.memory_size)
        self._has_adapters |= network.game_adapter is not None
        self._greedy[number], self._widths[number] = greedy, 0
        self.members[name] = Member(number, network, Seat(None, action_repeat, classic, alert=network.plays_alert))
        if self._by_role:
            for roster, part in zip(self._by_role, network.by_role, strict=True):
                roster.add(name, part, action_repeat, greedy, classic)
        elif isinstance(network, MLP) and fits_kernel(network) and network.matches_kernel():
            self._widths[number, : len(network.widths)] = network.widths
            self._chooser = None if network.one_part else network
            self.refresh(name)
        else:
            self._torch_networks[number] = network.to(self._device)

    def is_compiled(self, name: str) -> bool:
        return bool(self._widths[self.members[name].number, 0])

    def set_adviser(self, name: str, bot: str) -> None:
        """For the games that it starts from now on."""
        member = self.members[name]
        self.members[name] = member._replace(seat=member.seat._replace(adviser=bot))
        self._dealt.clear()

    def add_checkpoint(self, name: str, checkpoint: Checkpoint) -> None:
        self.add(name, checkpoint.build(self.game), checkpoint.action_repeat, checkpoint.greedy, checkpoint.classic)

    def refresh(self, name: str) -> None:
        """Let a member play with its network's present weights. Compiled code works on a copy of them."""
        for roster in self._by_role:
            roster.refresh(name)
        number, network, _ = self.members[name]
        if isinstance(network, MLP) and number not in self._torch_networks:
            packed = network.packed_actor()
            if len(packed) > self._weights.shape[1]:
                self._weights = _enlarged(self._weights, len(self._weights), len(packed))
            self._weights[number, : len(packed)] = packed
            self._known.clear()
            self._inputs.refresh(number, network.game_adapter, network.widths[0])

    def keep_only(self, names: Collection[str]) -> None:
        for roster in self._by_role:
            roster.keep_only(names)
        for name in [name for name in self.members if name not in names]:
            number = self.members.pop(name).number
            self._torch_networks.pop(number, None)
            self._free_numbers.append(number)
            self._dealt.clear()

    def number(self, name: str) -> int:
        """How `act` knows a player. Bots act inside the game and have no number."""
        return -1 if name in self.game.bots else self.members[name].number

    def seat(self, name: str) -> Seat:
        return Seat(bot=name) if name in self.game.bots else self.members[name].seat

    def deal(self, match: Match) -> tuple[np.ndarray, tuple[Seat, ...]]:
        """`number` and `seat`, by seat. They are kept, since a short game takes no longer than looking them up."""
        (players, seed), seating = match, self.game.seating
        key = *players, seed % len(seating.splits)
        if not (dealt := self._dealt.get(key)):
            names = seating.deal(players, seed)
            dealt = self._dealt[key] = np.array([*map(self.number, names)]), tuple(map(self.seat, names))
        return dealt

    def act(
        self,
        players: np.ndarray,
        obs: np.ndarray,
        mask: np.ndarray,
        memory: np.ndarray | None = None,
        seats: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action and its log-probability for each row, from the player whose number the row has.

        Recurrent players move their rows of `memory` on, in place. `seats` is for players that are told theirs.
        """
        space = self.game.action_space
        actions = np.zeros((len(players), *(space.shape or ())), space.dtype)
        logprobs = np.empty(len(players), np.float32)
        if self._by_role:
            self._act_by_role(players, obs, mask, memory, actions, logprobs)
            return actions, logprobs
        if len(players) and len(self._torch_networks) < len(self.members):
            tables, dice = (self._weights, self._widths, self._greedy), self._rng.random(len(players))
            if self._has_adapters or self._chooser:
                for rows, inputs in self._inputs.groups(np.flatnonzero(self._widths[players, 0]), players, obs, seats):
                    actions[rows], logprobs[rows] = self._act_compiled(players[rows], inputs, mask[rows], dice[rows])
            else:
                known = self._known.for_rows(obs, mask.shape[1]) if may_repeat(obs, MANY_ROWS) else None
                kernels.act_with_mlps(*tables, players, obs.reshape(len(obs), -1), mask, dice, actions, logprobs, known)
        groups = []
        for number in sorted(self._torch_networks.keys() & set(players.tolist())) if self._torch_networks else ():
            own = np.flatnonzero(players == number)
            size = self._max_rows or len(own)
            groups += [(number, own[start : start + size]) for start in range(0, len(own), size)]
        if groups:
            memory = np.zeros((len(players), 0), np.float32) if memory is None else memory
            answers = self._act_with_torch(groups, obs, mask, memory, seats)
            for (_, rows), answer in zip(groups, answers, strict=True):
                actions[rows], logprobs[rows], memory[rows, : answer[2].shape[1]] = answer
        return actions, logprobs

    def _act_by_role(
        self,
        players: np.ndarray,
        obs: np.ndarray,
        mask: np.ndarray,
        memory: np.ndarray | None,
        actions: np.ndarray,
        logprobs: np.ndarray,
    ) -> None:
        for role, roster in zip(self.game.roles, self._by_role, strict=True):
            rows, layout = np.flatnonzero(role.owns(obs)), role.game.action_layout
            views, seats = np.ascontiguousarray(role.views(obs[rows])), np.searchsorted(role.seats, obs[rows, -1])
            states = None if memory is None else memory[rows]
            chosen, logprobs[rows] = roster.act(players[rows], views, mask[rows, : layout.num_logits], states, seats)
            actions[rows, : layout.width] = chosen.reshape(len(rows), layout.width)
            if memory is not None:
                memory[rows] = states

    def _act_compiled(
        self, players: np.ndarray, inputs: np.ndarray, mask: np.ndarray, dice: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        tables, space = (self._weights, self._widths, self._greedy), self.game.action_space
        picks, logprobs = np.empty(len(players), np.int64), np.empty(len(players), np.float32)
        logits = np.empty(mask.shape, np.float32) if self._chooser else None
        kernels.act_with_mlps(*tables, players, inputs, mask, dice, picks, logprobs, None, logits)
        if not self._chooser or logits is None:
            return picks, logprobs
        actions = np.empty((len(players), *(space.shape or ())), space.dtype)
        for greedy in set(self._greedy[players].tolist()):
            rows = self._greedy[players] == greedy
            with torch.inference_mode():
                chosen = self._chooser.choose(torch.from_numpy(logits[rows]).T, torch.from_numpy(mask[rows]), greedy)
            actions[rows], logprobs[rows] = download(chosen)
        return actions, logprobs

    @torch.inference_mode()
    def _act_with_torch(
        self,
        groups: list[tuple[int, np.ndarray]],
        obs: np.ndarray,
        mask: np.ndarray,
        memory: np.ndarray,
        seats: np.ndarray | None,
    ) -> list[list[np.ndarray]]:
        """Actions, log-probabilities and states for each group's rows. All groups travel together, once each way."""
        networks, count = [self._torch_networks[number] for number, _ in groups], len(groups)
        states = [memory[rows, : network.memory_size] for network, (_, rows) in zip(networks, groups, strict=True)]
        views = [
            adapter.with_seats(obs[rows], seats[rows])
            if (adapter := network.game_adapter) and seats is not None
            else obs[rows]
            for network, (_, rows) in zip(networks, groups, strict=True)
        ]
        sent = networks[0].place([*views, *(mask[rows] for _, rows in groups)], states)
        answers: list[torch.Tensor] = []
        for index, (network, (number, _)) in enumerate(zip(networks, groups, strict=True)):
            own_obs, own_mask, state = sent[index::count]
            inputs, state = network.recall(own_obs, state)
            answers += [*network.act(inputs, own_mask, bool(self._greedy[number])), state]
        arrived = download(answers)
        return [arrived[start : start + 3] for start in range(0, len(arrived), 3)]
