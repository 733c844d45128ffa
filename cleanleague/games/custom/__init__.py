"""The user's own batched `Game`, named as `module:Class`, and what a checkpoint knows of it."""

import functools
import inspect
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.actions import Bounds, describe_box
from cleanleague.games.custom.batch import RANDOM_BOT, CheckedBatch
from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.names import base_name, kwargs_of
from cleanleague.games.sample import Sample
from cleanleague.games.seating import TWO_SEATS, Seating
from cleanleague.games.traits import Bot, GameOptions, own_game_families
from cleanleague.games.views import has_planes_first
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import check_call, import_named, keeping_tracebacks, source_digest


@functools.cache
def _completed(kind: Any, env_id: str) -> type[Game]:
    """The user's class with what every game must have added, so that their own needs only the rules."""
    source = source_digest(kind.__module__, env_id)

    @functools.cache
    def trial(options: GameOptions) -> tuple[Sample, bool]:
        """Some random games, and whether they named their winners. They wait until a script needs to know."""
        batch = CustomGame(options).make_batch(1)
        return batch.play_sample(), batch.has_result

    class CustomGame(kind):
        def __init__(self, options: GameOptions) -> None:
            self.name = env_id
            super().__init__(*[options] * _takes_options(kind, env_id), **kwargs_of(env_id))
            self.name = env_id  # Checkpoints must lead back to this class, whatever it calls itself.
            self.check_options(options)
            _check(self)
            own = {name for base in type(self).__mro__[1 : type(self).__mro__.index(Game)] for name in vars(base)}
            own |= vars(self).keys()
            self.plays_random_bot = RANDOM_BOT not in self.bots
            self.training_bots: tuple[str, ...] = tuple(self.training_bots or self.bots) or (RANDOM_BOT,)
            self.bots: Mapping[str, Bot] = {RANDOM_BOT: Bot(random=True), **self.bots}
            self.families = own_game_families(self.seating, not self.action_layout.num_continuous)
            self.num_starts: int = math.lcm(self.num_starts, len(self.seating.splits))
            shape = self.observation_space.shape
            # It is the batch that would have to hold an action.
            usual = {"may_be_lopsided": True, "has_action_repeat": False, "normalised": True}
            usual |= {"planes_first": has_planes_first(shape)}
            for name in usual.keys() - own:
                setattr(self, name, usual[name])
            if "agents" not in own and len(shape) == 3:
                self.agents = ("mlp", "cnn", "resnet")
            self.knows_win_reward, self.guesses_planes, self._own = "win_reward" in own, "planes_first" not in own, own
            self.own_rank_by = self.rank_by if "rank_by" in own else None

        @functools.cached_property
        def hides_seat(self) -> bool:
            if "hides_seat" in self._own:
                return bool(super().hides_seat)
            return bool(self.has_unlike_seats or trial(self.options)[0].hides_seat())

        @functools.cached_property
        def has_guessed_score(self) -> bool:
            return not ("rank_by" in self._own or trial(self.options)[1]) and trial(self.options)[0].pays_in_sizes()

        @functools.cached_property
        def rank_by(self) -> str:
            return "score" if self.has_guessed_score else str(super().rank_by)

        @functools.cached_property
        def blind_seats(self) -> list[str]:
            return trial(self.options)[0].blind_seats()

        def prepare(self, video: bool = False) -> None:
            super().prepare(video)
            if self.seating.may_hide_teams and (partners := trial(self.options)[0].partners()):
                raise UserError(
                    f"{env_id} cannot be played: seats {' and '.join(partners)} won and lost together in its trial "
                    "games, yet it lists no TEAMS. Give them as in Seating(4, teams=[[0, 2], [1, 3]]). If all play for "
                    "themselves, give each a list of its own."
                )

        def __reduce__(self) -> tuple[Any, ...]:
            return load_custom_game, (env_id, self.options)

        @property
        def settings(self) -> dict[str, Any]:
            """An edit to the rules must not mix with the games played before it."""
            return {**super().settings, "source": source}

        @property
        def conditions(self) -> dict[str, Any]:
            return {**super().conditions, "arrays": describe_arrays(self), "seats": list(self.seating.names)}

        def make_batch(self, num_games: int, watched: bool = False) -> CheckedBatch:
            return CheckedBatch(self, super().make_batch(num_games, watched), num_games, self.plays_random_bot)

    return CustomGame


def _takes_options(kind: Any, env_id: str) -> bool:
    """A constructor may take `GameOptions` first, under any name. Then come the game's own arguments."""
    first = next(iter(inspect.signature(kind).parameters.values()), None)
    if not first or first.name in kwargs_of(env_id) or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    return first.name == "options" or first.default is first.empty or isinstance(first.default, GameOptions)


def _check(game: Game) -> None:
    require(isinstance(game.seating, Seating), f"The seating of {game.name} must be a Seating, such as Seating(4).")
    try:
        game.seating.check()
    except UserError as error:
        raise UserError(f"{game.name} cannot be played: {error}.") from None
    require(
        all(isinstance(bot, Bot) for bot in game.bots.values()),
        f"The bots of {game.name} must map names to Bot(random=...). Its batch plays them.",
    )
    actions = game.action_space
    require(isinstance(game.observation_space, spaces.Box), f"The observation_space of {game.name} must be a Box.")
    is_discrete = isinstance(actions, spaces.Discrete | spaces.MultiDiscrete) and not actions.start.any()
    is_continuous = isinstance(actions, spaces.Box) and actions.dtype in (np.float32, np.float64) and actions.shape
    require(
        (is_discrete or is_continuous) and len(actions.shape or ()) <= 1,
        f"The action_space of {game.name} must be Discrete or a flat MultiDiscrete and start at 0, or be a flat Box "
        "of floats.",
    )


def load_custom_game(env_id: str, options: GameOptions) -> Game:
    kind = import_named(base_name(env_id))
    require(
        not kind.__abstractmethods__,
        f"{env_id} lacks {', '.join(sorted(kind.__abstractmethods__))}. Add that to the class itself.",
    )
    require(
        kind.bots or not hasattr(sys.modules[kind.__module__], "BOTS"),
        f"BOTS is for PettingZoo games. List those of {env_id} in its `bots`, and play them in its batch.",
    )
    try:
        check_call(kind, kwargs_of(env_id), *[options] * _takes_options(kind, env_id))
    except UserError as error:
        raise UserError(f"{env_id} cannot be played: {error}.") from None
    with keeping_tracebacks():
        return _completed(kind, env_id)(options)


def describe_arrays(game: Game) -> dict[str, Any]:
    space, actions = game.observation_space, game.action_space
    if isinstance(actions, spaces.Box):
        return {"shape": list(space.shape), "actions": [], "bounds": describe_box(actions)}
    sizes = game.action_layout.sizes
    return {"shape": list(space.shape), "actions": sizes[0] if isinstance(actions, spaces.Discrete) else list(sizes)}


class BatchedOutline(Game):
    """Enough of the game to choose actions, with none of its code imported."""

    agents = ("mlp", "cnn", "resnet")

    def __init__(self, name: str, arrays: Mapping[str, Any], seating: Seating = TWO_SEATS) -> None:
        self.name, self._shape, self._sizes = name, tuple(map(int, arrays["shape"])), arrays["actions"]
        self.seating, self._bounds = seating, Bounds(arrays["bounds"]) if "bounds" in arrays else None
        self._described_bounds = arrays.get("bounds")
        super().__init__()
        assert 0 < np.prod(self._shape, dtype=float) + np.sum(self._sizes, dtype=float) < 1e8

    @property
    def observation_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, self._shape, np.float32)

    @property
    def action_space(self) -> spaces.Space[Any]:
        if self._bounds:
            return spaces.Box(0, 1, self._bounds.shape)
        return spaces.Discrete(self._sizes) if isinstance(self._sizes, int) else spaces.MultiDiscrete(self._sizes)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        raise UserError(f"Playing {self.name} needs its code. Name it with --env-id.")

    @property
    def coding(self) -> dict[str, Any]:
        return {"action": self._described_bounds} if self._bounds else {}

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        return self._bounds.from_units(action) if self._bounds else super().original_action(action, obs)
