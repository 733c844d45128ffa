"""Draws a microRTS observation, without a display."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cleanleague.games.microrts import layout

BOARD_PIXELS, BAR_PIXELS = 512, 32
_GROUND, _LINE, _WALL, _INK = "#f4f1e8", "#dcd8cb", "#4a4f57", "#22262b"
OWNER_COLOURS = ("#58a868", "#2f6fd0", "#d9482f")
_RADII = (0.42, 0.47, 0.42, 0.26, 0.34, 0.42, 0.34)  # In cells, by unit type.
_LETTERS = ("", "", "B", "", "L", "H", "R")


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 1))


@functools.lru_cache(maxsize=4)
def _ground(cells: bytes, width: int, height: int, scale: float) -> Image.Image:
    image = Image.new("RGB", (BOARD_PIXELS, BOARD_PIXELS + BAR_PIXELS), _INK)
    draw = ImageDraw.Draw(image)
    for cell, bits in enumerate(cells):
        y, x = divmod(cell, width)
        box = (x * scale, BAR_PIXELS + y * scale, (x + 1) * scale, BAR_PIXELS + (y + 1) * scale)
        draw.rectangle(box, _WALL if bits & layout.WALL else _GROUND, _LINE if scale >= 8 else None)
    return image


def draw_board(obs: np.ndarray) -> np.ndarray:
    """The observer is blue. Squares are buildings and resources, discs are units, and lines show their actions."""
    cells = layout.cells_of(obs)
    scale = BOARD_PIXELS / max(cells.shape)
    image = _ground(cells.tobytes(), cells.shape[1], cells.shape[0], scale).copy()
    draw = ImageDraw.Draw(image)
    for x, y, owner, kind, hit_points, resources, action, target, *_ in layout.units_of(obs).tolist():
        x, y, radius = (x + 0.5) * scale, BAR_PIXELS + (y + 0.5) * scale, max(_RADII[kind] * scale, 1.5)
        if action != layout.WAIT:
            dy, dx = (scale * (offset - layout.REACH) for offset in divmod(target, layout.SPAN))
            colour = _INK if action == layout.ATTACK else OWNER_COLOURS[owner if action == layout.PRODUCE else 0]
            draw.line((x, y, x + dx, y + dy), "#a9a596" if action == layout.MOVE else colour, max(1, int(scale / 12)))
        shape = draw.rectangle if kind <= layout.BARRACKS else draw.ellipse
        shape((x - radius, y - radius, x + radius, y + radius), OWNER_COLOURS[owner])
        if kind == layout.WORKER and resources:
            draw.ellipse((x - radius / 2, y - radius / 2, x + radius / 2, y + radius / 2), "#9be3a8")
        label = {layout.RESOURCE: str(resources), layout.BASE: str(hit_points)}.get(kind, _LETTERS[kind])
        if label and scale >= 12:
            draw.text((x, y), label, "white", _font(int(scale / 2)), "mm")
    middle, font = BAR_PIXELS / 2, _font(16)
    draw.text((8, middle), f"seat 0: stock {obs[layout.STOCK]}", "#8db8ff", font, "lm")
    draw.text((BOARD_PIXELS - 8, middle), f"seat 1: stock {obs[layout.ENEMY_STOCK]}", "#ff9d8a", font, "rm")
    return np.asarray(image)
