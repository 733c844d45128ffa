"""SlimeVolley: two slimes, five lives each, 3,000 ticks. A point pays 1 or -1 and ends a round."""

from typing import Any

import numpy as np
from gymnasium import spaces

from cleanleague.games.interface import Game, GameBatch
from cleanleague.games.slimevolley.batch import BUTTONS, OBS_SIZE, SlimeVolleyBatch
from cleanleague.games.slimevolley.bots import BOTS
from cleanleague.games.slimevolley.physics import BACKWARD, FORWARD, JUMP


class SlimeVolley(Game):
    name = "slimevolley"
    observation_space = spaces.Box(-np.inf, np.inf, (OBS_SIZE,), np.float32)
    action_space = spaces.Discrete(len(BUTTONS))
    mask_space = spaces.MultiBinary(len(BUTTONS))
    bots = BOTS
    training_bots = ("baseline",)
    random = True
    frames_per_second = 50

    @property
    def settings(self) -> dict[str, Any]:
        return {"rules": 1}  # Raise it when the physics or a bot's play changes.

    def make_batch(self, num_games: int, watched: bool = False) -> GameBatch:
        return SlimeVolleyBatch(num_games, watched)

    def original_action(self, action: np.ndarray, obs: Any = None) -> list[int]:
        return [int(BUTTONS[int(action)] & button > 0) for button in (FORWARD, BACKWARD, JUMP)]
