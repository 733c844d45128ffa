"""The flag that OpenSpiel's games add to the trainers."""

from dataclasses import dataclass

from cleanleague.games.flag_fields import game_flag


@dataclass
class SpielFlags:
    num_deals: int | None = game_flag(None, "deals", "training")
    """small OpenSpiel games: a training match is this many games in a row, which saves matchmaking for each one"""
