"""The networks that can take a seat, and batched inference over all of them."""

import json
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from cleanleague.games.interface import Game, Match, Seat
from cleanleague.networks import Network
from cleanleague.networks.distributions import FlatActions
from cleanleague.networks.flat import FlatNetwork
from cleanleague.networks.kernels.acting import draw_actions
from cleanleague.networks.transfer import download
from cleanleague.play.architectures import Architecture, SmallMLPs, is_small_mlp
from cleanleague.play.search import search_moves
from cleanleague.storage.checkpoints import Checkpoint


class Member(NamedTuple):
    number: int
    network: Network
    seat: Seat


class Roster:
    """The players of one architecture act together, and one step draws all actions. microRTS's networks act in turn.

    A network stays on its own device. Those that act together get a copy on `device` for as long as they play.
    In a game with roles, each role has a roster of its own, in which the players have the same numbers.
    """

    def __init__(
        self, game: Game, rng: np.random.Generator, device: torch.device | str = "cpu", max_rows: int | None = None
    ) -> None:
        """No forward pass takes more than `max_rows`."""
        self.game = game
        self.memory_size = 0  # The widest state that any member has needed.
        self.varies_openings = False  # Set it before the first game, for games that are rated.
        self.searchers: dict[str, Checkpoint] = {}
        self._max_rows = max_rows or sys.maxsize
        self.members: dict[str, Member] = {}
        self._rng = rng
        self._device = torch.device(device)
        self._free_numbers: list[int] = []
        self._greedy = np.zeros(0, np.bool_)
        self._architectures: dict[str, Architecture] = {}
        self._gridnets: dict[int, Network] = {}
        self._dealt: dict[tuple[str, str, int], tuple[np.ndarray, tuple[Seat, ...]]] = {}
        self._by_role = [Roster(role.game, rng, device, max_rows) for role in game.roles]

    def add(self, name: str, network: Network, action_repeat: int, greedy: bool, classic: bool = False) -> None:
        assert name not in self.members, f"Two players are called {name}."
        number = self._free_numbers.pop() if self._free_numbers else len(self.members)
        self._greedy = np.pad(self._greedy, (0, max(0, number + 1 - len(self._greedy))))
        self._greedy[number], self.memory_size = greedy, max(self.memory_size, network.memory_size)
        self.members[name] = Member(number, network, Seat(None, action_repeat, classic, alert=network.plays_alert))
        if self._by_role:
            for roster, part in zip(self._by_role, network.by_role, strict=True):
                roster.add(name, part, action_repeat, greedy, classic)
        elif isinstance(network, FlatNetwork):
            if (key := json.dumps([network.agent, network.config], sort_keys=True)) not in self._architectures:
                kind = SmallMLPs if is_small_mlp(network) and not network.game_adapter else Architecture
                self._architectures[key] = kind(network, self._device)
            self._architectures[key].set_weights(number, network)
        else:
            self._gridnets[number] = network

    def set_adviser(self, name: str, bot: str) -> None:
        """For the games that it starts from now on."""
        member = self.members[name]
        self.members[name] = member._replace(seat=member.seat._replace(adviser=bot))
        self._dealt.clear()

    def add_checkpoint(self, name: str, checkpoint: Checkpoint) -> None:
        self.add(name, checkpoint.build(self.game), checkpoint.action_repeat, checkpoint.greedy, checkpoint.classic)
        self.searchers |= {name: checkpoint} if checkpoint.search else {}

    def refresh(self, name: str) -> None:
        """Let a member play with its network's present weights."""
        for roster in self._by_role:
            roster.refresh(name)
        number = self.members[name].number
        for each in self._architectures.values():
            if number in each.actors:
                each.set_weights(number, each.actors[number].network)

    def keep_only(self, names: Collection[str]) -> None:
        for roster in self._by_role:
            roster.keep_only(names)
        for name in [name for name in self.members if name not in names]:
            number = self.members.pop(name).number
            self._gridnets.pop(number, None)
            for each in self._architectures.values():
                if number in each.actors:
                    each.set_weights(number, None)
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
            opening = self.game.opening_moves * (self.varies_openings and all(map(self._needs_opening, players)))
            seats = tuple(self.seat(name)._replace(opening=opening) for name in names)
            dealt = self._dealt[key] = np.array([*map(self.number, names)]), seats
        return dealt

    def _needs_opening(self, name: str) -> bool:
        """A checkpoint that samples varies its games by itself, and so does a bot that is built into the game."""
        return name not in self.game.engine_bots if name in self.game.bots else bool(self._greedy[self.number(name)])

    def search(self, players: np.ndarray, actions: np.ndarray, position_at: Callable[[int], Any]) -> None:
        """Replaces the actions of the players that search. `position_at` takes the number of a row."""
        for name, checkpoint in self.searchers.items():
            number, network, _ = self.members[name]
            if rows := np.flatnonzero(players == number).tolist():
                task = [*map(position_at, rows)], checkpoint.search, int(self._rng.integers(2**62))
                actions[rows] = search_moves(self.game, network, checkpoint.reward_scale, *task)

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
        memory = np.empty((len(players), 0), np.float32) if memory is None else memory
        if 0 < len(players) <= self._max_rows and self._architectures:
            return self._draw(players, self._logits(players, obs, mask, memory, seats), mask)
        space = self.game.action_space
        shape = space.shape or ()
        shape = (mask.shape[1], *shape[1:]) if self._gridnets else shape  # A caller may list only the units in play.
        actions = np.zeros((len(players), *shape), space.dtype)
        logprobs = np.empty(len(players), np.float32)
        if len(players) > self._max_rows:
            for rows in (slice(start, start + self._max_rows) for start in range(0, len(players), self._max_rows)):
                part = players[rows], obs[rows], mask[rows], memory[rows], None if seats is None else seats[rows]
                actions[rows], logprobs[rows] = self.act(*part)
        elif self._by_role:
            for role, roster in zip(self.game.roles, self._by_role, strict=True):
                own, layout = np.flatnonzero(role.owns(obs)), role.game.action_layout
                views, seats = np.ascontiguousarray(role.views(obs[own])), np.searchsorted(role.seats, obs[own, -1])
                states = memory[own]
                chosen, logprobs[own] = roster.act(players[own], views, mask[own, : layout.num_logits], states, seats)
                actions[own, : layout.width], memory[own] = chosen.reshape(len(own), layout.width), states
        else:
            for number in sorted(set(players.tolist())):
                network, own = self._gridnets[number], np.flatnonzero(players == number)
                with torch.inference_mode():
                    seen, flags, state = network.place([obs[own], mask[own]], [memory[own, : network.memory_size]])
                    inputs, state = network.recall(seen, state)
                    answer = download([*network.act(inputs, flags, bool(self._greedy[number])), state])
                actions[own], logprobs[own], memory[own, : network.memory_size] = answer
        return actions, logprobs

    def _logits(
        self, players: np.ndarray, obs: np.ndarray, mask: np.ndarray, memory: np.ndarray, seats: np.ndarray | None
    ) -> np.ndarray:
        if len(self._architectures) == 1:
            (only,) = self._architectures.values()
            return only.logits(players, obs, mask, memory, seats)
        logits = np.empty(mask.shape, np.float32)
        for each in self._architectures.values():
            is_own, width = np.zeros(len(self._greedy), np.bool_), each.example.memory_size
            is_own[[*each.actors]] = True
            if len(rows := np.flatnonzero(is_own[players])):
                states = memory[rows, :width]
                own_seats = None if seats is None else seats[rows]
                logits[rows] = each.logits(players[rows], obs[rows], mask[rows], states, own_seats)
                memory[rows, :width] = states
        return logits

    def _draw(self, players: np.ndarray, logits: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout = next(iter(self._architectures.values())).example.layout
        if layout.is_one_pick:
            return draw_actions(logits, mask, players, self._greedy, self._rng.random(len(players)))
        policy, is_greedy = FlatActions(layout, torch.from_numpy(logits), torch.from_numpy(mask)), self._greedy[players]
        actions = policy.pick(greedy=bool(is_greedy.all()))
        if is_greedy.any() and not is_greedy.all():
            actions[is_greedy] = policy.pick(greedy=True)[is_greedy]
        return actions.numpy().astype(self.game.action_space.dtype), policy.log_prob(actions).numpy()
