"""The microRTS peer: PPO with a dense GridNet on the stock shared-memory client, at MicroRTS-Py's settings."""

import time
from typing import Any

import jpype.nio
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from cleanleague.games.microrts import REWARD_WEIGHT, USUAL_MAP
from cleanleague.games.microrts.bots import CLASS_NAMES, TRAINING_MIX
from cleanleague.games.microrts.engine import engine_folder
from cleanleague.games.microrts.jvm import java_class
from cleanleague.games.microrts.layout import NUM_FLAGS, PART_SIZES
from cleanleague.networks.microrts.gridnet import GridNet

ENVS, STEPS, EPOCHS, MINIBATCHES, SIDE = 24, 256, 4, 4, 16
REWARDS = ("WinLoss", "ResourceGather", "ProduceWorker", "ProduceBuilding", "Attack", "ProduceCombatUnit")


class StockGames:
    def __init__(self) -> None:
        types = java_class("rts.units.UnitTypeTable")()
        bots = [java_class(CLASS_NAMES[name])(*[types] * (name != "randomBiasedAI")) for name in TRAINING_MIX]
        rewards = [java_class(f"ai.rewardfunction.{name}RewardFunction")() for name in REWARDS]
        self.obs, self.mask, self.actions = (np.zeros((ENVS, SIDE * SIDE, n), np.int32) for n in (27, NUM_FLAGS, 7))
        order = java_class("java.nio.ByteOrder").nativeOrder()
        buffers = [
            jpype.nio.convertToDirectBuffer(array.reshape(-1).view(np.uint8)).order(order).asIntBuffer()
            for array in (self.obs, self.mask, self.actions)
        ]
        java_class("cleanleague.Driver")  # Loading it silences the bots.
        self.client: Any = java_class("tests.JNIGridnetSharedMemVecClient")(
            0, ENVS, 2000, rewards, str(engine_folder()), USUAL_MAP, bots, types, False, *buffers, 0
        )
        self.client.reset([0] * ENVS)

    def observe(self, terrain: bool) -> tuple[Tensor, Tensor]:
        self.client.getMasks(0)
        obs = torch.tensor(self.obs, dtype=torch.float32)
        if terrain:  # This client has no terrain planes, and this map has no walls.
            obs = torch.cat([obs, torch.tensor([1.0, 0.0]).expand(ENVS, SIDE * SIDE, 2)], 2)
        return obs.view(ENVS, SIDE, SIDE, -1), torch.tensor(self.mask, dtype=torch.bool)

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        self.actions[:] = actions.numpy()
        answer = self.client.gameStep([0] * ENVS)
        return torch.tensor(np.array(answer.reward) @ REWARD_WEIGHT).float(), torch.tensor(np.array(answer.done)[:, 0])


def forward(network: GridNet, obs: Tensor, mask: Tensor, actions: Tensor | None = None) -> tuple[Tensor, ...]:
    code = network.encoder(obs.permute(0, 3, 1, 2))
    logits = torch.where(mask, network.actor(code).permute(0, 2, 3, 1).flatten(1, 2), -1e8)
    parts = [Categorical(logits=part) for part in logits.split(PART_SIZES, 2)]
    actions = torch.stack([part.sample() for part in parts], 2) if actions is None else actions
    logprob = torch.stack([part.log_prob(actions[..., n]) for n, part in enumerate(parts)]).sum((0, 2))
    return actions, logprob, torch.stack([part.entropy() for part in parts]).sum((0, 2)), network.critic(code)[:, 0]


def ticks_per_second(network: GridNet, warm_up_ticks: int) -> float:
    """One whole rollout and update, after each game has been played on for `warm_up_ticks`."""
    games, optimizer = StockGames(), torch.optim.Adam(network.parameters(), 2.5e-4, eps=1e-5)
    rows = []
    with torch.no_grad():
        for tick in range(-warm_up_ticks, STEPS):
            if tick == 0:
                started = time.perf_counter()
            obs, mask = games.observe(network.config["terrain"])
            actions, logprob, _, value = forward(network, obs, mask)
            reward, done = games.step(actions)
            if tick >= 0:
                rows.append((obs, mask, actions, logprob, value, reward, done))
        obs, mask, actions, logprobs, values, rewards, dones = map(torch.stack, zip(*rows, strict=True))
        next_value, advantage = forward(network, *games.observe(network.config["terrain"]))[3], torch.zeros(ENVS)
        advantages = torch.zeros_like(values)
        for tick in reversed(range(STEPS)):
            advantage = rewards[tick] + 0.99 * ~dones[tick] * (next_value + 0.95 * advantage) - values[tick]
            advantages[tick], next_value = advantage, values[tick]
    batch = [column.flatten(0, 1) for column in (obs, mask, actions, logprobs, advantages, advantages + values)]
    for _ in range(EPOCHS):
        for picked in torch.randperm(ENVS * STEPS).chunk(MINIBATCHES):
            *inputs, old_logprob, advantage, target = (column[picked] for column in batch)
            _, logprob, entropy, value = forward(network, *inputs)
            ratio, advantage = (logprob - old_logprob).exp(), (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            gain = torch.min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage).mean()
            optimizer.zero_grad()
            (0.25 * (value - target).square().mean() - gain - 0.01 * entropy.mean()).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            optimizer.step()
    return ENVS * STEPS / (time.perf_counter() - started)
