"""The flags that microRTS adds to the scripts."""

from dataclasses import dataclass

from cleanleague.games.flag_fields import game_flag


@dataclass
class MicroRTSTrainerFlags:
    train_maps: tuple[str, ...] = game_flag((), "maps", "training", files=True)
    """microRTS: map files, built-in maps, or the set `competition`; each game draws one"""
    eval_maps: tuple[str, ...] = game_flag((), "maps", "rating", fixed=True, files=True)
    """microRTS: the maps for ratings and videos during training (empty: --train-maps)"""
    partial_obs: bool = game_flag(False, "partial_obs", fixed=True)
    """microRTS: each side sees only what is near its own units"""
    reward_weight: tuple[float, ...] = game_flag((), "reward_weight", "training")
    """rewards in microRTS: win, resource, worker, building, attack, fighter, material; SlimeVolley: point, fence"""
    max_ticks: int | None = game_flag(None, "max_ticks", "training")
    """microRTS: truncate training games at this tick (None: each map's own cap)"""
    classic: bool = game_flag(False, None, fixed=True)
    """microRTS: MicroRTS-Py's masks and one-tick waits, for an agent that must play in its environment"""


@dataclass(kw_only=True)
class MicroRTSEvaluatorFlags:
    eval_maps: tuple[str, ...] = game_flag((), "maps", "rating", files=True)
    """microRTS: map files, built-in maps or `competition`, which take turns (empty: as in the checkpoints' training)"""
    partial_obs: bool | None = game_flag(None, "partial_obs")
    """microRTS: each side sees only what is near its own units (None: as in the checkpoints' training)"""
    max_ticks: int | None = game_flag(None, "max_ticks")
    """microRTS: a game is a draw at this tick (None: each map's own cap)"""
