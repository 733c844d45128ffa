"""The networks by name. They live in the package because every script must rebuild them from a checkpoint."""

from collections.abc import Sequence
from typing import Any

from cleanleague.games.interface import Game, Role
from cleanleague.networks.adapter import adapter_settings
from cleanleague.networks.base import Network
from cleanleague.networks.cnn import CNN
from cleanleague.networks.columns import ColumnNet
from cleanleague.networks.custom import CustomNetwork, adapter_for_module, takes_hidden_sizes
from cleanleague.networks.inputs import AdapterSettings, MappedInputs, count_mapped_inputs
from cleanleague.networks.microrts.compact import CompactGridNet
from cleanleague.networks.microrts.general import GeneralGridNet
from cleanleague.networks.microrts.gridnet import GridNet, LargeGridNet
from cleanleague.networks.microrts.recurrent import RecurrentGridNet
from cleanleague.networks.mlp import MLP
from cleanleague.networks.recurrent import RecurrentNetwork
from cleanleague.networks.roles import RoleNetworks
from cleanleague.util.errors import require, unknown_name
from cleanleague.util.user_code import import_named, is_user_code

__all__ = ["AGENTS", "MLP", "Network", "build_network", "check_agent", "new_network"]

AGENTS: dict[str, type[Network]] = {
    kind.agent: kind for kind in (MLP, CNN, ColumnNet, CompactGridNet, GeneralGridNet, GridNet, LargeGridNet)
}


def check_agent(agent: str, game: Game | None = None, recurrent: bool = False) -> None:
    if is_user_code(agent):
        if game:
            is_flat = MLP.agent in game.agents or _network_class(agent)
            require(is_flat, f"--agent {agent} cannot play {game.name}, whose actions are not flat.")
        return
    if agent not in AGENTS:
        raise unknown_name("agent", agent, AGENTS)
    require(
        not (recurrent and (AGENTS[agent].fixed_layers or agent == GeneralGridNet.agent)),
        f"--agent {agent} has no place for a memory. Use {CompactGridNet.agent} with --recurrent.",
    )
    if game:
        require(
            agent in game.agents, f"--agent {agent} cannot play {game.name}. Choose from: {', '.join(game.agents)}."
        )


def _network_class(agent: str) -> type[Network] | None:
    """None for a plain torch module of the user's, which `CustomNetwork` wraps."""
    kind = import_named(agent) if is_user_code(agent) else AGENTS[agent]
    return kind if isinstance(kind, type) and issubclass(kind, Network) else None


def has_fixed_layers(agent: str) -> bool:
    if not is_user_code(agent) and agent not in AGENTS:
        return False
    kind = _network_class(agent)
    return kind.fixed_layers if kind else not takes_hidden_sizes(import_named(agent))


def _recurrent(
    game: Game, agent: str, hidden_sizes: Sequence[int], mapped_inputs: int | None, adapter: AdapterSettings
) -> Network:
    check_agent(agent, game, recurrent=True)
    require(hidden_sizes, "--recurrent takes its width from --hidden-sizes. Give at least one.")
    if agent == CompactGridNet.agent:
        return RecurrentGridNet(game, hidden_sizes)
    return RecurrentNetwork(game, agent, hidden_sizes, mapped_inputs, adapter)


def _agent_for(role: Role, agent: str) -> str:
    """One role may see a board, and another a vector."""
    return MLP.agent if agent == CNN.agent and agent not in role.game.agents else agent


def build_network(game: Game, agent: str, config: dict[str, Any]) -> Network:
    check_agent(agent, game)
    if game.roles or "roles" in config:
        configs = config.get("roles", ())
        require(len(configs) == len(game.roles), "The seats of its game were in other roles.")
        pairs = zip(game.roles, configs, strict=True)
        return RoleNetworks(game, [build_network(role.game, _agent_for(role, agent), dict(own)) for role, own in pairs])
    if config.get("recurrent"):
        return _recurrent(
            game, agent, config.get("hidden_sizes", ()), config.get("mapped_inputs"), config.get("adapter")
        )
    kind = _network_class(agent)
    network = kind(game, **config) if kind else CustomNetwork(game, agent, **config)
    network.agent = agent  # A subclass would otherwise be saved under its parent's name, and rebuilt as that.
    return network


def new_network(
    game: Game, agent: str, hidden_sizes: Sequence[int], recurrent: bool = False, is_scripts: bool = False
) -> Network:
    """With the weights that training starts from. `is_scripts` marks a script's edited `Agent`."""
    if game.roles:
        flags = (hidden_sizes, recurrent, is_scripts)
        return RoleNetworks(
            game, [new_network(role.game, _agent_for(role, agent), *flags) for role in game.roles]
        ).eval()
    kind = _network_class(agent)
    # A class of the user's without `hidden_sizes` expects the raw observation.
    is_like_agent = not kind and (is_scripts or takes_hidden_sizes(import_named(agent)))
    mapped_inputs = count_mapped_inputs(game) if is_like_agent else None
    adapter = adapter_settings(game) if kind else adapter_for_module(game, agent, hidden_sizes)
    if recurrent:
        network = _recurrent(game, agent, hidden_sizes, mapped_inputs, adapter)
    elif kind:
        network = kind.for_training(game, hidden_sizes)
    else:
        network = CustomNetwork(game, agent, hidden_sizes if is_like_agent else None, mapped_inputs, adapter)
    if mapped_inputs and isinstance(network, MappedInputs):
        network.take_input_map(game)
    network.agent = agent
    network.initialise()
    return network.eval()
