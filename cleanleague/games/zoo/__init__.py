"""The user's own two-player PettingZoo game, named as `module:factory`."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pettingzoo

from cleanleague.errors import UserError, require
from cleanleague.games.interface import Bot, GameBatch, Seat
from cleanleague.games.zoo.batch import Sitting, ZooBatch
from cleanleague.games.zoo.codec import Codec, describe
from cleanleague.games.zoo.outline import ZooOutline
from cleanleague.games.zoo.table import Table
from cleanleague.user_code import import_named

PROBES, PROBE_TICKS = 4, 200
_LEARNER_NAMES = re.compile(r"all|(main|exploiter|league|fixed)\d*(_.*)?")
_DEFAULTS = {
    **{"action_repeat": 1, "greedy": False, "num_selfplay_envs": 64, "num_steps": 32, "num_minibatches": 4},
    **{"update_epochs": 3, "learning_rate": 2e-3, "gamma": 0.99, "gae_lambda": 0.95, "ent_coef": 0.02},
    **{"total_timesteps": 2_000_000, "snapshot_steps": 50_000, "phase_steps": 50_000},
}


class ZooGame(ZooOutline):
    """Beside the factory, the module may define `BOTS` and `winner`."""

    def __init__(self, name: str) -> None:
        for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Many games draw with pygame.
            os.environ.setdefault(variable, "dummy")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._factory = import_named(name)
        module = sys.modules[name.partition(":")[0]]
        self._source = Path(module.__file__).read_bytes() if module.__file__ else b""
        try:
            env = self.make_env(watched=False)
            super().__init__(name, _codec_for(env))
            self._winner, self._bots = getattr(module, "winner", None), _read_bots(module)
        except UserError as error:
            raise UserError(f"{name} cannot be played: {error}.") from None
        self.frames_per_second = int(getattr(env, "metadata", {}).get("render_fps") or 4)
        self.defaults = {**_DEFAULTS, "agent": self.agents[0]}
        self._probe(Table(env))
        env.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return load_zoo_game, (self.name,)

    @property
    def settings(self) -> dict[str, Any]:
        """An edit to the rules or a bot must not mix with the games played before it."""
        return {"source": hashlib.sha256(self._source).hexdigest()[:16], "pettingzoo": pettingzoo.__version__}

    def prepare(self, video: bool = False) -> None:
        if video:
            with contextlib.closing(self.make_batch(1, watched=True)) as batch:
                batch.start(0, (Seat(), Seat()), 0)
                batch.render(0)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return ZooBatch(self, num_games, watched)

    def make_env(self, watched: bool) -> Any:
        keywords = {"render_mode": "rgb_array"} if watched else {}
        try:
            inspect.signature(self._factory).bind(**keywords)
        except TypeError as error:
            require(
                not watched, 'A video needs a factory that takes render_mode="rgb_array". Add that, or film nothing.'
            )
            raise UserError(f"it must need no arguments ({error})") from None
        except ValueError:  # Some compiled classes have no signature to check.
            pass
        return self._factory(**keywords)

    def new_bot(self, name: str) -> Any:
        """A function of the observation, the mask and a generator."""
        if name not in self._bots:
            return lambda obs, mask, rng: self.codec.random_action(mask, rng)
        bot = self._bots[name]
        return bot() if inspect.isclass(bot) else bot

    def judge(self, table: Table) -> tuple[int, float]:
        """Seat 0's outcome and score."""
        if self._winner is None:
            lead = round(table.returns[0] - table.returns[1], 9)  # Sums in another order differ in the last digit.
            return (lead > 0) - (lead < 0), lead / 2
        winner = self._winner(table.env.unwrapped, dict(zip(table.agents, table.returns, strict=True)))
        require(
            winner in (*table.agents, None), f"winner() gave {winner!r}. It must give None or one of {table.agents}."
        )
        outcome = 0 if winner is None else 1 - 2 * table.agents.index(winner)
        return outcome, outcome

    def _probe(self, table: Table) -> None:
        """Find out by trial what has chance in it, since repeats of a game without any must count only once."""

        def trace(bot: str, env_seed: int, bot_seed: int, moves_seed: int) -> list[Any]:
            seat = moves_seed % 2
            sitting = Sitting(self, table, (Seat(), Seat(bot)) if seat else (Seat(bot), Seat()), env_seed)
            sitting.dice, moves = np.random.default_rng(bot_seed), np.random.default_rng(moves_seed)
            seen: list[Any] = []
            while table.waiting and table.ticks < PROBE_TICKS:
                seen += [self.codec.observation(obs).tobytes() for obs, _ in table.waiting.values()]
                masks = {own: self.codec.mask(*table.waiting[own]) for own in sitting.caller_seats()}
                actions = {own: self.codec.random_action(mask, moves) for own, mask in masks.items()}
                sitting.step(actions)
                seen += [*table.returns, repr(actions)]
            return [*seen, None if table.waiting else self.judge(table)]

        self.random = any(trace("random", 2 * n, n, n) != trace("random", 2 * n + 1, n, n) for n in range(PROBES))
        self.bots = {
            name: Bot(random=any(trace(name, n, 2 * n, n) != trace(name, n, 2 * n + 1, n) for n in range(PROBES)))
            for name in dict.fromkeys(["random", *self._bots])
        }
        self.training_bots = tuple(self._bots) or ("random",)


def _codec_for(env: Any) -> Codec:
    is_zoo = isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)
    require(is_zoo, f"it gives a {type(env).__name__}, not a PettingZoo AECEnv or ParallelEnv")
    agents = getattr(env, "possible_agents", ())
    require(len(agents) == 2, f"it has {len(agents)} possible_agents, and only games for two can be rated")
    described = []
    for kind, space_of in (("observation", env.observation_space), ("action", env.action_space)):
        first, second = (describe(space_of(agent)) for agent in agents)
        require(first == second, f"its seats have different {kind} spaces, and one network plays both. Pad them alike")
        described.append(first)
    return Codec(*described)


def _read_bots(module: Any) -> dict[str, Any]:
    bots = getattr(module, "BOTS", {})
    is_table = isinstance(bots, Mapping) and all(isinstance(n, str) and n and callable(b) for n, b in bots.items())
    require(is_table, "its BOTS must map names to functions or classes")
    for name in bots:
        require(not _LEARNER_NAMES.fullmatch(name), f"the name {name!r} in its BOTS is taken. Choose another")
    return dict(bots)


@functools.cache
def load_zoo_game(name: str) -> ZooGame:
    return ZooGame(name)
