"""The networks by name. They live in the package because every script must rebuild them from a checkpoint."""

from collections.abc import Sequence
from typing import Any

from cleanleague.games.interface import Game
from cleanleague.networks.base import Network
from cleanleague.networks.cnn import CNN
from cleanleague.networks.custom import CustomNetwork
from cleanleague.networks.microrts.compact import CompactGridNet
from cleanleague.networks.microrts.gridnet import GridNet, LargeGridNet
from cleanleague.networks.microrts.recurrent import RecurrentGridNet
from cleanleague.networks.mlp import MLP
from cleanleague.networks.recurrent import RecurrentNetwork
from cleanleague.util.errors import require, unknown_name
from cleanleague.util.user_code import is_user_code

__all__ = ["AGENTS", "MLP", "Network", "build_network", "check_agent", "new_network"]

AGENTS: dict[str, type[Network]] = {kind.agent: kind for kind in (MLP, CNN, CompactGridNet, GridNet, LargeGridNet)}


def check_agent(agent: str, game: Game | None = None, recurrent: bool = False) -> None:
    if is_user_code(agent):
        if game:
            require(MLP.agent in game.agents, f"--agent {agent} cannot play {game.name}, whose actions are not flat.")
        return
    if agent not in AGENTS:
        raise unknown_name("agent", agent, AGENTS)
    require(
        not (recurrent and AGENTS[agent].fixed_layers),
        f"--agent {agent} has fixed layers and no place for a memory. Use {CompactGridNet.agent} with --recurrent.",
    )
    if game:
        require(
            agent in game.agents, f"--agent {agent} cannot play {game.name}. Choose from: {', '.join(game.agents)}."
        )


def _recurrent(game: Game, agent: str, hidden_sizes: Sequence[int]) -> Network:
    check_agent(agent, game, recurrent=True)
    require(hidden_sizes, "--recurrent takes its width from --hidden-sizes. Give at least one.")
    if agent == CompactGridNet.agent:
        return RecurrentGridNet(game, hidden_sizes)
    return RecurrentNetwork(game, agent, hidden_sizes)


def build_network(game: Game, agent: str, config: dict[str, Any]) -> Network:
    check_agent(agent, game)
    if config.get("recurrent"):
        return _recurrent(game, agent, config.get("hidden_sizes", ()))
    return CustomNetwork(game, agent) if is_user_code(agent) else AGENTS[agent](game, **config)


def new_network(game: Game, agent: str, hidden_sizes: Sequence[int], recurrent: bool = False) -> Network:
    """With the weights that training starts from."""
    if recurrent:
        network = _recurrent(game, agent, hidden_sizes)
    else:
        network = CustomNetwork(game, agent) if is_user_code(agent) else AGENTS[agent].for_training(game, hidden_sizes)
    network.initialise()
    return network
