"""The optional parts of a `Game`, one class for each job. Every attribute has a default that is safe for any game."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from cleanleague.games.seating import Seating
from cleanleague.util.errors import require, unknown_name

# The rows that a trainer's table of presets can have. A game lists its own in `families`.
FAMILIES = (
    *("all but slimevolley", "slimevolley", "fine-tuning", "tictactoe", "connect4", "showdown"),
    *("microrts", "microrts by cells", "mixed play", "large board", "openspiel", "poker"),
    *("own game", "free-for-all", "continuous"),
)


def own_game_families(seating: Seating, lists_actions: bool) -> tuple[str, ...]:
    is_free_for_all = len(seating.teams) > 2 and not seating.is_cooperative
    special = ("free-for-all",) * is_free_for_all + ("continuous",) * (not lists_actions)
    return ("all but slimevolley", "mixed play", "own game", *special)


@dataclass(frozen=True)
class Bot:
    random: bool  # Whether it can play one position in two ways.
    timed: bool = False  # Whether it thinks by the wall clock, so that a busy machine weakens it.


@dataclass(frozen=True)
class GameOptions:
    """What flags can change about a game. Whatever is left empty takes the game's usual value for a rated game."""

    maps: tuple[str, ...] = ()
    partial_obs: bool = False
    reward_weight: tuple[float, ...] = ()
    max_ticks: int | None = None
    server: str | None = None
    deals: int | None = None
    own_bots: tuple[str, ...] = ()  # Words that name the user's code. Loading the game runs it.

    @property
    def change_the_rules(self) -> bool:
        return self != GameOptions(server=self.server, deals=self.deals, own_bots=self.own_bots)


NO_OPTIONS = GameOptions()


class Bots:
    """The game's scripted players, and their published ratings."""

    name: str
    bots: Mapping[str, Bot] = MappingProxyType({})  # Weakest first.
    training_bots: tuple[str, ...] = ()  # The default for --bots in the trainers.
    unrecorded_training_bots: tuple[str, ...] = ()  # If another, that of runs whose config.json does not list it.
    # Names that --anchors accepts, each with its bots' mu and sigma, and the one that rates a run as it trains.
    published_anchors: Mapping[str, Mapping[str, tuple[float, float]]] = MappingProxyType({})
    training_anchors: str | None = None

    @property
    def barred_bots(self) -> Mapping[str, str]:
        """Those that cannot play under the present options, each with the reason."""
        return {}

    @property
    def tournament_bots(self) -> Sequence[str]:
        """The default for --bots in the evaluators."""
        return list(self.bots)

    @property
    def cloning_bots(self) -> Sequence[str]:
        """Those among which pretrain.py looks for the best. A tie goes to the later one."""
        return self.tournament_bots[-1:]

    def bot_key(self, word: str) -> str:
        """From a flag's word for a bot to its key in `bots` and in ledgers. They differ for the user's own."""
        return word

    def bot_name(self, key: str) -> str:
        """From that key to what tables call it."""
        return key

    @property
    def bot_words(self) -> list[str]:
        """What a flag can name."""
        return list(self.bots)

    def check_bots(self, names: Sequence[str]) -> None:
        for name in map(self.bot_key, names):
            if name not in self.bots:
                raise unknown_name(f"{self.name} bot", name, self.bot_words)
            require(name not in self.barred_bots, f"{name} {self.barred_bots.get(name)}. Leave it out.")


class TrainingAdvice:
    """What the trainers should know in order to learn the game."""

    agents: tuple[str, ...] = ("mlp",)  # The networks that can play it.
    plain_agents: tuple[str, ...] = ()  # Those of them that cannot be recurrent.
    families: Sequence[str] = ("all but slimevolley",)  # The rows of the trainers' presets that apply to it.
    defaults: Mapping[str, Any] = MappingProxyType({})  # Flag values of its own, which beat those presets.
    # What an MLP reads in place of the flat observation: a row of weights for each input, with its offset last.
    input_map: np.ndarray | None = None
    win_reward: float | None = 1.0  # What a win pays without shaping. None if the reward is the score itself.
    exploit_steps: int = 1_000_000  # The default for training a best response.
    # A trainer's flags that pay for all that the score counts, if its defaults do not.
    paid_as_scored: tuple[str, ...] = ()
    # Whether a seat may count for more than skill does, so that matchmaking has to judge both ways round together.
    may_be_lopsided: bool = False
    hides_returns: bool = False  # Whether its scores are only its outcomes, though it has returns that could be used.
    has_padded_rows: bool = False  # Whether its rows are bytes that mostly end in zeros, which need not be stored.
    is_cooperative: bool = False  # Whether it is known to have no opponent, and has said so.

    # Whether new networks normalise observations and rewards by what they see. Only then does the rest apply.
    normalised: bool = False
    hides_seat: bool = False  # Whether a seat cannot tell from its view which one it is, so that it has to be told.
    guesses_planes: bool = False  # Whether `planes_first` is ours to guess, so that the trainers say what it is.
    planes_first: bool = False  # Whether a board's planes are its first axis, and not its last.
    observation_unit: np.ndarray | float = 1.0  # What the rows have been divided by.
    blind_seats: Sequence[str] = ()  # Those whose view never changed in the trial games.
    has_guessed_score: bool = False  # Whether it goes by score only because its returns come in sizes.
    knows_win_reward: bool = True  # If not, `win_reward` is in the unit of the normalised rewards.


class Showing:
    """How the game appears to a person, in a video or in play.py, and to a program that runs an exported agent."""

    seat_colours: tuple[str, ...] = ()  # In its pictures.
    # How a person chooses: from a list of the legal actions, by a click on a board, or with keys in real time.
    controls: Literal["list", "cells", "columns", "keys"] | None = "list"
    shows_everything: bool = False  # Whether each seat sees all, so that another's picture or moves give nothing away.

    def action_of_keys(self, keys: Collection[str], seat: int) -> int:
        """For the `controls` "keys", which are "left", "right" and "up"."""
        raise NotImplementedError

    @property
    def coding(self) -> dict[str, Any]:
        """As JSON: how the original game's observations and actions relate to a network's, if they differ."""
        return {}


class Scheduling:
    """How the game's matches are best spread over processes."""

    slow: bool = False  # Whether a game takes so long that ratings should use few of them, on every core.
    games_a_job: int = 512  # A tournament hands its games to workers in jobs of this many,
    games_at_once: int = 256  # of which this many run side by side.

    def training_workers(self, cores: int) -> int:
        """The default for --num-workers in the trainers. Compiled games cost less than a message to a worker."""
        return 0

    def tournament_workers(self, cores: int) -> int:
        """The same for the evaluators."""
        return cores if self.slow and cores > 1 else 0


class Options:
    """What flags may change about the game, and how a checkpoint notes the values that it was trained under."""

    name: str
    has_server: bool = False
    has_deals: bool = False
    has_options: bool = False
    has_own_bots: bool = False
    has_action_repeat: bool = True
    has_classic_mode: bool = False
    options: GameOptions = NO_OPTIONS

    def __init__(self, options: GameOptions = NO_OPTIONS) -> None:
        self.check_options(options)
        self.options = options

    def check_options(self, options: GameOptions) -> None:
        require(self.has_server or not options.server, f"{self.name} has no server. Leave out --showdown-server.")
        require(
            options.deals in (None, 1) or self.has_deals,
            f"{self.name} is not one of OpenSpiel's small games. Leave out --num-deals.",
        )
        require(
            self.has_own_bots or not options.own_bots,
            f"A bot in a jar plays microRTS, not {self.name}. Leave it out, or give --env-id microrts.",
        )
        require(
            self.has_options or not options.change_the_rules,
            f"{self.name} has no maps, fog or other options. Leave out the flags marked microRTS, or change --env-id.",
        )

    @property
    def map_names(self) -> Sequence[str]:
        """A game's seed, modulo their number, picks its map. A game without maps has none."""
        return ()

    @property
    def conditions(self) -> dict[str, Any]:
        """The options that a checkpoint notes, so that an evaluator can tell when it is rated under others."""
        return {}

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        """In words, how a checkpoint's `conditions` differ from this game's."""
        return []

    @property
    def own_files(self) -> dict[str, bytes]:
        """The user's files that the options name. A run keeps copies."""
        return {}
