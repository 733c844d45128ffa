"""Steps a turn-based game so that each reward is read exactly once, however the game keeps its books."""

import contextlib
import copy
from typing import Any

import pettingzoo

from cleanleague.util.errors import UserError, require


class Turns:
    """One game of an `AECEnv` that has just been reset. `last()` pays an agent all that it earned since its move."""

    def __init__(self, env: Any, agents: list[Any], returns: list[float], cut_off: dict[int, Any]) -> None:
        """It fills `returns` and `cut_off`, by seat."""
        self._env, self._agents, self._returns, self._cut_off = env, agents, returns, cut_off
        self.mended = False  # Whether `last()` alone would have given other rewards.
        self.retired: set[int] = set()  # The seats that have left the game.
        self._unsummed: set[Any] = set()  # The agents whose rewards have had to be summed here.
        self._reads_sums = type(env).last is pettingzoo.AECEnv.last
        if not hasattr(env, "_cumulative_rewards"):
            env.unwrapped._cumulative_rewards = {}
        for agent in env.agents:
            env._cumulative_rewards.setdefault(agent, 0)

    def step(self, action: Any) -> None:
        env = self._env
        present, owed, stale = list(env.agents), dict(env._cumulative_rewards), self._rewards()
        old_rewards = getattr(env, "rewards", None)
        env.step(action)
        is_new = getattr(env, "rewards", None) is not old_rewards
        sums = env._cumulative_rewards
        missed = {
            agent: reward
            for agent, reward in (self._rewards().items() if self._reads_sums else ())
            # An unchanged entry of the same dict was summed earlier and never cleared.
            if reward and (is_new or reward != stale.get(agent))
            if (agent not in sums or sums[agent] == owed.get(agent, 0))
        }
        # A reward that equals its sum may have been copied there, unless another shows that nothing was summed.
        if any(reward != owed.get(agent, 0) or agent in self._unsummed for agent, reward in missed.items()):
            for agent, reward in missed.items():
                sums[agent], self.mended = owed.get(agent, 0) + reward, True
                self._unsummed.add(agent)
                rewards = env.rewards
                if vars(env.unwrapped).get("rewards") is rewards:  # It may be one of the game's constants.
                    rewards = env.unwrapped.rewards = copy.copy(rewards)
                rewards[agent] = 0
        self._settle([agent for agent in present if agent not in env.agents], owed)

    def find_mover(self) -> dict[int, tuple[Any, Any]]:
        """By seat, the observation and info of the agent that must act, if any. Finished agents get their last step."""
        env = self._env
        while env.agents:
            agent = env.agent_selection
            if agent not in env.agents:
                require(
                    self._all_finished(),
                    f"The game leaves agent_selection at {agent!r}, who is not in agents, while {env.agents[0]!r} "
                    f"plays on. End {'both' if len(self._agents) == 2 else 'all'} agents together, or move "
                    "agent_selection to one that is left.",
                )
                self._settle(list(env.agents), {})
                break
            seat = self._agents.index(agent)
            obs, reward, ended, cut_off, info = env.last()
            self._returns[seat] += float(reward)
            # Many games forget to clear this, and would pay the same reward again at every later turn.
            env._cumulative_rewards[agent] = 0
            if not (ended or cut_off):
                return {seat: (obs, info)}
            self.retired.add(seat)
            if not ended and obs is not None:
                self._cut_off[seat] = copy.deepcopy(obs)  # The game may reuse its arrays.
            if not self._retire(agent):
                break
        return {}

    def _retire(self, agent: Any) -> bool:
        """Takes a finished agent's step(None), and returns whether the game can go on."""
        env = self._env
        is_over, owed, stale = self._all_finished(), dict(env._cumulative_rewards), self._rewards()
        count, others = len(env.agents), [other for other in env.agents if other != agent]
        try:
            env.step(None)
        except (Exception, SystemExit):
            if not is_over:  # Otherwise the result is known, and the game only has no step for finished agents.
                raise
        is_removed, sums = len(env.agents) != count, env._cumulative_rewards
        if not (is_removed or is_over):
            raise UserError(
                "The game's step(None) must remove a finished agent. Begin step() with PettingZoo's usual "
                "check of terminations and truncations, which calls self._was_dead_step(action)."
            )
        for other in others:  # That step must neither pay the last move's reward again, nor wipe it out.
            before = owed.get(other, 0)
            is_slip = not is_removed or sums.get(other, 0) in (0, before + stale.get(other, 0))
            if sums.get(other) != before and is_slip:
                sums[other], self.mended = before, True
        self._settle([other for other in others if not is_removed or other not in env.agents], owed)
        return is_removed

    def _settle(self, agents: list[Any], owed: dict[Any, float]) -> None:
        """For agents that will get no last look at the game."""
        env = self._env
        for agent in agents:
            seat, reward = self._agents.index(agent), float(env._cumulative_rewards.get(agent, owed.get(agent, 0)))
            self._returns[seat] += reward
            self.retired.add(seat)
            if reward:
                env._cumulative_rewards[agent], self.mended = 0, True
            if env.truncations.get(agent) and not env.terminations.get(agent):
                with contextlib.suppress(Exception):  # The game need not show anything to an agent that has left.
                    if (obs := env.observe(agent)) is not None:
                        self._cut_off[seat] = copy.deepcopy(obs)

    def _all_finished(self) -> bool:
        env = self._env
        return all(env.terminations.get(agent) or env.truncations.get(agent) for agent in env.agents)

    def _rewards(self) -> dict[Any, float]:
        return dict(getattr(self._env, "rewards", ()))
