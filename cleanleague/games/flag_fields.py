"""How a game's package declares a flag of its own."""

from dataclasses import field
from typing import Any, Literal, NamedTuple

Use = Literal["training", "rating"]


class GameFlag(NamedTuple):
    option: str | None  # The field of `GameOptions` that it sets.
    only_in: Use | None
    fixed: bool  # Whether it must keep its value on --resume.
    files: bool  # Whether its words may name files, of which a run keeps copies.


def game_flag(
    default: Any, option: str | None, only_in: Use | None = None, fixed: bool = False, files: bool = False
) -> Any:
    return field(default=default, metadata={"game": GameFlag(option, only_in, fixed, files)})
