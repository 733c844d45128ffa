"""Gathers the games' own flags, and turns them into `GameOptions` and back, so that no other layer names them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from cleanleague.games.flag_fields import GameFlag, Use
from cleanleague.games.microrts.flags import MicroRTSEvaluatorFlags, MicroRTSTrainerFlags
from cleanleague.games.microrts.own_bots import is_jar_word, read_own_bot
from cleanleague.games.openspiel.flags import SpielFlags
from cleanleague.games.showdown.flags import ShowdownFlags
from cleanleague.games.traits import GameOptions
from cleanleague.util.command_line import flag_words


@dataclass
class TrainerGameFlags(SpielFlags, ShowdownFlags, MicroRTSTrainerFlags):
    """Options of single games"""


@dataclass
class EvaluatorGameFlags(ShowdownFlags, MicroRTSEvaluatorFlags):
    pass


SERVER_FLAGS: dict[str, Any] = {each.name: each.default for each in fields(ShowdownFlags)}


def game_flags(args: Any, use: Use | None = None) -> dict[str, GameFlag]:
    """The games' flags among a script's. With `use`, only those that set an option there."""
    family = EvaluatorGameFlags if isinstance(args, EvaluatorGameFlags) else TrainerGameFlags
    found = {each.name: each.metadata["game"] for each in fields(family)}
    return {name: each for name, each in found.items() if not use or (each.option and each.only_in in (use, None))}


def fallback_flags(args: Any) -> dict[str, str]:
    """For each flag that is only for rating, the training flag whose value it takes when it is empty."""
    trained = {each.option: name for name, each in game_flags(args, "training").items()}
    rated = game_flags(args, "rating").items()
    return {name: trained[each.option] for name, each in rated if each.only_in and each.option in trained}


def options_of(args: Any, use: Use) -> GameOptions:
    values = {name: getattr(args, name) for name in game_flags(args)}
    values |= {name: values[name] or values[other] for name, other in fallback_flags(args).items()}
    options = {str(each.option): values[name] for name, each in game_flags(args, use).items()}
    return GameOptions(**{option: value for option, value in options.items() if value is not None})


def words_for(options: GameOptions, use: Use) -> list[str]:
    """The flags that give these options to a trainer's games, or to an evaluator's."""
    flags = game_flags(TrainerGameFlags() if use == "training" else EvaluatorGameFlags(), use)
    values = {name: getattr(options, str(each.option)) for name, each in flags.items()}
    return [word for name, value in values.items() if value for word in flag_words(name, value)]


def own_bots_in(words: Iterable[str]) -> tuple[str, ...]:
    """Those of a flag's words that name a bot of the user's, for `GameOptions.own_bots`."""
    return tuple(dict.fromkeys(filter(is_jar_word, words)))


def identity_of(own_bot: str) -> str:
    """It changes with the bot's code, and finding it runs none of that."""
    return f"jar:{read_own_bot(own_bot).key}"
