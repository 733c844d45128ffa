"""ppo_selfplay.py against Stable-Baselines3's PPO on slimevolleygym: one core, the same network and settings."""

import importlib.util
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from benchmarks.common import ROOT, edited_copy, keep_to_one_core, original_slimevolley, run, state, steps_per_second
from benchmarks.speed.arithmetic import SLIME_TRUNK, ppo_flops, share_of_peak

ENVS, STEPS, MINIBATCHES, EPOCHS = 256, 128, 16, 2


class Wrapped(gymnasium.Env[np.ndarray, Any]):
    """slimevolleygym behind today's Gymnasium interface, with the same six actions as ours."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (12,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(6)
        self.env = original_slimevolley()

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return self.env.reset(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, done, _ = self.env.step(self.env.action_table[action])
        return obs, reward, done, False, {}


def theirs(updates: int, edit: str | None) -> float:
    original_slimevolley()  # Or Stable-Baselines3 would import the old gym, which prints a notice.
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(1)
    settings = {"n_steps": STEPS, "batch_size": ENVS * STEPS // MINIBATCHES, "n_epochs": EPOCHS, "device": "cpu"}
    layers = {"activation_fn": lambda: nn.Sequential(nn.LayerNorm(64), nn.ReLU())} if edit else {}
    model = PPO("MlpPolicy", DummyVecEnv([Wrapped] * ENVS), policy_kwargs=layers, **settings)  # Its default is ours.
    model.learn(ENVS * STEPS)
    started = time.perf_counter()
    model.learn(updates * ENVS * STEPS, reset_num_timesteps=False)
    return updates * ENVS * STEPS / (time.perf_counter() - started)


def ours(updates: int, edit: str | None) -> float:
    flags = (
        f"--num-bot-envs {ENVS} --num-selfplay-envs 0 --num-steps {STEPS} --num-minibatches {MINIBATCHES} "
        f"--update-epochs {EPOCHS} --action-repeat 1 --total-timesteps {updates * ENVS * STEPS} "
        "--optimizer adam --max-eval-workers 0 --no-cuda --run-dir"
    )
    with tempfile.TemporaryDirectory() as folder:
        run(str(edited_copy(ROOT / "ppo_selfplay.py", edit, Path(folder))), flags, Path(folder, "run"))
        return steps_per_second(Path(folder, "run"))


def main() -> None:
    if not importlib.util.find_spec("stable_baselines3"):
        sys.exit("This benchmark needs its peer. Run: pip install -e '.[benchmarks]'")
    keep_to_one_core()
    for edit, must, aim in (("layernorm", None, 8), (None, 8, 15)):
        pairs = [(ours(60, edit), theirs(4, edit)) for _ in range(3)]
        for our_speed, their_speed in pairs:
            share = share_of_peak(our_speed * ppo_flops(SLIME_TRUNK, 6, EPOCHS))
            print(f"ours {our_speed:,.0f} steps/s ({share}), Stable-Baselines3 {their_speed:,.0f}", flush=True)
        ratio = statistics.median(a / b for a, b in pairs)
        state(f"PPO against Stable-Baselines3, {edit or 'unedited'}", ratio, "x", must, aim)


if __name__ == "__main__":
    main()
