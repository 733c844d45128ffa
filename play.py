"""Play against a checkpoint or a bot in your browser, or watch two of them play."""

import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tyro.conf import Positional

from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.games.flags import EvaluatorGameFlags
from cleanleague.games.interface import Game, RankedStep, Seat
from cleanleague.play.roster import Roster
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import UserError, require
from cleanleague.web.lineup import Lineup, find_lineup
from cleanleague.web.screen import Rows, Screen
from cleanleague.web.server import serve


@dataclass
class Args(EvaluatorGameFlags):
    models: Positional[tuple[str, ...]] = field(kw_only=True)
    """checkpoints, run folders or bots; you meet the first, and with two you start by watching them"""
    port: int = 8000
    """the page is at http://127.0.0.1:<port>; 0 takes any free port"""
    env_id: str | None = None
    """the game, if only bots are named or it is your own (None: the checkpoints')"""
    env_kwargs: tuple[str, ...] = ()
    """the game's arguments, as in size=7 fog=true (empty: the checkpoints' own)"""
    search: int = 0
    """checkpoints search with this many simulations a move, in a game that can be copied"""
    agent: str | None = None
    """your own network, as module:Class"""
    seed: int | None = None
    """the seed of the games (None: new games each time)"""


@functools.cache
def gives_advice(game: Game, bot: str) -> bool:
    with contextlib.suppress(UserError), contextlib.closing(game.make_batch(1)) as batch:
        batch.start(0, (Seat(adviser=bot),) * game.seating.count, 0)
        batch.recv()
        batch.advice()
        return True
    return False


class Played(NamedTuple):
    actions: np.ndarray
    by_person: bool
    memory: np.ndarray  # The checkpoints', once they had chosen.


class Table:
    """One game in one tab of the browser. `holders` has each seat's player, and None for the person."""

    def __init__(
        self, lineup: Lineup, players: tuple[str | None, str], seat: int, search: int, rng: np.random.Generator
    ) -> None:
        """A person takes one seat, and the other player all the rest. Two players share them as in a rated match."""
        self.lineup, self.players, self.seat, self.search, self.rng = lineup, players, seat, search, rng
        self.game, self.seed = game, seed = lineup.game, int(rng.integers(2**62))
        self.person = seat if players[0] is None else None
        self.sides = game.seating.deal((seat % 2, 1 - seat % 2), seed)
        if players[0] is None:
            self.sides = tuple(int(number != seat) for number in range(game.seating.count))
        self.holders, self.roster = [players[side] for side in self.sides], Roster(game, rng)
        for name in {name for name in players if name in lineup.checkpoints and name}:
            self.roster.add_checkpoint(name, lineup.checkpoints[name].with_search(search, game, name))
        self.seats = tuple(map(self.seat_for, self.holders))
        self.batch = game.make_batch(1, watched=lineup.can_draw)
        self.turn = 0  # The server counts it up, to tell a move that was chosen from a stale screen.
        self.earlier_results = [0, 0, 0]  # The first player's wins, draws and losses before this game.
        self.earlier_total = 0.0  # That player's scores in those games, added up.
        self.start()

    def seat_for(self, name: str | None) -> Seat:
        """A bot's move can be listed only if it passes through here, so the bot advises its seat where it can."""
        if name not in self.game.bots:
            return self.roster.seat(name) if name else Seat()
        if not self.lineup.lists_moves:
            return Seat(bot=name)
        if name == "random":
            return Seat()
        return Seat(adviser=name) if not self.game.why_no_search or gives_advice(self.game, name) else Seat(bot=name)

    def start(self) -> None:
        self.screen, self.played = Screen(self.lineup, self.batch, self.person), list[Played]()
        self.memory = np.zeros((self.game.seating.count, self.roster.memory_size), np.float32)
        self.batch.start(0, self.seats, self.seed)
        self.receive()

    def receive(self) -> None:
        self.ready = self.batch.recv()
        for failure in self.batch.take_failures():
            raise UserError(f"The game failed. {failure.report}")
        self.screen.follow(self.ready)

    def legal_actions(self, seat: int | None) -> list[int]:
        """There are none while it is not that seat's turn."""
        if seat not in self.ready.seat or not self.lineup.can_play:
            return []
        role = next((role.game for role in self.game.roles if seat in role.seats), self.game)
        flags = self.ready.mask[self.ready.seat == seat][0, : role.action_layout.num_flags]
        return list(map(int, np.flatnonzero(flags == flags.max())))  # An empty mask allows everything.

    def seen_by(self, seat: int) -> Rows:
        is_own = self.ready.seat == seat
        return self.ready.obs[is_own], self.ready.mask[is_own], self.memory[[seat]]

    def ask_checkpoint(self, name: str, seat: int) -> np.ndarray:
        (obs, mask, memory), number = self.seen_by(seat), np.array([self.roster.number(name)])
        action = self.roster.act(number, obs, mask, self.memory[seat : seat + 1], np.array([seat]))[0]
        self.roster.search(number, action, lambda _: self.batch.position(0))
        if self.screen.is_open:
            names = {each: words for each, words, _ in self.screen.moves(seat, self.legal_actions(seat))}
            grounds = name, self.roster.members[name].network, seat, (obs, mask, memory), names, int(action.flat[0])
            self.screen.opinions[self.sides[seat]] = functools.partial(self.screen.opinion, *grounds)
        return np.asarray(action[0])

    def tick(self, persons_action: int | None) -> None:
        """Every seat that is ready acts."""
        seats, space = self.ready.seat.tolist(), self.game.action_space
        actions = np.zeros((len(seats), *(space.shape or ())), space.dtype)
        if any(self.seats[seat].adviser for seat in seats):
            actions[:] = self.batch.advice()
        for row, seat in enumerate(seats):
            if (name := self.holders[seat]) in self.roster.members:
                actions[row] = self.ask_checkpoint(name, seat)
            elif not self.seats[seat].adviser:  # The person, or the bot `random`.
                action = self.rng.choice(self.legal_actions(seat)) if name else persons_action
                actions.reshape(len(actions), -1)[row, 0] = action
        self.play(actions)

    def play(self, actions: np.ndarray) -> None:
        if self.lineup.lists_moves:
            for seat, action in zip(self.ready.seat.tolist(), actions, strict=True):
                self.screen.note_move(seat, int(action.flat[0]))
        if not self.game.why_no_search:
            self.played.append(Played(actions, self.person in self.ready.seat, self.memory.copy()))
        self.batch.send(actions)
        self.receive()

    def move(self, action: int) -> None:
        require(action in self.legal_actions(self.person), "That move is not legal now.")
        self.tick(action)

    def run(self, ticks: int, keys: Collection[str]) -> None:
        """Play on for that long, or until the person has to choose. In real time, their keys are their choice."""
        for _ in range(ticks):
            must_choose = self.person in self.ready.seat
            if self.ready.finished or (must_choose and self.game.controls != "keys"):
                return
            self.tick(self.game.action_of_keys(keys, self.seat) if must_choose else None)

    def take_back(self) -> None:
        """Plays the game again from its seed, up to the person's last move. So the dice fall as they did."""
        played, own = self.played, [number for number, each in enumerate(self.played) if each.by_person]
        require(own, "There is no move to take back. That needs a move of yours, in a game that can be copied.")
        self.start()
        for each in played[: own[-1]]:
            self.memory = each.memory
            self.play(each.actions)
        self.memory = played[own[-1]].memory

    def result(self) -> tuple[int, float] | None:
        """The first player's outcome and score. A person among several players wins by coming first."""
        if not self.ready.finished:
            return None
        (result,), sign = self.ready.finished, 1 - 2 * (self.seat % 2)
        steps = [step for step in result.last_steps if isinstance(step, RankedStep)]
        if self.person is not None and steps:
            own, best = steps[self.seat], max(step.outcome for step in steps)
            return -1 if own.outcome < best else int(best == 1), float(own.total)
        return sign * int(result.outcome), sign * float(result.score)

    def results(self) -> list[int]:
        result = self.result()
        return [count + bool(result and result[0] == 1 - place) for place, count in enumerate(self.earlier_results)]

    def total(self) -> float:
        return self.earlier_total + (self.result() or (0, 0.0))[1]

    def follow_on(self, earlier: "Table") -> None:
        """Closes the tab's last game, and keeps its tally if the players are the same."""
        if (earlier.players, earlier.search) == (self.players, self.search):
            self.earlier_results, self.earlier_total = earlier.results(), earlier.total()
        earlier.batch.close()

    def show(self) -> dict[str, Any]:
        legal, opponent, advice = self.legal_actions(self.person), self.roster.members.get(self.players[1]), None
        moves = self.screen.moves(self.seat, legal) if legal else []
        # What the opponent would do in the person's place, unless it would need a memory of their game.
        if moves and opponent and self.lineup.lists_moves and self.screen.is_open and not self.roster.memory_size:
            names = {action: words for action, words, _ in moves}
            advice = self.screen.opinion(
                self.players[1], opponent.network, self.seat, self.seen_by(self.seat), names, None
            )
        return self.screen.contents() | {
            "players": self.players,
            "seat": self.seat,
            "search": self.search,
            "sides": self.sides,
            "turn": self.turn,
            "results": self.results(),
            "total": self.total(),
            "result": self.result(),
            "moves": moves,
            "advice": advice,
            "can_take_back": any(each.by_person for each in self.played),
        }


def main(args: Args) -> None:
    check_range(args, "port", 0, 65535)
    check_range(args, "seed", 0)
    tune_process(1)
    lineup, rng = find_lineup(args), np.random.default_rng(args.seed)
    for name, checkpoint in lineup.checkpoints.items():
        checkpoint.with_search(args.search, lineup.game, name)  # A refusal comes now, and not in the page.
    serve(lineup, functools.partial(Table, lineup, rng=rng), args.port)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
