"""The SlimeVolley bots. Each returns the buttons that its slime presses for one tick."""

import ast
import functools
import importlib.util
import math
from pathlib import Path

import numpy as np

from cleanleague.games.slimevolley import physics
from cleanleague.games.slimevolley.physics import BACKWARD, FORWARD, JUMP, Struct
from cleanleague.games.traits import Bot
from cleanleague.util.errors import UserError
from cleanleague.util.jit import jit

BOTS = {name: Bot(random=name == "random") for name in ("random", "chaser", "planner", "baseline")}
RANDOM, CHASER, PLANNER, BASELINE = range(len(BOTS))
BASELINE_INPUTS, BASELINE_UNITS = 8, 7
PLANNER_FORESIGHT = 0.53  # Seconds. Without this handicap it rates as high as the baseline.


@functools.cache
def baseline_weights() -> np.ndarray:
    """slimevolleygym's built-in opponent: a row for each unit, with its bias last.

    The numbers are read from the package's source. Importing it would load OpenCV and the old gym, print a
    deprecation notice and change NumPy's print options.
    """
    spec = importlib.util.find_spec("slimevolleygym")
    source = Path(spec.origin).with_name("slimevolley.py") if spec and spec.origin else None
    arrays = {}
    if source and source.is_file():
        for node in ast.walk(ast.parse(source.read_bytes())):
            match node:
                case ast.Assign([ast.Attribute(attr="weight" | "bias" as name)], ast.Call(args=[ast.List() as values])):
                    arrays[name] = np.array(ast.literal_eval(values))
    if len(arrays) != 2:
        raise UserError("The baseline bot comes from slimevolleygym 0.1.0. Run: pip install slimevolleygym==0.1.0")
    return np.column_stack([arrays["weight"].reshape(BASELINE_UNITS, -1), arrays["bias"]])


@jit
def walk_to(me: Struct, target: float, slack: float) -> int:
    gap = target - me.seen_x * me.side
    return BACKWARD if gap > slack else FORWARD if gap < -slack else 0


@jit
def chaser(ball: Struct, me: Struct) -> int:
    """Runs to just behind where the ball is heading. It knows nothing of walls and never jumps."""
    return walk_to(me, (ball.seen_x + 0.11 * ball.seen_vx) * me.side + 0.5, 0.3)


@jit
def planner(ball: Struct, me: Struct) -> int:
    """Works out where the ball will come down, runs behind that spot rather late, and jumps into it."""
    x, vx, vy = ball.seen_x * me.side, ball.seen_vx * me.side, ball.seen_vy
    drop = max(ball.seen_y - 4.0, 0.0)
    seconds = (vy + math.sqrt(vy * vy - 2 * physics.GRAVITY * drop)) / -physics.GRAVITY
    landing = x + vx * seconds
    wall = physics.HALF_WIDTH - physics.BALL_RADIUS
    if abs(landing) > wall:
        landing = math.copysign(2 * wall, landing) - landing
    if landing < 0 or seconds > PLANNER_FORESIGHT:
        return walk_to(me, physics.HALF_WIDTH / 2, 1.0)
    return walk_to(me, landing + 0.6, 0.3) | (JUMP if seconds < 0.1 else 0)


@jit(inline="always")
def baseline(ball: Struct, me: Struct, driver: Struct, weights: np.ndarray) -> int:
    """A recurrent layer of seven units, three of which are the buttons."""
    inputs = physics.glimpse(me, me.side) + physics.glimpse(ball, me.side)
    for unit in range(BASELINE_UNITS):
        total = weights[unit, -1]
        for column in range(BASELINE_INPUTS):
            total += weights[unit, column] * inputs[column]
        for column in range(BASELINE_UNITS):
            total += weights[unit, BASELINE_INPUTS + column] * driver.memory[column]
        driver.sums[unit] = total
    for unit in range(BASELINE_UNITS):
        driver.memory[unit] = 1.0 - 2.0 / (math.exp(2.0 * driver.sums[unit]) + 1.0)  # tanh, at half the cost
    pressed = 0
    for button in range(3):
        if driver.memory[button] > 0.75:
            pressed |= 1 << button
    return pressed


@jit(inline="always")
def bot_buttons(ball: Struct, me: Struct, driver: Struct, weights: np.ndarray) -> int:
    if driver.bot == BASELINE:
        return baseline(ball, me, driver, weights)
    if driver.bot == PLANNER:
        return planner(ball, me)
    if driver.bot == CHASER:
        return chaser(ball, me)
    return int(physics.uniform(me, 0.0, 8.0))
