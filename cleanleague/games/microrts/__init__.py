"""microRTS on its own Java engine. Nothing is fetched or started until a map or a game is needed."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.microrts import layout, planes
from cleanleague.games.microrts.bots import (
    BOTS,
    CLONING_BOTS,
    FOG_BOTS,
    FOG_CLONING_BOTS,
    FOG_MIX,
    PUBLISHED_ANCHORS,
    TRAINING_MIX,
)
from cleanleague.games.microrts.engine import engine_folder
from cleanleague.games.microrts.maps import USUAL_TICKS, Map, load_map, short_name, without_sets
from cleanleague.games.microrts.own_bots import OwnBot, read_own_bot
from cleanleague.games.microrts.picture import OWNER_COLOURS
from cleanleague.games.traits import NO_OPTIONS, Bot, GameOptions
from cleanleague.util.command_line import check_range
from cleanleague.util.errors import require, warn

USUAL_MAP = "maps/16x16/basesWorkers16x16A.xml"
REWARD_WEIGHT = (10.0, 1.0, 1.0, 0.2, 1.0, 4.0)
RATED_TICKS = USUAL_TICKS


class MicroRTS(Game):
    name = "microrts"
    seat_colours, controls = OWNER_COLOURS[1:], None
    agents = ("gridnet-compact", "gridnet-general", "gridnet", "gridnet-large")
    plain_agents = ("gridnet-general",)
    bots: Mapping[str, Bot] = BOTS
    training_bots: tuple[str, ...] = ("coacAI", "workerRushAI", "lightRushAI", "mayari", "POHeavyRush", "PORangedRush")
    unrecorded_training_bots = TRAINING_MIX
    published_anchors = PUBLISHED_ANCHORS
    training_anchors: str | None = "microrts-py-2021"
    random = False
    slow, games_a_job, games_at_once = True, 32, 32
    has_options, has_action_repeat, has_classic_mode = True, False, True
    has_own_bots = has_padded_rows = True
    frames_per_second, ticks_per_frame = 30, 3
    exploit_steps = 5_000_000
    families = ("all but slimevolley", "microrts")
    defaults = MappingProxyType({"train_maps": (USUAL_MAP,)})

    def __init__(self, options: GameOptions = NO_OPTIONS) -> None:
        super().__init__(options)
        if options.partial_obs:  # The published ratings were earned in full view.
            self.training_bots, self.unrecorded_training_bots, self.training_anchors = FOG_MIX, (), None
        self.map_words = without_sets(options.maps) or (USUAL_MAP,)
        self.num_starts = len(self.map_words)
        check_range(options, "max_ticks", 1, 2**31 - 1)
        self.reward_weight = options.reward_weight or REWARD_WEIGHT
        require(
            len(self.reward_weight) in (len(REWARD_WEIGHT), len(REWARD_WEIGHT) + 1),
            "--reward-weight takes six numbers: for a win, a resource, a worker, a building, an attack, a combat unit. "
            "A seventh is for a gain in material.",
        )
        self.win_reward = self.reward_weight[0]
        self._own_keys: dict[str, str] = {}  # By the words that named them.
        self.own_bots: dict[str, OwnBot] = {}
        for word in options.own_bots:
            self._add_own_bot(word)

    def _add_own_bot(self, word: str) -> None:
        from cleanleague.games.microrts.trial import try_out

        bot = read_own_bot(word)
        self._own_keys[word], self.own_bots[bot.key] = bot.key, bot
        self.bots = {**self.bots, bot.key: try_out(bot, tuple(self.maps), self.options.partial_obs)}

    def bot_key(self, word: str) -> str:
        return self._own_keys.get(word, word)

    @property
    def bot_words(self) -> list[str]:
        return [*(key for key in self.bots if key not in self.own_bots), *self._own_keys]

    def bot_name(self, key: str) -> str:
        if not (bot := self.own_bots.get(key)):
            return key
        namesakes = Counter([*BOTS, *(each.name for each in self.own_bots.values())])[bot.name]
        in_same_jar = sum((each.name, each.digest) == (bot.name, bot.digest) for each in self.own_bots.values())
        return bot.name if namesakes == 1 else f"{bot.name if in_same_jar == 1 else bot.class_name}@{bot.digest[:6]}"

    @functools.cached_property
    def maps(self) -> list[Map]:
        return [load_map(word) for word in self.map_words]

    @property
    def map_names(self) -> list[str]:
        names = [short_name(word) for word in self.map_words]
        holders = Counter(name for name, _ in set(zip(names, self._map_keys, strict=True)))
        return [f"{n}@{key[:6]}" if holders[n] > 1 else n for n, key in zip(names, self._map_keys, strict=True)]

    @functools.cached_property
    def _map_keys(self) -> list[str]:
        return [each.key for each in self.maps]

    @functools.cached_property
    def tick_caps(self) -> list[int]:
        """By map. Alone, the usual map has the cap under which MicroRTS-Py rated its bots."""
        is_usual = set(self._map_keys) == {load_map(USUAL_MAP).key}
        return [self.options.max_ticks or (RATED_TICKS if is_usual else each.max_ticks) for each in self.maps]

    @property
    def max_ticks(self) -> int:
        return max(self.tick_caps)

    @property
    def as_released(self) -> Game | None:
        is_same = self.options.max_ticks or set(self.tick_caps) == {RATED_TICKS}
        return None if is_same else MicroRTS(dataclasses.replace(self.options, max_ticks=RATED_TICKS))

    @property
    def settings(self) -> dict[str, Any]:
        # Raise `rules` when the driver or a bot's play changes.
        caps = self.tick_caps if len(set(self.tick_caps)) > 1 else self.max_ticks
        return {"rules": 1, "maps": self._map_keys, "partial_obs": self.options.partial_obs, "max_ticks": caps}

    @property
    def conditions(self) -> dict[str, Any]:
        names, keys = [short_name(word) for word in self.map_words], sorted({each.key for each in self.maps})
        return {"maps": names, "map_keys": keys, "partial_obs": self.options.partial_obs}

    def differences(self, conditions: Mapping[str, Any]) -> list[str]:
        here, found = self.conditions, []
        if not set(here["map_keys"]) <= set(conditions.get("map_keys", here["map_keys"])):
            found.append(f"on other maps or another version of them ({conditions.get('maps')})")
        if conditions.get("partial_obs", here["partial_obs"]) != here["partial_obs"]:
            found.append(f"{'without' if here['partial_obs'] else 'with'} --partial-obs")
        return found

    @property
    def barred_bots(self) -> dict[str, str]:
        return {"mayari": "can loop for ever under --partial-obs"} if self.options.partial_obs else {}

    def check_bots(self, names: Sequence[str]) -> None:
        super().check_bots(names)
        if self.options.partial_obs and (blind := sorted(set(names) & BOTS.keys() - set(FOG_BOTS))):
            warn(f"Not written for --partial-obs, and may stand still until they see an enemy: {', '.join(blind)}.")

    @property
    def own_files(self) -> dict[str, bytes]:
        return {word: each.source for word, each in zip(self.map_words, self.maps, strict=True) if each.source}

    @property
    def tournament_bots(self) -> list[str]:
        if self.options.partial_obs:
            return list(FOG_BOTS)
        copies = ("POWorkerRush", "POLightRush")  # In full view they equal the plain rushes.
        return [name for name, bot in BOTS.items() if not bot.timed and name not in copies]

    @property
    def cloning_bots(self) -> list[str]:
        return list(FOG_CLONING_BOTS if self.options.partial_obs else CLONING_BOTS)

    @functools.cached_property
    def observation_space(self) -> spaces.Box:
        size = max(layout.observation_size(len(each.walls), each.max_units) for each in self.maps)
        return spaces.Box(0, 255, (size,), np.uint8)

    @functools.cached_property
    def mask_space(self) -> spaces.Box:
        return spaces.Box(0, 255, (max(each.max_units for each in self.maps), layout.MASK_BYTES), np.uint8)

    @functools.cached_property
    def action_space(self) -> spaces.Space[Any]:
        return spaces.MultiDiscrete(np.tile(layout.PART_SIZES, (self.mask_space.shape[0], 1)), "uint8")

    def training_workers(self, cores: int) -> int:
        """The network is most of the cost, and each worker holds a Java machine."""
        return min(cores // 2, 8) if cores >= 4 else 0

    def prepare(self, video: bool = False) -> None:
        _ = self.maps  # Reading them checks them.
        engine_folder()

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        from cleanleague.games.microrts.batch import MicroRTSBatch

        return MicroRTSBatch(self, num_games, watched)

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        obs, mask = np.asarray(obs), np.asarray(() if mask is None else mask)
        if obs.ndim != 1:
            return planes.from_planes(obs, mask, self.options.partial_obs)
        require(
            layout.is_row(obs, mask),
            "predict takes MicroRTS-Py's planes and mask, or the obs and mask of one row of our own batch.",
        )
        return obs, mask

    def original_action(self, action: np.ndarray, obs: Any = None) -> np.ndarray:
        if np.ndim(obs) == 1:
            return action
        by_cell = np.zeros((*np.shape(obs)[:2], len(layout.PART_SIZES)), np.int64)
        by_cell[planes.occupied(np.asarray(obs))] = action
        return by_cell.ravel()
