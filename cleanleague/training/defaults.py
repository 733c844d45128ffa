"""A flag takes the value that is given, else a resumed run's, else a preset's, else the script's default."""

import dataclasses
import inspect
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from cleanleague.games import load_game
from cleanleague.games.names import full_name
from cleanleague.games.traits import FAMILIES
from cleanleague.networks.custom import takes
from cleanleague.storage.own_runs import play_kept_jars, saved_flags
from cleanleague.util.command_line import flag_words
from cleanleague.util.errors import UserError, did_you_mean, require, unknown_name, warn
from cleanleague.util.user_code import import_named, is_user_code

# For a run that is older than one of these flags, the value that keeps it training as it did.
BEFORE_THE_FLAG: dict[str, Any] = (
    {"optimizer": "adam", "reward_scale": 1.0, "anneal_entropy": False}
    | {"prior_games": 0.0, "average_coef": 0.0, "play_average": False, "opening_moves": 0, "exploiter_start": 0.0}
    | {"idle_effort": 1.0}
    | {"barrier_coef": 0.0, "shaping_floor": 0.0, "hard_fraction": 0.0, "weight_decay": 0.0}
)
# Flags that a stored run may have and the scripts no longer do, each with the value that had no effect.
REMOVED_FLAGS: dict[str, Any] = (
    {"compile": False, "mixed_precision": False, "target_kl": None, "upgo_coef": 0.0}
    | {"teacher": None, "teacher_coef": 0.02, "anneal_teacher": True}
    | {"pool_sampling": "pfsp", "snapshot_rule": "schedule", "gate_win_rate": 0.55, "gate_min_games": 20}
    | {"restart_from": "main", "exploiter_schedules": False, "learn_from_exploiters": False}
)
# A game's own `defaults` serve all three trainers, so they may list these flags, which not every trainer has.
_FLAGS_OF_SOME = """
    optimizer anneal_lr gae_lambda clip_coef anneal_entropy penalty_weight shaping shaping_ends shaping_floor rank_by
    average_coef average_window play_average barrier_coef opening_moves hard_fraction retest_fraction prior_games
    latest_fraction snapshot_steps num_main_agents num_main_exploiters num_league_exploiters main_share phase_steps
    main_exploiter_share league_exploiter_share pfsp_fraction verification_fraction snapshot_score
    league_reset_probability exploiter_start idle_effort weight_decay clone output takeover variety
""".split()  # noqa: SIM905
_COUNTED_BY_SEAT, _MOST_SEATS_SCALED = ("num_steps", "total_timesteps", "snapshot_steps"), 16
_LIMITS = {"total_timesteps", "max_minutes"}


def script_defaults(args_class: Any) -> dict[str, Any]:
    return {
        each.name: each.default_factory() if callable(each.default_factory) else each.default
        for each in dataclasses.fields(args_class)
        if each.init
    }


def without_removed_flags(saved: Mapping[str, Any], usual: Collection[str]) -> dict[str, Any]:
    """A stored run's flags. `usual` are the script's, since a user's copy may still have one that was removed."""
    gone = [name for name in saved if name in REMOVED_FLAGS and name not in usual]
    if words := [word for name in gone if saved[name] != REMOVED_FLAGS[name] for word in flag_words(name, saved[name])]:
        warn(f"This script no longer has {' '.join(words)}, so the run goes on without that. See CHANGELOG.md.")
    return {name: value for name, value in saved.items() if name not in gone}


class Presets:
    """Makes `Args(env_id="tictactoe")` the same as `--env-id tictactoe`."""

    __slots__ = ("_applied", "_applied_for", "_given", "is_parsed")  # `vars(args)` holds the flags and nothing else.

    presets: ClassVar[Mapping[str, Mapping[str, Any]]]  # The script's table, by family of game.
    env_id: str
    env_kwargs: tuple[str, ...]
    _given: Collection[str]
    _applied: dict[str, Any]
    _applied_for: tuple[str, bool, bool] | None
    is_parsed: bool

    def __new__(cls, **named: Any) -> Self:
        args = super().__new__(cls)
        args._given, args._applied, args._applied_for, args.is_parsed = frozenset(named), {}, None, False
        return args

    def __post_init__(self) -> None:
        self.take_presets()

    @property
    def game_name(self) -> str:
        """With its arguments."""
        return full_name(self.env_id, self.env_kwargs) if self.env_kwargs else self.env_id

    def _situation(self) -> tuple[str, bool, bool]:
        """The game, whether a checkpoint meets only its own kind, and whether the network is not the usual one."""
        flags, is_new = vars(self), not vars(self)["resume"]  # A resumed run has its saved values.
        is_fine_tuning = is_new and bool(flags["pretrain"]) and not flags["num_bot_envs"]
        is_usual = flags["agent"] in ("gridnet-general", "resnet") or (
            flags["agent"] == "mlp" and not self.was_given("agent")
        )
        return self.game_name, is_fine_tuning, is_new and not is_usual

    def take_presets(self) -> None:
        """A flag that has been given, or has been assigned to since, keeps its value."""
        if vars(self).keys() <= set(self._given) or self._applied_for == (situation := self._situation()):
            return
        usual, preset = script_defaults(type(self)), self.preset_values(*situation[1:])
        for name in (self._applied.keys() | preset.keys()) - set(self._given):
            if getattr(self, name) == self._applied.get(name, usual[name]):
                setattr(self, name, preset.get(name, usual[name]))
        self._applied, self._applied_for = preset, situation

    def take_saved_values(self, folder: Path) -> None:
        """For a program that resumes a run. A flag that it has given or assigned to keeps its value."""
        usual = script_defaults(type(self)) | self._applied
        own = {*self._given, *(name for name in usual if getattr(self, name) != usual[name])}
        own |= _LIMITS if own & _LIMITS else set()
        own |= {"resume", "run_dir", "num_ranks", "env_id", "env_kwargs"}
        saved = without_removed_flags(saved_flags(folder, own, usual), usual)
        play_kept_jars(self, own)
        own |= {"agent"} if is_user_code(str(saved.get("agent"))) else set()  # No code is imported on a file's word.
        for name, value in {**BEFORE_THE_FLAG, **saved}.items():
            if name in usual.keys() - own:
                setattr(self, name, tuple(value) if isinstance(value, list) else value)

    def note_typed(self, names: Collection[str]) -> None:
        """For the parser, which has applied the presets already, and passes every flag to the constructor."""
        self.is_parsed, self._given = True, frozenset(names)
        self._applied, self._applied_for = self.preset_values(), (self.game_name, False, False)

    def inherit(self, **values: Any) -> None:
        """These beat the presets, but not a flag that has been given or assigned to."""
        usual = script_defaults(type(self)) | self._applied
        taken = {name for name in values.keys() & usual.keys() - set(self._given) if getattr(self, name) == usual[name]}
        vars(self).update({name: values[name] for name in taken})
        self._given = {*self._given, *taken}

    def was_given(self, name: str) -> bool:
        return name in self._given

    def changed_flags(self, names: Collection[str]) -> list[str]:
        """The words for those of these flags whose values are not the script's or a preset's."""
        usual = script_defaults(type(self)) | self.preset_values(*self._situation()[1:])
        return [word for name in names if (own := vars(self)[name]) != usual[name] for word in flag_words(name, own)]

    def changed_by_game(self) -> list[str]:
        """The flags whose values are a preset's and not the script's defaults. The game's own flags are left out."""
        usual, preset = script_defaults(type(self)), self.preset_values(*self._situation()[1:])
        own = {each.name for each in dataclasses.fields(self) if each.metadata.get("game")}  # type: ignore[arg-type]
        held = [name for name in usual if name in preset and usual[name] != preset[name] == getattr(self, name)]
        return [name for name in held if name not in own and name not in self._given]

    def preset_values(self, fine_tuning: bool = False, other_network: bool = False) -> dict[str, Any]:
        game, usual = load_game(self.game_name), script_defaults(type(self))
        self._check_tables(usual, game.defaults)
        families = {*game.families, *["fine-tuning"] * (fine_tuning and "slimevolley" in game.families)}
        families |= {"microrts by cells"} if other_network and "microrts" in game.families else set()
        if other_network and "board" in families:  # That row is for resnet, which an edited Agent may still be.
            agent = vars(self)["agent"]
            families -= set() if is_user_code(agent) and takes(import_named(agent), "trunk") else {"board"}
        values: dict[str, Any] = {"rank_by": game.rank_by}
        for family, preset in self.presets.items():
            values |= preset if family in families else {}
        for name in values.keys() & _COUNTED_BY_SEAT if "own game" in families else ():
            values[name] = values[name] * min(game.seating.count, _MOST_SEATS_SCALED) // 2
        return {name: value for name, value in (values | dict(game.defaults)).items() if name in usual}

    def _check_tables(self, usual: Collection[str], of_game: Collection[str]) -> None:
        """A misspelt name would otherwise be passed over."""
        require(
            hasattr(self, "presets"), "This script's Args has no presets. Copy PRESETS from the trainer it came from."
        )
        for kind in (kind for kind in type(self).__mro__ if not kind.__module__.startswith("cleanleague.")):
            for name in sorted({*usual} & vars(kind).keys() - inspect.get_annotations(kind).keys()):
                raise UserError(f"{kind.__name__}.{name} has no type annotation, so it is not a default. Add one.")
        for family in self.presets.keys() - FAMILIES:
            raise unknown_name("family of games", family, FAMILIES)
        tables = [(f"PRESETS[{family!r}] lists", preset, usual) for family, preset in self.presets.items()]
        tables.append((f"The `defaults` of {self.game_name} list", of_game, {*usual, *_FLAGS_OF_SOME}))  # type: ignore[arg-type]
        for table, names, known in tables:
            for name in (name for name in names if name not in known):
                raise UserError(f"{table} {name!r}, which is no flag.{did_you_mean(name, known) or ' Remove it.'}")
