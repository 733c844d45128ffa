"""The networks by name. They live in the package because every script must rebuild them from a checkpoint."""

from typing import Any

from cleanleague.errors import require, unknown_name
from cleanleague.games.interface import Game
from cleanleague.networks.base import Network
from cleanleague.networks.compact import CompactGridNet
from cleanleague.networks.gridnet import GridNet, LargeGridNet
from cleanleague.networks.mlp import MLP

__all__ = ["AGENTS", "MLP", "Network", "build_network", "check_agent"]

AGENTS: dict[str, type[Network]] = {kind.agent: kind for kind in (MLP, CompactGridNet, GridNet, LargeGridNet)}


def check_agent(agent: str, game: Game | None = None) -> None:
    if agent not in AGENTS:
        raise unknown_name("agent", agent, AGENTS)
    if game:
        require(
            agent in game.agents, f"--agent {agent} cannot play {game.name}. Choose from: {', '.join(game.agents)}."
        )


def build_network(game: Game, agent: str, config: dict[str, Any]) -> Network:
    check_agent(agent, game)
    return AGENTS[agent](game, **config)
