"""One place in a batch: two logged-in users who battle each other again and again.

poke-env tracks the battles and supplies the bots. Its Player is not used, since that runs in a thread of its own,
keeps every battle, and waits for ever on one that goes wrong.
"""

import contextlib
import json
import logging
import secrets
import time
from collections.abc import Callable

from poke_env.battle import Battle
from poke_env.player import BattleOrder, MaxBasePowerPlayer, Player, SimpleHeuristicsPlayer

from cleanleague.games.interface import LastStep, Result, Seat
from cleanleague.games.showdown.layout import FORMAT
from cleanleague.games.showdown.link import Link
from cleanleague.games.showdown.view import View, lead, view_of
from cleanleague.util.errors import UserError

BOTS: dict[str, Callable[[Battle], BattleOrder]] = {
    "random": Player.choose_random_singles_move,
    "max_power": MaxBasePowerPlayer.choose_singles_move,
    "heuristic": lambda battle: SimpleHeuristicsPlayer.choose_singles_move(battle)[0],
}
_NOT_FOR_POKE_ENV = frozenset((*Player.MESSAGES_TO_IGNORE, "bigerror"))  # The last warns of the turn limit.
_QUIET = logging.Logger(__name__, logging.ERROR)  # poke-env warns of each effect that it does not know.


class BattleError(Exception):
    """The server did something that ends a battle without a result."""


class Side:
    """One user, and its part in the present battle."""

    def __init__(self, address: str) -> None:
        self.name = f"cl{secrets.randbelow(10**15):015}"  # Digits cannot spell a word that a server bans.
        self.link = Link(address)
        self.logged_in = False
        self.sit(Seat())

    def sit(self, seat: Seat) -> None:
        self.bot = BOTS[seat.bot] if seat.bot else None
        self.adviser = BOTS[seat.adviser] if seat.adviser else None
        self.battle: Battle | None = None
        self.view: View | None = None  # Set while the caller owes a choice.
        self._refused = False
        self._lead, self._turn = 0.0, 1

    @property
    def playing(self) -> bool:
        return self.battle is not None and not self.battle.finished

    def since_last_choice(self) -> tuple[float, int]:
        """The reward and the turns. Asking starts both again."""
        assert self.battle
        lead_before, turn_before = self._lead, self._turn
        self._lead, self._turn = lead(self.battle), self.battle.turn + self.battle.finished
        return self._lead - lead_before, self._turn - turn_before

    def choose(self, order: BattleOrder) -> None:
        assert self.battle
        self.view = None
        self.link.send(f"{self.battle.battle_tag}|{order.message}")

    def follow(self, battle: Battle, line: str) -> None:
        words = line.split("|")
        if len(words) < 2 or words[0] or words[1] in _NOT_FOR_POKE_ENV:
            return
        kind = words[1]
        if kind == "request":
            self._answer(battle, line.removeprefix("|request|"))
        elif kind in ("win", "tie"):
            if kind == "win":
                battle.won_by(words[2])
            else:
                battle.tied()
            self.view = None
            self.link.send(f"|/leave {battle.battle_tag}")
        elif kind == "error":
            self._take_refusal(line)
        elif kind == "deinit":
            raise BattleError("The server closed the room before the battle had ended.")
        else:
            battle.parse_message(words)

    def _answer(self, battle: Battle, text: str) -> None:
        if not text or not (request := json.loads(text)):
            return
        battle.parse_request(request)
        self._refused = False
        if battle.wait:
            return
        if self.bot:
            self.choose(self.bot(battle))
        else:
            self.view = view_of(battle)

    def _take_refusal(self, line: str) -> None:
        if "[Unavailable choice]" in line:  # A hidden trap or disabled move. A corrected request follows.
            return
        if not self.bot or self._refused:
            raise BattleError(f"The server refused a choice: {line}")
        self._refused = True
        self.choose(Player.choose_default_move())  # Where poke-env's own players end up, too.

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self.battle and self.playing:
                self.link.send(f"{self.battle.battle_tag}|/forfeit")
        self.link.close()


class Table:
    def __init__(self, address: str) -> None:
        with contextlib.ExitStack() as undo:
            self.sides = [undo.enter_context(contextlib.closing(Side(address))) for _ in range(2)]
            undo.pop_all()
        self.running = False
        self.last_active = time.monotonic()
        self._challenged = False

    def start(self, seats: tuple[Seat, ...]) -> None:
        for side, seat in zip(self.sides, seats, strict=True):
            side.sit(seat)
        self.running, self._challenged, self.last_active = True, False, time.monotonic()
        self._challenge_when_ready()

    def read(self, side: Side) -> None:
        self.last_active = time.monotonic()
        for message in side.link.read():
            head, *lines = message.split("\n")
            if not head.startswith(">"):
                for line in (head, *lines):
                    self._follow_lobby(side, line)
                continue
            if side.battle is None and lines[:1] == ["|init|battle"]:
                side.battle = Battle(head[1:], side.name, _QUIET, gen=9)
            if side.battle and side.battle.battle_tag == head[1:]:  # The last battle's room may still speak.
                for line in lines:
                    if side.playing:
                        side.follow(side.battle, line)

    def take_result(self, game: int) -> Result | None:
        """Once, when both users have heard how the battle ended."""
        first, second = (side.battle for side in self.sides)
        if not (self.running and first and second and first.finished and second.finished):
            return None
        if first.battle_tag != second.battle_tag or (first.won, first.lost) != (second.lost, second.won):
            raise BattleError(f"The two sides of {first.battle_tag} disagree about its result.")
        self.running = False
        outcome = bool(first.won) - bool(second.won)
        own_losses, foe_losses = (sum(each.fainted for each in battle.team.values()) for battle in (first, second))
        (own_reward, own_turns), (foe_reward, foe_turns) = (side.since_last_choice() for side in self.sides)
        last_steps = LastStep(own_reward + outcome, own_turns), LastStep(foe_reward - outcome, foe_turns)
        return Result(game, outcome, foe_losses - own_losses, first.turn, last_steps)

    def close(self) -> None:
        for side in self.sides:
            side.close()

    def _follow_lobby(self, side: Side, line: str) -> None:
        if line.startswith("|challstr|"):
            side.link.send(f"|/trn {side.name},0,")
        elif line.startswith("|updateuser|") and side.name in line:
            side.logged_in = True
            self._challenge_when_ready()
        elif line.startswith("|nametaken|"):
            raise UserError(
                f"The Showdown server refused a login ({line.rpartition('|')[2]}). "
                "Start it with its security off, or leave out --showdown-server."
            )
        elif line.startswith("|popup|"):
            raise BattleError(f"The server said: {line.removeprefix('|popup|')}")
        elif line.startswith("|pm|") and side is self.sides[1]:
            _, _, sender, _, text = line.split("|", 4)
            if sender[1:] == self.sides[0].name and text.startswith(f"/challenge {FORMAT}"):
                side.link.send(f"|/accept {self.sides[0].name}")

    def _challenge_when_ready(self) -> None:
        if self.running and not self._challenged and all(side.logged_in for side in self.sides):
            self._challenged = True
            self.sides[0].link.send(f"|/challenge {self.sides[1].name}, {FORMAT}")
