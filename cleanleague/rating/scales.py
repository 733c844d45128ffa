"""Puts a tournament on the scale on which its runs were rated as they trained."""

import contextlib
from collections.abc import Sequence

import numpy as np

from cleanleague.games.interface import Game
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.fit import Rating
from cleanleague.rating.results_files import read_anchors
from cleanleague.storage.ledger import LEDGER_FILE, has_rating_games
from cleanleague.storage.run_files import ANCHORS_FILE, was_rated_in
from cleanleague.util.errors import UserError

MOST_SIGMA = 2.5  # To freeze a looser rating would bend the others round its error.
FREE_SCALE = "a free scale, on which the mean of these players is 25, so it does not compare with any other table"
TRAINING_SCALE = f"the scale of the ratings during training, with the bots frozen as in the runs' {ANCHORS_FILE}"


def training_anchors(game: Game, entrants: Sequence[Entrant]) -> dict[str, Rating]:
    """Empty unless the runs that were rated in this very game agree on their bots' ratings."""
    bots, tables = [entrant.name for entrant in entrants if not entrant.checkpoint], []
    for folder in sorted({entrant.folder for entrant in entrants if entrant.folder}):
        if (
            (folder / ANCHORS_FILE).is_file()
            and has_rating_games(folder / LEDGER_FILE, game)
            and was_rated_in(folder, game)
        ):
            with contextlib.suppress(UserError):  # The scale is then free, and is said to be.
                tables.append(read_anchors(str(folder / ANCHORS_FILE)))
    anchors = {bot: table[bot] for table in tables for bot in bots if bot in table}
    agree = all(
        bot in table and np.allclose(table[bot], anchors[bot], atol=0.05) for table in tables for bot in anchors
    )
    return {bot: rating for bot, rating in anchors.items() if agree and rating.sigma <= MOST_SIGMA}
