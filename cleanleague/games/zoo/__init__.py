"""A PettingZoo game, named as `module:factory` or by its id in the registry."""

import contextlib
import copy
import functools
import importlib
import importlib.metadata
import inspect
import math
import sys
from types import ModuleType
from typing import Any

import pettingzoo

from cleanleague.games.interface import GameBatch, Seat
from cleanleague.games.names import base_name, is_registry_id, kwargs_of
from cleanleague.games.positions.bots import PositionBots
from cleanleague.games.registry import PACKAGES, make_registered
from cleanleague.games.seating import NO_OPPONENT
from cleanleague.games.traits import OPENING_MOVES, Bot, own_game_families
from cleanleague.games.views import is_board
from cleanleague.games.zoo.batch import ZooBatch
from cleanleague.games.zoo.cast import Cast, read_cast
from cleanleague.games.zoo.outline import ZooOutline
from cleanleague.games.zoo.rules import HouseRules
from cleanleague.games.zoo.table import Table
from cleanleague.games.zoo.trials import Findings, find_out
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.limits import MAX_TEAMS
from cleanleague.util.user_code import check_call, import_named, keeping_tracebacks, source_digest

LEAST_STEP_SECONDS = 2e-4  # A faster game gains little from workers, and keeps its repeatable runs.
MAX_DEFAULT_WORKERS = 32
OPEN_BOARDS = ("classic/chess", "classic/connect_four", "classic/go")  # PettingZoo's own that hide nothing.


class _SelectorModule(ModuleType):
    """Can be called and subclassed like the class that it holds."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.AgentSelector(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (self.AgentSelector,)


def allow_old_names() -> None:
    """`from pettingzoo.utils import agent_selector` gave a class up to 1.24, and now gives that class's module."""
    importlib.import_module("pettingzoo.utils.agent_selector").__class__ = _SelectorModule


class ZooGame(ZooOutline):
    """Besides its `HouseRules`, the module may define the names that `_take_findings` reads."""

    games_a_job, games_at_once = 64, 16
    may_be_lopsided = True
    why_no_search = "is a PettingZoo game, which cannot be copied as a plain class of rules can"

    def __init__(self, name: str, findings: Findings | None = None) -> None:
        base, self._kwargs = base_name(name), kwargs_of(name)
        self._factory = functools.partial(make_registered, base) if is_registry_id(base) else import_named(base)
        module = None if is_registry_id(base) else sys.modules[base.partition(":")[0]]
        self._source = source_digest(base) if module else source_digest()
        try:
            env = self.make_env(watched=False)
            cast, self.rules = read_cast(env), HouseRules(module, env)
            super().__init__(name, cast, self.rules.seating)
        except UserError as error:
            raise UserError(f"{name} cannot be played: {error}.") from None
        self.frames_per_second = int(getattr(env, "metadata", {}).get("render_fps") or 4)
        self.num_starts, self._takes_turns = len(self.seating.splits), isinstance(env, pettingzoo.AECEnv)
        with contextlib.suppress(Exception, SystemExit):  # It may count on a reset, or end with sys.exit().
            env.close()
        self._findings = findings or Findings()  # What the copy that plays the trial games is given.
        if not findings:
            self._findings = find_out(self)
            self._check_findings()
        if self._findings.spaces:
            self.use_cast(Cast.of_conditions(self._findings.spaces))
        self._take_findings(module)

    def _check_findings(self) -> None:
        name, findings = self.name, self._findings
        require(
            self._has_no_opponent or not self.rules.is_crowd,
            f"{name} cannot be played: its {self.seating.count} agents play for themselves, and at most {MAX_TEAMS} "
            "may. List TEAMS in its module, as a single team if it is cooperative.",
        )
        if findings.partners and not self._has_no_opponent:
            one, other = findings.partners
            raise UserError(
                f"{name} cannot be played: {one!r} and {other!r} won and lost together in its trial games, yet it "
                f"lists no teams. List them in its module, or in one that imports it, as in TEAMS = [[{one!r}, "
                f"{other!r}], ...]. If all play for themselves, give each a list of its own."
            )
        for slip in (*findings.slips, *[NO_OPPONENT] * self._has_no_opponent):
            warn(f"{name} {slip}")

    @property
    def _has_no_opponent(self) -> bool:
        return self.seating.is_cooperative or (self._findings.shares_reward and not self.rules.has_judge)

    def _take_findings(self, module: Any) -> None:
        findings, board = self._findings, ("large board",) * (self.agents[0] == "cnn")
        self.families = own_game_families(self.seating, self.lists_actions) + board
        for game in [self, *(role.game for role in self.roles)]:
            game.hides_seat = game.seating.count > 1 and bool(getattr(module, "HIDES_SEAT", findings.hides_seat))
            game.planes_first = bool(getattr(module, "PLANES_FIRST", game.planes_first))
        self.random, self.blind_seats = bool(getattr(module, "HAS_CHANCE", findings.random)), findings.blind_seats
        self.bots = {bot: Bot(random=bot not in findings.steady_bots) for bot in ("random", *self.rules.bots)}
        self.training_bots = tuple(self.rules.bots) or ("random",)
        self.action_names = list(getattr(module, "ACTION_NAMES", ()))
        self.shows_everything = bool(getattr(module, "SHOWS_EVERYTHING", self.name.startswith(OPEN_BOARDS)))
        self.shows_moves = bool(getattr(module, "SHOWS_MOVES", False))
        self.is_cooperative = self._has_no_opponent
        is_duel = self._takes_turns and self.seating.count == 2 and not (self.roles or self.is_cooperative)
        is_board_game = self.action_layout.is_one_pick and is_board(self.observation_space.shape, self.planes_first)
        if self.shows_everything and is_duel and is_board_game:
            self.families, self.engine_bots = ("all but slimevolley", "nothing hidden", "board"), tuple(self.bots)
            self.opening_moves = OPENING_MOVES * (not self.random)
            self.usual_moves = math.prod(sorted(self.observation_space.shape)[1:])  # About one for each cell.
        self.has_guessed_score = findings.pays_in_sizes and not (self.rules.rank_by or self.rules.has_judge)
        self.rank_by = self.rules.rank_by or ("score" if self.has_guessed_score else "wins")
        self.hides_returns = self.rules.has_judge and self.rank_by == "wins"

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.name, self._findings)

    @property
    def settings(self) -> dict[str, Any]:
        """An edit to the rules or a bot must not mix with the games played before it."""
        settings = {"source": self._source, "pettingzoo": pettingzoo.__version__}
        if is_registry_id(self.name):
            package = PACKAGES[self.name.partition("/")[0]]
            settings[package] = importlib.metadata.version(package)
        # Earlier releases got such a game's results wrong, so those in its ledgers must not count.
        return settings | ({"mended": True} if self._findings.mended or self._findings.replays else {})

    @property
    def conditions(self) -> dict[str, Any]:
        return {**super().conditions, "seats": list(self.seating.names)}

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
                batch.start(0, (Seat(),) * self.seating.count, 0)
                batch.render(0)

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return PositionBots(ZooBatch(self, watched), self) if self.opening_moves else ZooBatch(self, watched)

    def make_table(self, watched: bool = False) -> Table:
        return Table(self.make_env(watched), reseeds=self._findings.replays)

    def make_env(self, watched: bool) -> Any:
        keywords = copy.deepcopy(self._kwargs) | ({"render_mode": "rgb_array"} if watched else {})
        try:
            check_call(self._factory, keywords)
        except UserError:
            require(
                not watched, 'A video needs a factory that takes render_mode="rgb_array". Add that, or film nothing.'
            )
            raise
        try:
            with keeping_tracebacks():
                return self._factory(**keywords)
        except TypeError as error:  # From a factory that passes its arguments on.
            is_unknown = any(f"unexpected keyword argument {key!r}" in str(error) for key in self._kwargs)
            require(not is_unknown, f"its arguments do not fit ({error}). Mend --env-kwargs")
            raise

    def new_bot(self, name: str, seat: int = 0) -> Any:
        """A function of the observation, the mask and a generator."""
        if name not in self.rules.bots:
            codec = self.cast.codecs[seat]
            return lambda obs, mask, rng: codec.actions.original(codec.layout.random(mask, rng))
        listed = self.rules.bots[name]
        bot: Any = listed() if inspect.isclass(listed) else listed
        return functools.partial(bot, seat=self.rules.agents[seat]) if name in self.rules.bots_told_seat else bot


@functools.cache
def load_zoo_game(name: str) -> ZooGame:
    return ZooGame(name)


_unpickled: dict[str, ZooGame] = {}


def _in_worker(name: str, findings: Findings) -> ZooGame:
    """The parent has played the trial games already."""
    if name not in _unpickled:
        allow_old_names()
        _unpickled[name] = ZooGame(name, findings)
    return _unpickled[name]
