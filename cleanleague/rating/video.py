"""Films one game, with the players' names above it."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cleanleague.games.interface import Game, Match
from cleanleague.rating.matches import play_matches
from cleanleague.storage.checkpoints import Checkpoint

LINE_PIXELS, FONT_PIXELS, MARGIN = 24, 15, 8
LEAST_WIDTH, BLOCK = 320, 16  # Encoders want sizes that are multiples of a block.
PAPER, INK = (255, 255, 255), "#1f2630"


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    import matplotlib  # Late, as only a video needs it. Pillow's own font has few letters beyond English.

    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", FONT_PIXELS)


def _caption(game: Game, match: Match, names: Sequence[str], width: int) -> np.ndarray:
    """A line for each player, with its colour in the picture or else its seats."""
    image = Image.new("RGB", (width, 2 * LINE_PIXELS), PAPER)
    pen, sides = ImageDraw.Draw(image), game.seating.deal((0, 1), match.seed)
    for side, name in enumerate(names):
        left, middle = MARGIN, LINE_PIXELS * (side + 0.5)
        if game.seat_colours:
            pen.ellipse((left, middle - 6, left + 12, middle + 6), game.seat_colours[sides.index(side)])
            left += 20
        else:
            teams = zip(game.seating.team_names, game.seating.teams, strict=True)
            name += f" as {', '.join(title for title, team in teams if sides[team[0]] == side)}"
        while len(name) > 2 and left + pen.textlength(name, _font()) > width - MARGIN:
            name = "…" + name[2:]  # The end holds the step.
        pen.text((left, middle), name, INK, _font(), anchor="lm")
    return np.asarray(image)


def record_video(
    game: Game, checkpoints: Mapping[str, Checkpoint], match: Match, path: Path, names: Sequence[str] | None = None
) -> Path:
    """Write one game as an MP4 file, with the encoder that imageio-ffmpeg brings along."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    writer, page = None, np.zeros((0, 0, 3), np.uint8)

    def write(frame: np.ndarray) -> None:
        nonlocal writer, page
        height, width = frame.shape[:2]
        if writer is None:
            size = [-(-side // BLOCK) * BLOCK for side in (max(width, LEAST_WIDTH), height + 2 * LINE_PIXELS)]
            page = np.full((size[1], size[0], 3), PAPER, np.uint8)
            page[: 2 * LINE_PIXELS] = _caption(game, match, names or match.players, size[0])
            options, rate = ["-preset", "veryfast", "-threads", "1"], game.frames_per_second
            writer = imageio_ffmpeg.write_frames(str(partial.absolute()), size, fps=rate, output_params=options)
            writer.send(None)
        place = page[2 * LINE_PIXELS :, max(0, page.shape[1] - width) // 2 :][:height, :width]
        place[:] = frame[: len(place), : place.shape[1]]
        writer.send(page)

    try:
        play_matches(game, checkpoints, [match], write)
    finally:
        if writer:
            writer.close()
    return partial.replace(path)
