"""Pokémon Showdown's random battles, on a real server. A tick is a turn.

This module is imported even when other games are played, so whatever needs poke-env is imported where it is used.
"""

import importlib.util
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.showdown import layout
from cleanleague.games.traits import Bot
from cleanleague.util.errors import UserError, require


def _require_extra() -> None:
    require(
        importlib.util.find_spec("poke_env"),
        "Showdown needs the [showdown] extra. Run: pip install 'poke-env>=0.16.1,<0.17' 'websockets>=15'",
    )


class Showdown(Game):
    name = "showdown"
    observation_space = spaces.Box(-layout.FEATURE_LIMIT, layout.FEATURE_LIMIT, (layout.OBSERVATION_SIZE,), np.float32)
    action_space = spaces.Discrete(layout.NUM_ACTIONS)
    seat_colours, controls = layout.COLOURS, None
    bots = MappingProxyType(dict.fromkeys(("random", "max_power", "heuristic"), Bot(random=True)))
    training_bots = ("heuristic",)
    random = True
    slow = True
    games_a_job = 128
    games_at_once = 32
    repeatable = False
    has_server = True
    has_action_repeat = False
    frames_per_second = 2
    families = ("all but slimevolley", "showdown")
    _parents_server: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"format": layout.FORMAT, "rules": 1}  # Raise it when the server, a bot or the observation changes.

    def tournament_workers(self, cores: int) -> int:
        """The server takes a core, and two players' processes keep it busy."""
        return 2 if cores > 2 else 0

    def server_address(self) -> str:
        """The ws:// address of a server that answers: the named one, else the parent process's, else our own."""
        _require_extra()
        from cleanleague.games.showdown.link import answers, parse_address
        from cleanleague.games.showdown.server import own_server

        if self.options.server:
            address = parse_address(self.options.server)
            require(
                answers(address), f"No Showdown server answers at {address}. Start it, or change --showdown-server."
            )
            return address
        if self._parents_server and answers(self._parents_server):
            return self._parents_server
        self._parents_server = None
        return own_server().address

    def __getstate__(self) -> dict[str, Any]:
        """A copy in a worker process shares this process's server."""
        if not importlib.util.find_spec("poke_env"):
            return vars(self)
        from cleanleague.games.showdown.server import own_address

        return vars(self) | {"_parents_server": own_address() or self._parents_server}

    def prepare(self, video: bool = False) -> None:
        self.server_address()

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        try:
            address = self.server_address()
        except UserError as error:  # It answered in `prepare`. Counted as failed games, its loss ends in a save.
            raise ConnectionError(error) from None
        from cleanleague.games.showdown.batch import ShowdownBatch

        return ShowdownBatch(address, watched)

    def read_original(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray]:
        _require_extra()
        from poke_env.battle import Battle

        from cleanleague.games.showdown.view import view_of

        if not isinstance(obs, Battle):
            raise UserError(f"predict takes a poke-env Battle with one Pokémon a side, not {type(obs).__name__}.")
        require(mask is None, "A battle says which actions are legal. Give predict no mask.")
        view = view_of(obs)
        return view.obs, view.mask

    def original_action(self, action: np.ndarray, obs: Any = None) -> Any:
        from cleanleague.games.showdown.view import view_of

        return view_of(obs).order(int(action))

    @property
    def coding(self) -> dict[str, Any]:
        return {"observation": "A battle, as cleanleague.games.showdown.view encodes it. It also orders the actions."}
