"""The user's own two-player PettingZoo game, named as `module:factory`."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pettingzoo

from cleanleague.games.interface import GameBatch, Seat
from cleanleague.games.traits import OWN_GAME_DEFAULTS, OWN_GAME_PLAIN_DEFAULTS
from cleanleague.games.zoo.batch import ZooBatch
from cleanleague.games.zoo.codec import Codec
from cleanleague.games.zoo.old_names import allow_old_names
from cleanleague.games.zoo.outline import ZooOutline
from cleanleague.games.zoo.spaces import read_codec
from cleanleague.games.zoo.table import Table
from cleanleague.games.zoo.trials import Findings, find_out, unknown
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.user_code import import_named, keeping_tracebacks

LEAST_STEP_SECONDS = 2e-4  # A faster game gains little from workers, and keeps its repeatable runs.
MAX_DEFAULT_WORKERS = 32
_LEARNER_NAMES = re.compile(r"all|(main|exploiter|league|fixed)\d*(_.*)?")


class ZooGame(ZooOutline):
    """The module may also define `BOTS`, `winner`, `HAS_CHANCE`, `RANK_BY`, `HIDES_SEAT` and `PLANES_FIRST`."""

    games_a_job, games_at_once = 64, 16
    fixed_phase_steps = 50_000

    def __init__(self, name: str, findings: Findings | None = None) -> None:
        allow_old_names()
        self._factory = import_named(name)
        module = sys.modules[name.partition(":")[0]]
        self._source = Path(module.__file__).read_bytes() if module.__file__ else b""
        try:
            env = self.make_env(watched=False)
            super().__init__(name, read_codec(env))
            self._winner, self._bots = getattr(module, "winner", None), _read_bots(module)
            self.rank_by = getattr(module, "RANK_BY", "wins")
            require(self.rank_by in ("wins", "score"), f'its RANK_BY is {self.rank_by!r}. Make it "wins" or "score"')
        except UserError as error:
            raise UserError(f"{name} cannot be played: {error}.") from None
        self.frames_per_second = int(getattr(env, "metadata", {}).get("render_fps") or 4)
        self._seat_names = [str(agent) for agent in env.possible_agents]
        with contextlib.suppress(Exception, SystemExit):  # It may count on a reset, or end with sys.exit().
            env.close()
        bots = list(dict.fromkeys(["random", *self._bots]))
        self._findings = unknown(bots)  # What the copy that plays the trial games is given.
        self._findings = findings or find_out(self, bots)
        for slip in () if findings else self._findings.slips:
            warn(f"{name} {slip}")
        if self._findings.spaces:
            self.use_codec(Codec(**self._findings.spaces))
        self.defaults = {**OWN_GAME_DEFAULTS, "agent": self.agents[0]}
        self.plain_defaults = {**OWN_GAME_PLAIN_DEFAULTS, "agent": self.agents[0]}
        self.hides_seat = bool(getattr(module, "HIDES_SEAT", self._findings.hides_seat))
        self.planes_first = bool(getattr(module, "PLANES_FIRST", self.planes_first))
        self.random, self.bots = bool(getattr(module, "HAS_CHANCE", self._findings.random)), self._findings.bots
        self.training_bots = tuple(self._bots) or ("random",)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.name, self._findings)

    @property
    def settings(self) -> dict[str, Any]:
        """An edit to the rules or a bot must not mix with the games played before it."""
        settings = {"source": hashlib.sha256(self._source).hexdigest()[:16], "pettingzoo": pettingzoo.__version__}
        # The first release got such a game's results wrong, so those in its ledgers must not count.
        return settings | ({"mended": True} if self._findings.mended or self._findings.replays else {})

    @property
    def conditions(self) -> dict[str, Any]:
        return {**super().conditions, "seats": self._seat_names}

    def training_workers(self, cores: int) -> int:
        """Games that mostly wait get more workers than there are cores."""
        if self._findings.step_seconds < LEAST_STEP_SECONDS:
            return 0
        count = min(MAX_DEFAULT_WORKERS, int(cores / max(self._findings.cpu_share, 1e-3)))
        return count if count > 1 else 0

    def tournament_workers(self, cores: int) -> int:
        return self.training_workers(cores)

    def prepare(self, video: bool = False) -> None:
        if video:
            with contextlib.closing(self.make_batch(1, watched=True)) as batch:
                batch.start(0, (Seat(), Seat()), 0)
                batch.render(0)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return ZooBatch(self, num_games, watched)

    def make_table(self, watched: bool = False) -> Table:
        return Table(self.make_env(watched), reseeds=self._findings.replays)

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
        with keeping_tracebacks():
            return self._factory(**keywords)

    def new_bot(self, name: str) -> Any:
        """A function of the observation, the mask and a generator."""
        if name not in self._bots:
            return lambda obs, mask, rng: self.codec.random_action(mask, rng)
        bot = self._bots[name]
        return bot() if inspect.isclass(bot) else bot

    def judge(self, table: Table) -> tuple[int, float]:
        """Seat 0's outcome and score."""
        lead = round(table.returns[0] - table.returns[1], 9)  # Sums in another order differ in the last digit.
        if self._winner is None:
            return (lead > 0) - (lead < 0), lead / 2
        winner = self._winner(table.env.unwrapped, dict(zip(table.agents, table.returns, strict=True)))
        require(
            winner in (*table.agents, None), f"winner() gave {winner!r}. It must give None or one of {table.agents}."
        )
        outcome = 0 if winner is None else 1 - 2 * table.agents.index(winner)
        return outcome, lead / 2 if self.rank_by == "score" else outcome  # Otherwise the rewards may be shaped.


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


_unpickled: dict[str, ZooGame] = {}


def _in_worker(name: str, findings: Findings) -> ZooGame:
    """The parent has played the trial games already."""
    if name not in _unpickled:
        _unpickled[name] = ZooGame(name, findings)
    return _unpickled[name]
