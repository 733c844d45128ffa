"""Play against a checkpoint or a bot in your browser, or watch two of them play."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from tyro.conf import Positional

from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.games.flags import EvaluatorGameFlags
from cleanleague.games.interface import Seat
from cleanleague.play.roster import Roster
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import UserError, require
from cleanleague.web.lineup import Lineup, find_lineup
from cleanleague.web.screen import Decision, Sitting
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


class Table(Sitting):
    """One game in one tab of the browser. `holders` has each seat's player, and None for the person."""

    def __init__(self, lineup: Lineup, players: tuple[str | None, str], seat: int, rng: np.random.Generator) -> None:
        """A person takes one seat, and the other player all the rest. Two players share them as in a rated match."""
        game, seed = lineup.game, int(rng.integers(2**62))
        sides = game.seating.deal((seat % 2, 1 - seat % 2), seed)
        if players[0] is None:
            sides = tuple(int(number != seat) for number in range(game.seating.count))
        super().__init__(lineup, players, seat, sides, Roster(game, rng))
        for name in {name for name in players if name in lineup.checkpoints and name}:
            self.roster.add_checkpoint(name, lineup.checkpoints[name])
        self.memory = np.zeros((game.seating.count, self.roster.memory_size), np.float32)
        self.batch.start(0, tuple(self.roster.seat(name) if name else Seat() for name in self.holders), seed)
        self.receive()

    def receive(self) -> None:
        self.ready = self.batch.recv()
        for failure in self.batch.take_failures():
            raise UserError(f"The game failed. {failure.report}")
        self.turn += 1

    def tick(self, persons_action: int | None) -> None:
        """Every seat that is ready acts. Bots act inside the game."""
        ready, space = self.ready, self.game.action_space
        actions = np.zeros((len(ready.seat), *(space.shape or ())), space.dtype)
        for row, seat in enumerate(ready.seat.tolist()):
            if (name := self.holders[seat]) is None:
                actions.reshape(len(actions), -1)[row, 0] = persons_action
                continue
            obs, mask, memory = ready.obs[row : row + 1], ready.mask[row : row + 1], self.memory[seat : seat + 1]
            seen = obs.copy(), mask.copy(), memory.copy()
            number = np.array([self.roster.number(name)])
            actions[row] = self.roster.act(number, obs, mask, memory, np.array([seat]))[0][0]
            self.roster.search(number, actions[row : row + 1], lambda _: self.batch.position(0))
            names = self.batch.seat_view(0, seat).action_names
            self.decisions[self.sides[seat]] = Decision(name, seat, *seen, names, int(actions[row].flat[0]))
        self.batch.send(actions)
        self.receive()

    def move(self, action: int) -> None:
        require(action in self.legal_actions(), "That move is not legal now.")
        self.tick(action)

    def run(self, ticks: int, keys: Collection[str]) -> None:
        """Play on for that long, or until the person has to choose. In real time, their keys are their choice."""
        for _ in range(ticks):
            if self.ready.finished or (self.legal_actions() and self.game.controls != "keys"):
                return
            self.tick(self.game.action_of_keys(keys, self.seat) if self.legal_actions() else None)


def main(args: Args) -> None:
    check_range(args, "port", 0, 65535)
    check_range(args, "seed", 0)
    tune_process(1)
    lineup, rng = find_lineup(args), np.random.default_rng(args.seed)
    for name, checkpoint in lineup.checkpoints.items():
        lineup.checkpoints[name] = checkpoint.with_search(args.search, lineup.game, name)
    serve(lineup, lambda players, seat: Table(lineup, players, seat, rng), args.port)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
