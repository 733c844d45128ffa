"""Draws a SlimeVolley court into an array."""

import numpy as np
from PIL import Image, ImageDraw

from cleanleague.games.slimevolley import physics
from cleanleague.games.slimevolley.physics import Struct

WIDTH, HEIGHT = 768, 384  # Multiples of 16 suit video encoders.
PIXELS_PER_UNIT = WIDTH / (2 * physics.HALF_WIDTH)
SKY, SAND, FENCE, BALL = "#f4f8fb", "#d9c9a3", "#5b6470", "#222831"
SLIME_COLOURS = ("#0072b2", "#d55e00")


def _box(x: float, y: float, half_width: float, half_height: float) -> tuple[float, float, float, float]:
    left, top = (x - half_width + physics.HALF_WIDTH) * PIXELS_PER_UNIT, HEIGHT - (y + half_height) * PIXELS_PER_UNIT
    return left, top, left + 2 * half_width * PIXELS_PER_UNIT, top + 2 * half_height * PIXELS_PER_UNIT


def draw_court(ball: Struct, slimes: np.ndarray) -> np.ndarray:
    image = Image.new("RGB", (WIDTH, HEIGHT), SKY)
    draw = ImageDraw.Draw(image)
    post = physics.FENCE_HALF_WIDTH
    draw.rectangle(_box(0, physics.FENCE_TOP / 2, post, physics.FENCE_TOP / 2), FENCE)
    draw.ellipse(_box(0, physics.FENCE_TOP, post, post), FENCE)
    draw.rectangle(_box(0, physics.GROUND / 2, physics.HALF_WIDTH, physics.GROUND / 2), SAND)
    for slime, colour in zip(slimes, SLIME_COLOURS, strict=True):
        x, y, side = slime["x"], slime["y"], slime["side"]
        draw.pieslice(_box(x, y, physics.SLIME_RADIUS, physics.SLIME_RADIUS), 180, 360, colour)
        draw.ellipse(_box(x - 0.55 * side, y + 0.8, 0.3, 0.3), "white")
        draw.ellipse(_box(x - 0.62 * side, y + 0.84, 0.12, 0.12), "black")
        for life in range(slime["lives"]):
            draw.ellipse(_box(side * (physics.HALF_WIDTH - 1.2 - 1.2 * life), 22.8, 0.4, 0.4), colour)
    draw.ellipse(_box(ball["x"], ball["y"], physics.BALL_RADIUS, physics.BALL_RADIUS), BALL)
    return np.asarray(image)
