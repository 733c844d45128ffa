"""A battle as two columns of names and HP bars."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from poke_env.battle import Battle

from cleanleague.games.showdown.layout import COLOURS

WIDTH, HEIGHT, MARGIN, ROW = 640, 368, 24, 48
BAR = WIDTH // 2 - 2 * MARGIN


def draw(battles: Sequence[Battle | None]) -> np.ndarray:
    """Each team as its own player knows it."""
    image = Image.new("RGB", (WIDTH, HEIGHT), "#f4f1e8")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for seat, battle in enumerate(battles):
        if battle is None:
            continue
        left = MARGIN + seat * WIDTH // 2
        pen.text((left, MARGIN), "Winner" if battle.won else f"Turn {battle.turn}", COLOURS[seat], font)
        for row, pokemon in enumerate(battle.team.values(), 1):
            top, status = MARGIN + row * ROW, pokemon.status.name if pokemon.status else ""
            label = f"{'> ' if pokemon.active else ''}{pokemon.name}  {status}"
            pen.text((left, top), label, "#9a978f" if pokemon.fainted else "#22252a", font)
            pen.rectangle((left, top + 22, left + BAR, top + 30), "#d8d4c8")
            if pokemon.current_hp_fraction:
                pen.rectangle((left, top + 22, left + BAR * pokemon.current_hp_fraction, top + 30), COLOURS[seat])
    return np.asarray(image)
