"""A batch of microRTS games: the Python end of Driver.java."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jpype
import jpype.nio
import numpy as np

from cleanleague.games.interface import GameBatch, LastStep, Ready, Result, Seat
from cleanleague.games.microrts.bots import CLASS_NAMES
from cleanleague.games.microrts.jvm import DEFAULT_HEAP_MB, HEAP_SETTING, borrow_class, idle_classes, java_class
from cleanleague.games.microrts.own_bots import OwnBot
from cleanleague.games.microrts.picture import draw_board
from cleanleague.util.errors import UserError, warn

if TYPE_CHECKING:
    from cleanleague.games.microrts import MicroRTS

# Python hears Ctrl-C only between calls, so a game with no decision in sight still comes back this often.
MAX_TICKS_A_CALL = 50
NUM_WEIGHTS = 7
# Left alone, Java keeps finished games until they fill the largest heap that it is allowed.
GAMES_BETWEEN_COLLECTIONS = 1000


_warned_of: set[tuple[str, str]] = set()
_games_started = itertools.count(1)


def _warn_of_failure(bot: str, failure: str) -> None:
    """Once for each kind of exception, whose message may differ every time."""
    if (kind := (bot, failure.split()[0])) not in _warned_of:
        _warned_of.add(kind)
        warn(f"{bot} failed with {failure}. It gives no orders on such ticks, and is rated as it plays.")


def _call(method: Callable[..., None], *arguments: Any) -> None:
    try:
        method(*arguments)
    except java_class("java.lang.OutOfMemoryError"):
        raise UserError(f"Java ran out of memory. Raise {HEAP_SETTING}, which is {DEFAULT_HEAP_MB} if unset.") from None
    except java_class("cleanleague.Foul") as foul:
        raise UserError(f"{foul.getMessage()}, or leave it out.") from None


class MicroRTSBatch(GameBatch):
    def __init__(self, game: "MicroRTS", num_games: int, watched: bool) -> None:
        driver_class, board_class = java_class("cleanleague.Driver"), java_class("cleanleague.Board")
        self._boards = [
            board_class(m.width, m.height, *m.flips, list(m.walls), m.stocks, jpype.JInt[:, :](m.units), cap)
            for m, cap in zip(game.maps, game.tick_caps, strict=True)
        ]
        num_rows = 2 * num_games + 1  # The last is for `look`.
        spaces = (game.observation_space, game.mask_space, game.action_space)
        self._obs, self._mask, self._actions = (np.zeros((num_rows, *(s.shape or ())), np.uint8) for s in spaces)
        self._ready, self._finished = np.zeros(1 + 4 * num_rows), np.zeros(1 + 8 * num_games)
        shared = (self._obs, self._mask, self._actions, self._ready, self._finished)
        buffers = (jpype.nio.convertToDirectBuffer(array.reshape(-1).view(np.uint8)) for array in shared)
        weights = (*game.reward_weight, 0.0)[:NUM_WEIGHTS]
        self._driver = driver_class(num_games, game.options.partial_obs, weights, *buffers)
        self._game = game
        self._seats: dict[int, tuple[Seat, ...]] = {}
        self._borrowed: dict[int, list[tuple[OwnBot, Any]]] = {}
        self._ticks_a_call = 1 if watched else MAX_TICKS_A_CALL

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        if next(_games_started) % GAMES_BETWEEN_COLLECTIONS == 0:
            java_class("java.lang.System").gc()
        self._seats[game] = seats
        self._give_back(game)
        bots = [seat.bot or seat.adviser for seat in seats]
        if any(bot and self._game.bots[bot].timed for bot in bots):
            self._ticks_a_call = 1
        classes = jpype.JArray(java_class("java.lang.Class"))([bot and self._class_of(bot, game) for bot in bots])
        styles = zip(*((not seat.bot, seat.classic, seat.alert) for seat in seats), strict=True)
        _call(self._driver.start, game, self._boards[seed % len(self._boards)], classes, *map(list, styles), seed)

    def _class_of(self, bot: str, game: int) -> Any:
        if not (own := self._game.own_bots.get(bot)):
            return java_class(CLASS_NAMES[bot]).class_
        self._borrowed.setdefault(game, []).append((own, kind := borrow_class(own)))
        return kind

    def _give_back(self, game: int) -> None:
        for bot, kind in self._borrowed.pop(game, ()):
            idle_classes[bot].append(kind)

    def recv(self) -> Ready:
        _call(self._driver.advance, self._ticks_a_call)
        count, num_finished = int(self._ready[0]), int(self._finished[0])
        columns = self._ready[1 : 1 + 4 * count].reshape(count, 4).T
        (game, seat, ticks), reward = columns[[0, 1, 3]].astype(np.int32, "C"), columns[2].astype(np.float32)
        finished = [self._result(*row) for row in self._finished[1 : 1 + 8 * num_finished].reshape(-1, 8).tolist()]
        return Ready(game, seat, self._obs[:count], self._mask[:count], reward, ticks, np.zeros(count, bool), finished)

    def advice(self) -> np.ndarray:
        actions = self._actions[: int(self._ready[0])]
        actions[:] = 0
        _call(self._driver.advise)
        return actions.copy()

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != self._ready[0]:
            raise ValueError(f"{self._ready[0]:.0f} seats are waiting, but {len(actions)} actions came.")
        self._actions[: len(actions)] = actions
        try:
            self._driver.takeActions()
        except java_class("java.lang.IllegalArgumentException") as error:
            raise ValueError(str(error.getMessage())) from None

    def look(self, game: int, seat: int, see_all: bool = False) -> np.ndarray:
        """A seat's observation at this tick, whether or not it has to act."""
        self._driver.look(game, seat, see_all)
        return self._obs[-1].copy()

    def render(self, game: int) -> np.ndarray:
        return draw_board(self.look(game, 0, see_all=True))

    def close(self) -> None:
        self._driver = None
        for game in list(self._borrowed):
            self._give_back(game)

    def _result(self, number: float, outcome: float, ticks: float, cut_off: float, *last: float) -> Result:
        game, steps = int(number), []
        self._give_back(game)
        for index, seat in enumerate(self._seats[game]):
            if (bot := seat.bot or seat.adviser) and (failure := self._driver.failure(game, index)):
                _warn_of_failure(self._game.bot_name(bot), str(failure))
            final_obs = self.look(game, index) if cut_off and not seat.bot else None
            steps.append(LastStep(last[2 * index], int(last[2 * index + 1]), final_obs))
        return Result(game, int(outcome), outcome, int(ticks), (steps[0], steps[1]))
