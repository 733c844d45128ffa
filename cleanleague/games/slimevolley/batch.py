"""Many SlimeVolley games behind the ready-batch interface, stepped in one compiled call."""

import numpy as np

from cleanleague.games.interface import GameBatch, LastStep, Ready, Result, Seat, SeatView
from cleanleague.games.slimevolley import bots, physics
from cleanleague.games.slimevolley.physics import BACKWARD, FORWARD, JUMP, Struct
from cleanleague.games.slimevolley.picture import draw_court
from cleanleague.util.jit import jit

# Two of the eight button patterns repeat others. The order is slimevolleygym's Atari mode.
BUTTONS = (0, FORWARD, FORWARD | JUMP, JUMP, BACKWARD | JUMP, BACKWARD)
ACTION_OF_BUTTONS = (0, 1, 5, 0, 3, 2, 4, 3)
ACTION_NAMES = dict(enumerate(("stand", "forward", "jump forward", "jump", "jump back", "back")))
OBS_SIZE = 12
ORIGINAL_PAY = (1.0, 1.0)  # For a point, and for one that is won through the fence.
CALLER = -1  # In place of a bot's number.
IDLE = -1  # In place of a game's tick count.

# Whoever controls one slime, and what has happened since it last acted.
DRIVER = np.dtype(
    [
        *[(name, "i8") for name in ("bot", "repeat", "hold", "ticks", "point_scored")],
        ("reward", "f8"),
        *[(name, "f8", (bots.BASELINE_UNITS,)) for name in ("memory", "sums")],
    ],
    align=True,
)


@jit
def _start(balls: np.ndarray, slimes: np.ndarray, game: int, seed: int) -> None:
    ball = balls[game]
    ball.rng = seed
    physics.serve(ball)
    physics.reveal(ball)
    physics.place(slimes[game, 0], 1.0, seed ^ 0x5555555555555555)
    physics.place(slimes[game, 1], -1.0, seed ^ 0x3333333333333333)


@jit(inline="always")
def _observe(ball: Struct, me: Struct, other: Struct, obs: np.ndarray, row: int) -> None:
    values = physics.glimpse(me, me.side) + physics.glimpse(ball, me.side) + physics.glimpse(other, other.side)
    for column in range(OBS_SIZE):
        obs[row, column] = values[column]


@jit
def _final_obs(balls: np.ndarray, slimes: np.ndarray, game: int) -> np.ndarray:
    obs = np.empty((2, OBS_SIZE), np.float32)
    for seat in range(2):
        _observe(balls[game], slimes[game, seat], slimes[game, 1 - seat], obs, seat)
    return obs


@jit
def _must_act(driver: Struct) -> bool:
    return bool(driver.bot == CALLER and driver.hold == 0)


@jit
def _advance(
    balls: np.ndarray,
    slimes: np.ndarray,
    drivers: np.ndarray,
    clocks: np.ndarray,
    weights: np.ndarray,
    pay: tuple[float, float],
    max_ticks: int,
    rows: tuple[np.ndarray, ...],
    finished: np.ndarray,
) -> tuple[int, int]:
    """Run each game to its next decision or its end. Returns how many rows and finished games it wrote."""
    row_game, row_seat, obs, reward, ticks, terminal = rows
    num_rows = num_finished = 0
    for game in range(len(balls)):
        if clocks[game] == IDLE:
            continue
        ball, right, left = balls[game], slimes[game, 0], slimes[game, 1]
        over = False
        for _ in range(max_ticks):
            if over or _must_act(drivers[game, 0]) or _must_act(drivers[game, 1]):
                break
            for seat in range(2):
                if drivers[game, seat].bot != CALLER:
                    slime = slimes[game, seat]
                    slime.buttons = bots.bot_buttons(ball, slime, drivers[game, seat], weights)
            point = physics.tick(ball, right, left)
            clocks[game] += 1
            for seat in range(2):
                driver = drivers[game, seat]
                driver.hold -= 1
                driver.ticks += 1
                own = point if seat == 0 else -point
                driver.reward += pay[1] if own > 0 and ball.through_fence else own * pay[0]
                driver.point_scored |= point != 0
            over = clocks[game] >= physics.TIME_LIMIT or right.lives == 0 or left.lives == 0
        if over:
            finished[num_finished] = game
            num_finished += 1
            continue
        for seat in range(2):
            driver = drivers[game, seat]
            if _must_act(driver):
                row_game[num_rows], row_seat[num_rows] = game, seat
                reward[num_rows], ticks[num_rows], terminal[num_rows] = driver.reward, driver.ticks, driver.point_scored
                _observe(ball, slimes[game, seat], slimes[game, 1 - seat], obs, num_rows)
                num_rows += 1
    return num_rows, num_finished


@jit
def _press(slimes: np.ndarray, drivers: np.ndarray, games: np.ndarray, seats: np.ndarray, actions: np.ndarray) -> None:
    for row in range(len(actions)):
        slime, driver = slimes[games[row], seats[row]], drivers[games[row], seats[row]]
        slime.buttons = BUTTONS[actions[row]]
        driver.hold, driver.ticks, driver.reward, driver.point_scored = driver.repeat, 0, 0, 0


@jit
def _advise(
    balls: np.ndarray,
    slimes: np.ndarray,
    advisers: np.ndarray,
    weights: np.ndarray,
    games: np.ndarray,
    seats: np.ndarray,
) -> np.ndarray:
    actions = np.zeros(len(games), np.int64)
    for row, game in enumerate(games):
        adviser = advisers[game, seats[row]]
        if adviser.bot != CALLER:
            actions[row] = ACTION_OF_BUTTONS[bots.bot_buttons(balls[game], slimes[game, seats[row]], adviser, weights)]
    return actions


class SlimeVolleyBatch(GameBatch):
    def __init__(self, num_games: int, watched: bool, reward_weight: tuple[float, ...] = ORIGINAL_PAY) -> None:
        self._pay = tuple(map(float, reward_weight))
        self.balls = np.zeros(num_games, physics.BALL)
        self.slimes = np.zeros((num_games, 2), physics.SLIME)
        self.drivers = np.zeros((num_games, 2), DRIVER)
        self._advisers = np.zeros((num_games, 2), DRIVER)
        self.clocks = np.full(num_games, IDLE)
        self._weights = bots.baseline_weights()
        self._max_ticks = 1 if watched else physics.TIME_LIMIT
        seats = 2 * num_games
        self._rows = (
            np.zeros(seats, np.int32),
            np.zeros(seats, np.int32),
            np.zeros((seats, OBS_SIZE), np.float32),
            np.zeros(seats, np.float32),
            np.zeros(seats, np.int32),
            np.zeros(seats, np.bool_),
        )
        self._mask = np.ones((seats, len(BUTTONS)), np.int8)
        self._finished = np.zeros(num_games, np.int64)
        self._num_rows = 0

    def start(self, game: int, seats: tuple[Seat, ...], seed: int) -> None:
        _start(self.balls, self.slimes, game, seed)
        for index, seat in enumerate(seats):
            for records, name in ((self.drivers, seat.bot), (self._advisers, seat.adviser)):
                bot = CALLER if name is None else list(bots.BOTS).index(name)
                records[game, index] = (bot, seat.action_repeat, 0, 0, 0, 0.0, 0.0, 0.0)
        self.clocks[game] = 0

    def recv(self) -> Ready:
        count, num_finished = _advance(
            self.balls, self.slimes, self.drivers, self.clocks, self._weights, self._pay, self._max_ticks,
            self._rows, self._finished,
        )  # fmt: skip
        self._num_rows = count
        game, seat, obs, reward, ticks, terminal = [column[:count] for column in self._rows]
        finished = [self._finish(index) for index in self._finished[:num_finished].tolist()]
        return Ready(game, seat, obs, self._mask[:count], reward, ticks, terminal, finished)

    def advice(self) -> np.ndarray:
        games, seats = (column[: self._num_rows] for column in self._rows[:2])
        return _advise(self.balls, self.slimes, self._advisers, self._weights, games, seats)

    def send(self, actions: np.ndarray) -> None:
        if len(actions) != self._num_rows:
            raise ValueError(f"{self._num_rows} seats are waiting, but {len(actions)} actions came.")
        _press(self.slimes, self.drivers, self._rows[0], self._rows[1], actions)

    def render(self, game: int) -> np.ndarray:
        return draw_court(self.balls[game], self.slimes[game])

    def seat_view(self, game: int, seat: int) -> SeatView:
        right, left = self.slimes[game]["lives"].tolist()
        return SeatView(f"Lives: {left} on the left, {right} on the right", ACTION_NAMES)

    def _finish(self, game: int) -> Result:
        # The players cannot see the clock, so it cuts a rally off rather than ending it.
        obs = _final_obs(self.balls, self.slimes, game)
        first, second = (
            LastStep(float(driver["reward"]), int(driver["ticks"]), None if driver["point_scored"] else obs[seat])
            for seat, driver in enumerate(self.drivers[game])
        )
        score = int(self.slimes[game, 0]["lives"] - self.slimes[game, 1]["lives"])
        ticks, self.clocks[game] = int(self.clocks[game]), IDLE
        return Result(game, (score > 0) - (score < 0), score, ticks, (first, second))
