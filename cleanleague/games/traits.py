"""The optional parts of a `Game`, one class for each job. Every attribute has a default that is safe for any game."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from cleanleague.games.seating import Seating
from cleanleague.util.errors import UserError, require, unknown_name
from cleanleague.util.limits import MAX_SIMULATIONS

# The rows that a trainer's table of presets can have. A game lists its own in `families`.
FAMILIES = (
    *("all but slimevolley", "slimevolley", "fine-tuning", "tictactoe", "connect4", "showdown"),
    *("microrts", "microrts by cells", "mixed play", "large board", "openspiel", "poker"),
    *("own game", "free-for-all", "continuous", "nothing hidden", "board"),
)
LADDER = ("mcts100", "mcts1000")  # The rungs that are listed. Any other number of simulations can be named.
OPENING_MOVES = 4
HIDES_SOMETHING = "hides something from its players, and a search would see it"
UNLISTED_CHANCE = "draws chance that chance_outcomes() does not list, and a search would see it coming"
Turn = tuple[Any, int, Sequence[int]]  # A position, a seat that must act in it, and that seat's legal actions.
_LEARNER_NAMES = re.compile(r"all|(main|exploiter|league|fixed)\d*(_.*)?")


def own_game_families(seating: Seating, lists_actions: bool) -> tuple[str, ...]:
    is_free_for_all = len(seating.teams) > 2 and not seating.is_cooperative
    special = ("free-for-all",) * is_free_for_all + ("continuous",) * (not lists_actions)
    return ("all but slimevolley", "mixed play", "own game", *special)


@dataclass(frozen=True)
class Bot:
    random: bool  # Whether it can play one position in two ways.
    timed: bool = False  # Whether it thinks by the wall clock, so that a busy machine weakens it.


def read_bots(module: object) -> dict[str, Any]:
    """The BOTS of a user's module."""
    bots = getattr(module, "BOTS", {})
    is_table = isinstance(bots, Mapping) and all(isinstance(n, str) and n and callable(b) for n, b in bots.items())
    require(is_table, "its BOTS must map names to functions or classes")
    for name in bots:
        require(not _LEARNER_NAMES.fullmatch(name), f"the name {name!r} in its BOTS is taken. Choose another")
    return dict(bots)


def simulations_of(bot: object) -> int:
    """0 for a name that is not of the form mcts<N>."""
    found = isinstance(bot, str) and re.fullmatch(r"mcts([1-9][0-9]*)", bot)
    return int(found[1]) if found else 0


class BotsWithMcts(dict[str, Bot]):
    """A game's own bots and then, if it can be searched, the `LADDER`. Every other mcts<N> is in it too, unlisted."""

    def __init__(self, own: Mapping[str, Bot], game: "Bots") -> None:
        self._has_mcts, self.own = not game.why_no_search, list(own)
        super().__init__({**own, **dict.fromkeys(LADDER * self._has_mcts, Bot(random=True))})

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (self._has_mcts and 0 < simulations_of(name) <= MAX_SIMULATIONS)

    def __missing__(self, name: str) -> Bot:
        if name not in self:
            raise KeyError(name)
        return Bot(random=True)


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


class Searching:
    """What MCTS and a checkpoint's search need. The game's batch must also have `position`."""

    why_no_search: str = (
        "cannot be copied, as a search needs"  # It follows the game's name. Empty if it can be searched.
    )
    is_zero_sum: bool = True
    rated_against_mcts: bool = False  # Whether the evaluators add the first rung of the ladder by default.
    opening_moves: int = 0  # Random ones, with which a rated game starts if its players would always play the same.

    def payoffs(self, position: Any) -> Sequence[float]:
        """What each seat has been paid so far."""
        raise NotImplementedError

    def rows_of(self, turns: Sequence[Turn]) -> tuple[np.ndarray, np.ndarray]:
        """The observations and the masks."""
        raise NotImplementedError

    def position_of(self, obs: Any) -> Any:
        """From what a searching policy's `predict` is given."""
        raise NotImplementedError


class Bots(Searching):
    """The game's scripted players, and their published ratings."""

    name: str
    bots: Mapping[str, Bot] = MappingProxyType({})  # Weakest first.
    engine_bots: Collection[str] = ("random",)  # With `opening_moves`, those that the batch plays, with dice.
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
        return [*(name for name in self.bots if not self.is_mcts(name)), *LADDER[:1] * self.rated_against_mcts]

    @property
    def quick_bots(self) -> list[str]:
        """Those of them that can afford a hundred games against every model of a run."""
        return [name for name in self.tournament_bots if not self.is_mcts(name)]

    @property
    def cloning_bots(self) -> Sequence[str]:
        """Those among which pretrain.py looks for the best. A tie goes to the later one."""
        return self.quick_bots[-1:]

    def is_mcts(self, name: str) -> bool:
        """Whether it is our MCTS, and not a bot of the user's with such a name."""
        bots = self.bots
        return isinstance(bots, BotsWithMcts) and name in bots and name not in bots.own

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
                if simulations_of(name):
                    require(not self.why_no_search, f"{name} cannot play: {self.name} {self.why_no_search}.")
                    raise UserError(f"{name} has more than {MAX_SIMULATIONS:,} simulations. Give it fewer.")
                raise unknown_name(f"{self.name} bot", name, self.bot_words)
            require(name not in self.barred_bots, f"{name} {self.barred_bots.get(name)}. Leave it out.")


class TrainingAdvice:
    """What the trainers should know in order to learn the game."""

    agents: tuple[str, ...] = ("mlp",)  # The networks that can play it.
    plain_agents: tuple[str, ...] = ("columns", "resnet")  # Those that cannot be recurrent.
    families: Sequence[str] = ("all but slimevolley",)  # The rows of the trainers' presets that apply to it.
    defaults: Mapping[str, Any] = MappingProxyType({})  # Flag values of its own, which beat those presets.
    # What an MLP reads in place of the flat observation: a row of weights for each input, with its offset last.
    input_map: np.ndarray | None = None
    win_reward: float | None = 1.0  # What a win pays without shaping. None if the reward is the score itself.
    usual_moves: float = math.inf  # In a game of random moves. A random opening takes at most two thirds of that.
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
    # How a person chooses: among the legal actions, on a board where there is one, or with keys in real time.
    controls: Literal["list", "keys"] | None = "list"
    shows_everything: bool = False  # Whether each seat sees all, so that another's picture or moves give nothing away.
    shows_moves: bool = False  # Whether each seat sees the others' moves, though something else is hidden.
    goal: str = ""  # A sentence on how to win, for what a board does not show.

    def action_of_keys(self, keys: Collection[str], seat: int) -> int:
        """For the `controls` "keys", which are "left", "right" and "up"."""
        raise NotImplementedError

    @property
    def coding(self) -> dict[str, Any]:
        """As JSON: how the original game's observations and actions relate to a network's, if they differ."""
        return {}


class Scheduling(Searching):
    """How the game's matches are best spread over processes."""

    slow: bool = False  # Whether a game takes so long that ratings should use few of them, on every core.
    games_a_job: int = 512  # A tournament hands its games to workers in jobs of this many,
    games_at_once: int = 256  # of which this many run side by side.

    def training_workers(self, cores: int) -> int:
        """The default for --num-workers in the trainers. Compiled games cost less than a message to a worker."""
        return 0

    def tournament_workers(self, cores: int) -> int:
        """The same for the evaluators."""
        return cores if (self.slow or self.rated_against_mcts) and cores > 1 else 0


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
