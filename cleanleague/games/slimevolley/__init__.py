"""SlimeVolley: two slimes, five lives each, 3,000 ticks. A point pays 1 or -1 and ends a round."""

from collections.abc import Collection
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.slimevolley.batch import ACTION_OF_BUTTONS, BUTTONS, OBS_SIZE, ORIGINAL_PAY, SlimeVolleyBatch
from cleanleague.games.slimevolley.bots import BOTS
from cleanleague.games.slimevolley.physics import BACKWARD, FORWARD, JUMP
from cleanleague.games.slimevolley.picture import SLIME_COLOURS
from cleanleague.games.traits import GameOptions
from cleanleague.util.errors import require


def _input_map() -> np.ndarray:
    """The centred observation, and the ball's offset from the slime, magnified since it decides where a shot goes."""
    usual = np.array([1.2, 0.25, 0, 0, 0, 0.9, 0, 0, 1.2, 0.25, 0, 0])
    each = np.eye(OBS_SIZE)
    weights = np.vstack([1.5 * each, 5 * (each[4:6] - each[0:2])])
    return np.column_stack([weights, -weights @ usual])


class SlimeVolley(Game):
    name = "slimevolley"
    families = ("slimevolley",)
    observation_space = spaces.Box(-np.inf, np.inf, (OBS_SIZE,), np.float32)
    action_space = spaces.Discrete(len(BUTTONS))
    bots = BOTS
    training_bots = ("baseline",)
    random = True
    win_reward = None
    frames_per_second = 50
    seat_colours, controls, shows_everything = SLIME_COLOURS, "keys", True
    exploit_steps = 20_000_000
    paid_as_scored = ("--reward-weight", "1", "1")
    input_map = _input_map()
    # Paid for points through the fence, an agent ends up doing little else but carry the ball there.
    defaults = MappingProxyType({"reward_weight": (1.0, 0.0)})

    def check_options(self, options: GameOptions) -> None:
        super().check_options(replace(options, reward_weight=()))
        require(
            len(options.reward_weight) in (0, len(ORIGINAL_PAY)),
            "--reward-weight takes two numbers in slimevolley: for a point, and for one won through the fence.",
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"rules": 1}  # Raise it when the physics or a bot's play changes.

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return SlimeVolleyBatch(num_games, watched, self.options.reward_weight or ORIGINAL_PAY)

    def original_action(self, action: np.ndarray, obs: Any = None) -> list[int]:
        pressed = int(BUTTONS[int(action)])
        return [int(pressed & button > 0) for button in (FORWARD, BACKWARD, JUMP)]

    def action_of_keys(self, keys: Collection[str], seat: int) -> int:
        forward, backward = ("right", "left") if seat else ("left", "right")  # Seat 0 has the right half.
        return ACTION_OF_BUTTONS[FORWARD * (forward in keys) | BACKWARD * (backward in keys) | JUMP * ("up" in keys)]

    @property
    def coding(self) -> dict[str, Any]:
        return {"actions": [self.original_action(np.array(action)) for action in range(len(BUTTONS))]}
