"""One tick of SlimeVolley, the game by David Ha. Seat 0 plays on the right.

Results equal slimevolleygym's to the last bit, and a rally magnifies any rounding. So the order of the
arithmetic matters here, and nothing may be compiled with fastmath.
"""

import math
from typing import Any

import numpy as np

from cleanleague.games.rng import uniform
from cleanleague.util.jit import jit

Struct = Any  # One element of a structured array. In compiled code its fields are attributes.

HALF_WIDTH, CEILING, GROUND = 24.0, 48.0, 1.5
FENCE_HALF_WIDTH, FENCE_TOP = 0.5, 3.5
BALL_RADIUS, SLIME_RADIUS = 0.5, 1.5
RUN_SPEED, JUMP_SPEED, MAX_BALL_SPEED = 17.5, 13.5, 22.5
GRAVITY = -9.8 * 2 * 1.5
DT = 1 / 30
NUDGE = 0.1
CLEARANCE = NUDGE * DT
SERVE_DELAY, LIVES, TIME_LIMIT = 30, 5, 3000
OBS_SCALE = 10.0
FORWARD, BACKWARD, JUMP = 1, 2, 4  # The bits of a slime's buttons. Forward is toward the fence.

_MOTION = [(name, "f8") for name in ("x", "y", "vx", "vy")]
# What the players see lags by a tick when a point is scored, as it does in slimevolleygym.
_SEEN = [(f"seen_{name}", kind) for name, kind in _MOTION]
BALL = np.dtype([*_MOTION, *_SEEN, ("delay", "i8"), ("through_fence", "i8"), ("rng", "u8")], align=True)
SLIME = np.dtype([*_MOTION, *_SEEN, ("side", "f8"), ("buttons", "i8"), ("lives", "i8"), ("rng", "u8")], align=True)


@jit
def serve(ball: Struct) -> None:
    ball.x, ball.y = 0.0, 12.0
    ball.vx = uniform(ball, -20.0, 20.0)
    ball.vy = uniform(ball, 10.0, 25.0)
    ball.delay = SERVE_DELAY


@jit
def reveal(body: Struct) -> None:
    body.seen_x, body.seen_y, body.seen_vx, body.seen_vy = body.x, body.y, body.vx, body.vy


@jit
def place(slime: Struct, side: float, seed: int) -> None:
    slime.x, slime.y, slime.vx, slime.vy = side * HALF_WIDTH / 2, GROUND, 0.0, 0.0
    slime.side, slime.buttons, slime.lives, slime.rng = side, 0, LIVES, seed
    reveal(slime)


@jit
def glimpse(body: Struct, side: float) -> tuple[float, float, float, float]:
    """Four numbers of an observation, mirrored when `side` is -1."""
    return (
        body.seen_x * side / OBS_SCALE,
        body.seen_y / OBS_SCALE,
        body.seen_vx * side / OBS_SCALE,
        body.seen_vy / OBS_SCALE,
    )


@jit
def move_slime(slime: Struct) -> None:
    slime.vy += GRAVITY * DT
    if slime.y <= GROUND + CLEARANCE:
        slime.vy = JUMP_SPEED if slime.buttons & JUMP else 0.0
    heading = (1 if slime.buttons & BACKWARD else 0) - (1 if slime.buttons & FORWARD else 0)
    slime.vx = heading * RUN_SPEED * slime.side
    slime.x += slime.vx * DT
    slime.y += slime.vy * DT
    if slime.y <= GROUND:
        slime.y, slime.vy = GROUND, 0.0
    nearest, farthest = FENCE_HALF_WIDTH + SLIME_RADIUS, HALF_WIDTH - SLIME_RADIUS
    distance = slime.x * slime.side
    if not nearest < distance < farthest:
        slime.x, slime.vx = slime.side * min(max(distance, nearest), farthest), 0.0


@jit
def move_ball(ball: Struct) -> None:
    ball.vy += GRAVITY * DT
    speed_squared = ball.vx * ball.vx + ball.vy * ball.vy
    if speed_squared > MAX_BALL_SPEED * MAX_BALL_SPEED:
        speed = math.sqrt(speed_squared)
        ball.vx = ball.vx / speed * MAX_BALL_SPEED
        ball.vy = ball.vy / speed * MAX_BALL_SPEED
    ball.x += ball.vx * DT
    ball.y += ball.vy * DT


@jit
def squared_distance(ball: Struct, x: float, y: float) -> float:
    return float((ball.x - x) * (ball.x - x) + (ball.y - y) * (ball.y - y))


@jit
def bounce_off_disc(ball: Struct, x: float, y: float, vx: float, vy: float, radius: float) -> None:
    touching = (BALL_RADIUS + radius) * (BALL_RADIUS + radius)
    if squared_distance(ball, x, y) >= touching:
        return
    distance = math.sqrt(squared_distance(ball, x, y))
    normal_x, normal_y = (ball.x - x) / distance, (ball.y - y) / distance
    while squared_distance(ball, x, y) < touching:
        ball.x += normal_x * NUDGE
        ball.y += normal_y * NUDGE
    relative_x, relative_y = ball.vx - vx, ball.vy - vy
    impulse = (relative_x * normal_x + relative_y * normal_y) * 2.0
    ball.vx = relative_x - normal_x * impulse + vx
    ball.vy = relative_y - normal_y * impulse + vy


@jit
def bounce_off_walls(ball: Struct, previous_x: float) -> None:
    wall, fence = HALF_WIDTH - BALL_RADIUS, FENCE_HALF_WIDTH + BALL_RADIUS
    if abs(ball.x) >= wall:
        ball.x, ball.vx = math.copysign(wall - CLEARANCE, ball.x), -ball.vx
    if ball.y >= CEILING - BALL_RADIUS:
        ball.y, ball.vy = CEILING - BALL_RADIUS - CLEARANCE, -ball.vy
    # Only a ball that arrives from outside the fence's reach bounces. One that drops inside it can pass
    # through: a known hole in the original game, kept so that scores compare.
    side = math.copysign(1.0, previous_x)
    if GROUND + BALL_RADIUS < ball.y <= FENCE_TOP and ball.x * side <= fence < previous_x * side:
        ball.x, ball.vx = side * (fence + CLEARANCE), -ball.vx


@jit
def tick(ball: Struct, right: Struct, left: Struct) -> int:
    """Advance one tick. Returns 1 if the right slime scored, -1 if the left one did, and otherwise 0."""
    move_slime(left)
    move_slime(right)
    previous_x = ball.x
    if ball.delay > 0:
        ball.delay -= 1
        ball.through_fence = False  # Not in `serve`, so that it can still be read after a point.
    else:
        move_ball(ball)
    bounce_off_disc(ball, left.x, left.y, left.vx, left.vy, SLIME_RADIUS)
    bounce_off_disc(ball, right.x, right.y, right.vx, right.vy, SLIME_RADIUS)
    bounce_off_disc(ball, 0.0, FENCE_TOP, 0.0, 0.0, FENCE_HALF_WIDTH)
    bounce_off_walls(ball, previous_x)
    if (previous_x <= 0) != (ball.x <= 0):
        ball.through_fence = ball.y < FENCE_TOP
    if ball.y <= GROUND + BALL_RADIUS:
        point = 1 if ball.x <= 0 else -1
        loser = left if point == 1 else right
        loser.lives -= 1
        serve(ball)
        return point
    reveal(ball)
    reveal(right)
    reveal(left)
    return 0
