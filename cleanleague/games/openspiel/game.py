"""An OpenSpiel game."""

import functools
import importlib.metadata
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch, SeatView, Turn, legal_masks
from cleanleague.games.openspiel import PREFIX
from cleanleague.games.openspiel.poker import POKER, poker_view
from cleanleague.games.openspiel.rules import Rules
from cleanleague.games.openspiel.strings import Parameters, parse, spell
from cleanleague.games.openspiel.trial import MAX_PLAYERS, try_out
from cleanleague.games.openspiel.unfold import has_small_inputs, hides_information, state_at, unfold
from cleanleague.games.openspiel.view import View
from cleanleague.games.positions import Position
from cleanleague.games.positions.batch import PositionBatch, PositionGame
from cleanleague.games.positions.bots import PositionBots
from cleanleague.games.positions.mcts import play_out
from cleanleague.games.positions.picture import plain_text
from cleanleague.games.seating import NO_OPPONENT, seat_flags
from cleanleague.games.traits import HIDES_SOMETHING, OPENING_MOVES, UNLISTED_CHANCE, Bot, BotsWithMcts, GameOptions
from cleanleague.games.tree import Tree
from cleanleague.games.tree_batch import TreeBatch
from cleanleague.games.views import is_board
from cleanleague.util.errors import UserError, printable, require, warn

MAX_WIDTH = 100_000  # Of a tensor, and of a mask.
LEAST_CNN_CELLS = 25
OPEN_MOVES = (*POKER, "repeated_leduc_poker", "universal_poker", "liars_dice", "bridge", "spades", "oh_hell", "hanabi")
GOALS = {"hex": "Black (x) joins the top to the bottom, and white (o) joins the left to the right."}


class SpielGame(PositionGame):
    training_bots = ("random",)
    win_reward = None
    faults = (RuntimeError,)  # As OpenSpiel's own errors are.

    def __init__(self, parameters: Parameters, deals: int = 1) -> None:
        """The parameters are trusted. `game_named` checks those of a game string."""
        self.name, self.rules = PREFIX + spell(parameters), Rules(parameters)
        super().__init__()
        self.options = GameOptions(deals=deals) if deals > 1 else self.options
        game, kind = self.rules.game, self.rules.type
        _check_playable(self.name, game)
        self.seating, self.num_starts = self.rules.seating, len(self.rules.seating.splits)
        self.is_cooperative = kind.utility == pyspiel.GameType.Utility.IDENTICAL
        self.may_be_lopsided = self.has_unlike_seats or kind.utility == pyspiel.GameType.Utility.GENERAL_SUM
        self.view = view = View(self.rules)
        require(
            0 < min(view.size, view.num_actions) <= max(view.size, view.num_actions) <= MAX_WIDTH,
            f"{self.name} has a tensor of {view.size:,} numbers and {view.num_actions:,} actions. "
            f"Choose parameters that give 1 to {MAX_WIDTH:,} of each.",
        )
        self.random = kind.chance_mode != pyspiel.GameType.ChanceMode.DETERMINISTIC
        low, high = game.min_utility(), game.max_utility()
        only_wins = kind.utility == pyspiel.GameType.Utility.ZERO_SUM and (low, high) == (-1, 1)
        self.rank_by = "wins" if only_wins else "score"
        self.shows_everything = kind.information == pyspiel.GameType.Information.PERFECT_INFORMATION
        self.shows_moves, self.goal = kind.short_name in OPEN_MOVES, GOALS.get(kind.short_name, "")
        self.agents = ("mlp",)
        if view.is_board:
            is_large = math.prod(view.shape[:2]) >= LEAST_CNN_CELLS
            self.agents = ("cnn", "mlp", "resnet") if is_large else ("mlp", "cnn", "resnet")
        if not self.shows_everything or kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL:
            self.why_no_search = HIDES_SOMETHING
        else:
            self.why_no_search = UNLISTED_CHANCE * self.rules.hides_chance
        self.is_zero_sum = kind.utility == pyspiel.GameType.Utility.ZERO_SUM
        self.bots = BotsWithMcts({"random": Bot(random=True)}, self)

    def in_deals(self, deals: int) -> "SpielGame":
        return _trusted(spell(self.rules.parameters), deals)

    def __reduce__(self) -> tuple[Any, ...]:
        return _trusted, (spell(self.rules.parameters), self.options.deals or 1)

    @property
    def has_deals(self) -> bool:  # type: ignore[override]
        return self._unfolded is not None

    @functools.cached_property
    def normalised(self) -> bool:  # type: ignore[override]
        """Statistics cost time, so a game goes without where its inputs are small and its returns are known."""
        if self.rated_against_mcts and not self.view.is_board:  # Its counts may be tiny fractions, as Oware's are.
            return True
        knows_returns = self.rank_by == "wins" or self.has_deals
        return not (knows_returns and has_small_inputs(self.rules, self.view))

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:  # type: ignore[override]
        tree = None if self.normalised or self.rank_by == "wins" else self._unfolded
        scale = float(f"{1 / (np.abs(tree.returns).max() or 1):.2g}") if tree else 1.0  # It keeps values within ±1.
        return {"reward_scale": scale}

    @functools.cached_property
    def families(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.rated_against_mcts:
            return ("all but slimevolley", "nothing hidden", *["board"] * is_board(self.view.shape))
        is_simultaneous = self.rules.type.dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
        is_like_poker = (hides_information(self.rules) or is_simultaneous) and self.has_deals
        special = ("poker",) * is_like_poker + ("large board",) * (self.agents[0] == "cnn")
        return ("all but slimevolley", "mixed play", "openspiel", *special)

    @property
    def rated_against_mcts(self) -> bool:  # type: ignore[override]
        """A small game has its exact exploitability instead."""
        return not self.why_no_search and self.seating.count == 2 and not self.is_cooperative and not self.has_deals

    @property
    def opening_moves(self) -> int:  # type: ignore[override]
        return OPENING_MOVES * (self.rated_against_mcts and not self.random)

    @functools.cached_property
    def usual_moves(self) -> float:  # type: ignore[override]
        ends = (play_out(self.new_position(0), random.Random(seed)) for seed in range(8))
        return sum(end.move_number() for end in ends) / 8 if self.rated_against_mcts else math.inf

    @property
    def games_a_job(self) -> int:  # type: ignore[override]
        return 64 if self.rated_against_mcts else Game.games_a_job  # MCTS takes up to seconds for each.

    @property
    def exploit_steps(self) -> int:  # type: ignore[override]
        return 20_000_000 if "poker" in self.families else Game.exploit_steps  # Those batches are large.

    @property
    def settings(self) -> dict[str, Any]:
        deals = {"deals": self.options.deals} if self.options.deals else {}
        return {"rules": 1, "open_spiel": importlib.metadata.version("open_spiel"), **deals}

    @functools.cached_property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, self.view.shape, np.float32)

    @functools.cached_property
    def action_space(self) -> spaces.Space[Any]:
        return spaces.Discrete(self.view.num_actions)

    @functools.cached_property
    def _unfolded(self) -> Tree | None:
        return self.in_deals(1)._unfolded if self.options.deals else unfold(self.rules, self.view)

    @functools.cached_property
    def tree(self) -> Tree | None:
        """None where exact exploitability is out of reach, or would be wrong."""
        if hides_information(self.rules) and not self.rules.type.provides_information_state_string:
            return None
        return self._unfolded if self._unfolded and self._unfolded.has_perfect_recall else None

    def prepare(self, video: bool = False) -> None:
        if self.is_cooperative:
            warn(f"{self.name} {NO_OPPONENT} As a result, every game is a draw.")

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        if watched or not (tree := self._unfolded):
            batch: GameBatch = PositionBatch(self, watched)
        else:
            position_at = functools.partial(state_at, self.rules, tree)
            batch = TreeBatch(tree, num_games, position_at, self.options.deals or 1, self.seating)
        return batch if self.why_no_search else PositionBots(batch, self)

    def new_position(self, seed: int) -> Position:
        return self.rules.new_state(seed)

    def payoffs(self, position: Position) -> Sequence[float]:
        return self.rules.returns(position)

    def rows_of(self, turns: Sequence[Turn]) -> tuple[np.ndarray, np.ndarray]:
        tensors = np.array([self.view.tensor(state, seat) for state, seat, _ in turns], np.float32)
        obs = self.view.arrange(tensors.reshape(-1, self.view.size), [seat for _, seat, _ in turns])
        return obs, legal_masks(turns, self.view.num_actions)

    def position_of(self, obs: Any) -> Position:
        require(isinstance(obs, pyspiel.State), "A search needs the pyspiel.State, and not its tensor.")
        self.view.mover(obs, None)
        return obs

    def seat_view(self, position: Position, seat: int, names: dict[int, str]) -> SeatView:
        kind = self.rules.type
        if kind.short_name in POKER and not self.rules.parameters.get("action_mapping"):
            return poker_view(position, seat, names)
        if self.shows_everything:
            text = getattr(position, "debug_string", position.__str__)()  # Chess prints itself as one line.
        elif kind.provides_information_state_string:  # It holds all that the seat has seen, and not only the present.
            text = position.information_state_string(seat)
        else:
            text = position.observation_string(seat) if kind.provides_observation_string else ""
        return SeatView(plain_text(text), names, self.rows_of([(position, seat, [])])[0][0])

    @property
    def coding(self) -> dict[str, Any]:
        planes = ", with its planes last" * self.view.is_board
        flags = ", and then the seat's flags on the last axis" * self.view.adds_seat
        by_seat = {"seat_flags": seat_flags(self.seating.count).tolist()} if self.view.adds_seat else {}
        return {"observation": f"state.{self.view.kind}(seat){planes}{flags}", **by_seat}

    def read_original(self, obs: Any, mask: Any, seat: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self.read_view(obs, mask, seat, needs_mask=True)

    def read_view(self, obs: Any, mask: Any, seat: Any, needs_mask: bool) -> tuple[np.ndarray, np.ndarray]:
        return super().read_original(*self.view.read(obs, mask, seat, needs_mask))


def _check_playable(name: str, game: Any) -> None:
    kind, count = game.get_type(), game.num_players()
    require(
        kind.dynamics != pyspiel.GameType.Dynamics.MEAN_FIELD,
        f"{name} is a mean-field game, with a crowd in place of an opponent. Choose another game.",
    )
    settable = "players" in kind.parameter_specification and kind.max_num_players >= 2
    least = max(2, kind.min_num_players)
    fix = f"Set players={least}, as in '{PREFIX}{kind.short_name}(players={least})'."
    require(
        2 <= count <= MAX_PLAYERS,
        f"{name} has {count} player{'s' * (count != 1)}, and only games for 2 to {MAX_PLAYERS} can be played. "
        f"{fix if settable else 'Choose another game.'}",
    )
    require(
        kind.provides_information_state_tensor or kind.provides_observation_tensor,
        f"{name} has no information-state tensor or observation tensor for a network to read. Choose another game.",
    )


@functools.cache
def _trusted(text: str, deals: int) -> SpielGame:
    """One object for each game, so that a process builds its tree once."""
    return SpielGame(parse(text), deals)


@functools.cache
def game_named(text: str) -> SpielGame:
    parameters = parse(text)
    needs_more = {each.short_name for each in pyspiel.registered_games() if not each.default_loadable}
    if len(parameters) > 1 or parameters["name"] in needs_more:
        try:
            parameters = try_out(parameters)
        except ValueError as error:
            raise UserError(printable(f"{PREFIX}{text} cannot be played: {error}. Change its parameters.")) from None
    return _trusted(spell(parameters), 1)
