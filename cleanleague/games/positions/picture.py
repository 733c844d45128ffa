"""A position as it prints itself, hidden cards and all, in a picture of a fixed size."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.text import Text

SIDE, MARGIN = 640, 16
LARGEST_FONT, SMALLEST_FONT = 32, 6
LETTER_WIDTH, LINE_HEIGHT = 0.61, 1.2  # In font sizes.


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # Late, as only a video needs it. Pillow has no font whose letters line up in columns.

    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSansMono.ttf", size)


def plain_text(text: str) -> str:
    return Text.from_ansi(text).plain.expandtabs()


def draw(state: Any) -> np.ndarray:
    lines = plain_text(str(state)).splitlines()
    if state.is_terminal():
        lines += ["", "Returns: " + ", ".join(f"{each:g}" for each in state.returns())]
    extent = max(1, LETTER_WIDTH * max(map(len, lines), default=0), LINE_HEIGHT * len(lines))
    size = min(LARGEST_FONT, max(SMALLEST_FONT, int((SIDE - 2 * MARGIN) / extent)))
    image = Image.new("RGB", (SIDE, SIDE), "#f4f1e8")
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        pen.text((MARGIN, MARGIN + row * LINE_HEIGHT * size), line, "#22252a", _font(size))
    return np.asarray(image)
