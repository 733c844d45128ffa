"""A flag takes the value that is given, else a default that the user edited, else the game's, else the script's."""

import dataclasses
import inspect
import itertools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from cleanleague.games import load_game
from cleanleague.games.names import full_name
from cleanleague.storage.own_runs import play_kept_jars, saved_flags
from cleanleague.util.errors import UserError, did_you_mean, require
from cleanleague.util.user_code import is_user_code

# The scripts show SlimeVolley's values for these. Other games get the ones here, unless they list their own.
UNTUNED: dict[str, Any] = {"optimizer": "adam", "reward_scale": 1.0, "anneal_entropy": False}
# Where the first release's scripts had other defaults than today's.
FIRST_RELEASE = UNTUNED | {"phase_steps": 2_000_000, "restart_from": "start"}
# For a run that is older than one of these flags, the value that keeps it training as it did.
BEFORE_THE_FLAG: dict[str, Any] = (
    UNTUNED
    | {"prior_games": 0.0, "average_coef": 0.0, "play_average": False, "opening_moves": 0, "exploiter_start": 0.0}
    | {"idle_effort": 1.0, "exploiter_schedules": False, "learn_from_exploiters": False}
    | {"barrier_coef": 0.0, "shaping_floor": 0.0, "hard_fraction": 0.0}
)

# The defaults that the scripts ship with, by which an edit is recognised. A test holds them equal to the scripts'.
SHIPPED_PPO: dict[str, Any] = (
    {"num_steps": 128, "num_minibatches": 8, "update_epochs": 1, "optimizer": "soap", "learning_rate": 4e-3}
    | {"anneal_lr": True, "gamma": 0.99, "gae_lambda": 0.9, "clip_coef": 0.2, "ent_coef": 0.003}
    | {"anneal_entropy": True, "reward_scale": 20.0, "penalty_weight": 1.0, "shaping": 1.0, "shaping_ends": None}
    | {"vf_coef": 0.5, "max_grad_norm": 0.5, "target_kl": None, "retest_fraction": 0.05}
    | {"average_coef": 0.0, "average_window": 0.02, "play_average": False, "opening_moves": 0}
    | {"barrier_coef": 0.0, "shaping_floor": 0.0, "hard_fraction": 0.0}
    | {"latest_fraction": 0.5, "pool_sampling": "pfsp", "snapshot_rule": "schedule", "snapshot_steps": 2_000_000}
    | {"gate_win_rate": 0.55, "gate_min_games": 20}
    | {"upgo_coef": 0.0, "teacher": None, "teacher_coef": 0.02, "anneal_teacher": True}
    | {"num_main_agents": 1, "num_main_exploiters": 1, "num_league_exploiters": 1, "main_share": (1.0,)}
    | {"main_exploiter_share": (0.25,), "league_exploiter_share": (0.25,), "pfsp_fraction": 0.5}
    | {"verification_fraction": 0.15, "phase_steps": None, "snapshot_score": 0.7}
    | {"league_reset_probability": 0.25, "restart_from": "main", "exploiter_start": 0.2, "idle_effort": 0.1}
    | {"exploiter_schedules": True, "learn_from_exploiters": True}
)
SHIPPED_CLONING: dict[str, Any] = (
    {"total_timesteps": None, "max_minutes": 3.0, "num_workers": 0, "action_repeat": 1, "num_models": 5}
    | {"clone": None, "output": None, "takeover": 0.5, "num_steps": 128, "num_minibatches": 8, "update_epochs": 1}
    | {"learning_rate": 4e-3, "gamma": 0.99, "reward_scale": 20.0, "ent_coef": 0.003, "vf_coef": 0.5}
    | {"max_grad_norm": 0.5, "variety": 0.6}
)

_LIMITS = {"total_timesteps", "max_minutes"}


def script_defaults(args_class: Any) -> dict[str, Any]:
    return {
        each.name: each.default_factory() if callable(each.default_factory) else each.default
        for each in dataclasses.fields(args_class)
        if each.init
    }


def _is_packages(kind: type) -> bool:
    return kind.__module__.startswith("cleanleague.")


class GameDefaults:
    """Makes `Args(env_id="tictactoe")` the same as `--env-id tictactoe`."""

    __slots__ = ("_applied", "_given", "_tuned_for", "is_parsed")  # `vars(args)` holds the flags and nothing else.
    shipped: ClassVar[Mapping[str, Any]]
    env_id: str
    env_kwargs: tuple[str, ...]
    _given: Collection[str]
    _applied: dict[str, Any]
    _tuned_for: tuple[str, bool, str] | None
    is_parsed: bool

    def __new__(cls, *values: Any, **named: Any) -> Self:
        args = super().__new__(cls)
        args._given = frozenset([*named, *(list(script_defaults(cls))[: len(values)] if values else ())])
        args._applied, args._tuned_for, args.is_parsed = {}, None, False
        return args

    def __post_init__(self) -> None:
        self.take_game_defaults()

    @property
    def game_name(self) -> str:
        """With its arguments."""
        return full_name(self.env_id, self.env_kwargs) if self.env_kwargs else self.env_id

    @property
    def _is_fine_tuning(self) -> bool:
        """Whether a new run starts from a checkpoint, and meets nothing but its own kind."""
        flags = vars(self)
        return bool(flags.get("pretrain")) and not (flags.get("resume") or flags.get("num_bot_envs"))

    @property
    def _new_agent(self) -> str:
        """The network whose defaults apply. A resumed run has its saved values."""
        return str(script_defaults(type(self))["agent"] if vars(self).get("resume") else vars(self).get("agent"))

    def take_game_defaults(self) -> None:
        """A flag that has been given, or has been assigned to since, keeps its value."""
        run = (self.game_name, self._is_fine_tuning, self._new_agent)
        if vars(self).keys() <= set(self._given) or self._tuned_for == run:
            return
        usual, tuned = script_defaults(type(self)), self._game_values(*run[1:])
        for name in (self._applied.keys() | tuned.keys()) - set(self._given):
            if getattr(self, name) == self._applied.get(name, usual[name]):
                setattr(self, name, tuned.get(name, usual[name]))
        self._applied, self._tuned_for = tuned, run

    def take_saved_values(self, folder: Path) -> None:
        """For a program that resumes a run. A flag that it has given or assigned to keeps its value."""
        usual = script_defaults(type(self)) | self._applied
        own = {*self._given, *(name for name in usual if getattr(self, name) != usual[name])}
        own |= _LIMITS if own & _LIMITS else set()
        own |= {"resume", "run_dir", "num_ranks", "env_id", "env_kwargs"}
        saved = saved_flags(folder, own, usual)
        play_kept_jars(self, own)
        own |= {"agent"} if is_user_code(str(saved.get("agent"))) else set()  # No code is imported on a file's word.
        for name, value in {**BEFORE_THE_FLAG, **saved}.items():
            if name in usual.keys() - own:
                setattr(self, name, tuple(value) if isinstance(value, list) else value)

    def note_typed(self, names: Collection[str]) -> None:
        """For the parser, which has applied the game's defaults already, and passes every flag to the constructor."""
        self.is_parsed, self._given, agent = True, frozenset(names), script_defaults(type(self))["agent"]
        self._applied, self._tuned_for = self._game_values(False, agent), (self.game_name, False, agent)

    def was_given(self, name: str) -> bool:
        return name in self._given

    def changed_by_game(self) -> list[str]:
        """The flags whose values are the game's and not the script's. The game's own flags are left out."""
        usual, tuned = script_defaults(type(self)), self._game_values(self._is_fine_tuning, self._new_agent)
        own = {each.name for each in dataclasses.fields(self) if each.metadata.get("game")}  # type: ignore[arg-type]
        held = [name for name in usual if name in tuned and usual[name] != tuned[name] == getattr(self, name)]
        return [name for name in held if name not in own and name not in self._given]

    def _game_values(self, fine_tuning: bool, agent: str) -> dict[str, Any]:
        game, usual = load_game(self.game_name), script_defaults(type(self))
        for kind in itertools.filterfalse(_is_packages, type(self).__mro__):
            for name in sorted(usual.keys() & vars(kind).keys() - inspect.get_annotations(kind).keys()):
                raise UserError(f"{kind.__name__}.{name} has no type annotation, so it is not a default. Add one.")
        known = {*usual, "rank_by", "prior_games", *SHIPPED_PPO, *SHIPPED_CLONING}
        for name in game.defaults:
            hint = did_you_mean(name, known) or " Remove it."
            require(name in known, f"The `defaults` of {game.name} list {name!r}, and no trainer has that flag.{hint}")
        tuned = game.defaults if "average_coef" in usual else game.plain_defaults or game.defaults
        values = UNTUNED | {"rank_by": game.rank_by} | dict(tuned) | dict(game.defaults_for(agent))
        values |= game.fine_tuning if fine_tuning else {}
        if self.shipped.get("phase_steps") and game.fixed_phase_steps:
            values.setdefault("phase_steps", game.fixed_phase_steps)
        return {name: value for name, value in values.items() if self._is_unedited(name, usual)}

    def _is_unedited(self, name: str, usual: Mapping[str, Any]) -> bool:
        declared_by = {_is_packages(kind) for kind in type(self).__mro__ if name in inspect.get_annotations(kind)}
        if False not in declared_by:
            return name in usual
        if name in self.shipped:
            return bool(usual[name] == self.shipped[name])
        return True not in declared_by  # A flag of the user's own, and not a package's flag declared again.
