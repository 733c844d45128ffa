"""The networks by name, and the layers that a script's `Agent` is built from."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from cleanleague.games.interface import Game, Role
from cleanleague.networks.adapter import adapter_settings
from cleanleague.networks.base import Network
from cleanleague.networks.board import CellLogits, find_cell_actions
from cleanleague.networks.custom import takes
from cleanleague.networks.flat import FlatNetwork
from cleanleague.networks.kernels.layer import FusedSequential
from cleanleague.networks.memory import Memory, SeatStates
from cleanleague.networks.microrts.compact import CompactGridNet, RecurrentGridNet
from cleanleague.networks.microrts.general import GeneralGridNet
from cleanleague.networks.microrts.gridnet import GridNet, LargeGridNet
from cleanleague.networks.roles import RoleNetworks
from cleanleague.networks.soap import Soap
from cleanleague.networks.transfer import take_rows
from cleanleague.networks.trunks import TRUNKS
from cleanleague.util.errors import require, unknown_name, warn
from cleanleague.util.user_code import import_named, is_user_code

__all__ = ["TRUNKS", "CellLogits", "FusedSequential", "Memory", "Network", "SeatStates", "Soap", "take_rows"]

GRIDNETS: dict[str, type[Network]] = {
    kind.agent: kind for kind in (CompactGridNet, GeneralGridNet, GridNet, LargeGridNet)
}
_warn_once = functools.cache(warn)


def check_agent(agent: str, game: Game | None = None, recurrent: bool = False) -> None:
    if is_user_code(agent):
        is_flat = not game or "mlp" in game.agents or _network_class(agent)
        require(is_flat, f"--agent {agent} cannot play {game and game.name}, whose actions are not flat.")
        return
    if agent not in TRUNKS and agent not in GRIDNETS:
        raise unknown_name("agent", agent, [*TRUNKS, *GRIDNETS])
    require(
        not recurrent or agent in ("mlp", "cnn", CompactGridNet.agent),
        f"--agent {agent} has no place for a memory. Use {'mlp' if agent in TRUNKS else CompactGridNet.agent} "
        "with --recurrent.",
    )
    if game:
        require(
            agent in game.agents, f"--agent {agent} cannot play {game.name}. Choose from: {', '.join(game.agents)}."
        )


def _network_class(agent: str) -> type[Network] | None:
    """One of microRTS's networks, or a user's subclass of one. None for a module that `FlatNetwork` wraps."""
    kind = import_named(agent) if is_user_code(agent) else GRIDNETS.get(agent)
    return kind if isinstance(kind, type) and issubclass(kind, Network) else None


def has_fixed_layers(agent: str) -> bool:
    kind = _network_class(agent)
    return kind.fixed_layers if kind else is_user_code(agent) and not takes(import_named(agent), "hidden_sizes")


def _for_role(role: Role, agent: str) -> str:
    """One role may see a board, and another a vector."""
    return "mlp" if agent == "cnn" and agent not in role.game.agents else agent


def build_network(game: Game, agent: str, config: dict[str, Any], kind: Any = None) -> Network:
    """With untrained weights. `kind` is a script's `Agent`, to use in place of the stock class that `agent` names."""
    check_agent(agent, game, bool(config.get("recurrent")))
    if game.roles or "roles" in config:
        configs = config.get("roles", ())
        require(len(configs) == len(game.roles), "The seats of its game were in other roles.")
        pairs = zip(game.roles, configs, strict=True)
        return RoleNetworks(game, [build_network(role.game, _for_role(role, agent), own, kind) for role, own in pairs])
    if not (gridnet := _network_class(agent)):
        return FlatNetwork(game, agent, config, kind)
    network = RecurrentGridNet(game, config["hidden_sizes"]) if config.get("recurrent") else gridnet(game, **config)
    network.agent = agent  # A subclass would otherwise be saved under its parent's name, and rebuilt as that.
    return network


def new_network(
    game: Game, agent: str, hidden_sizes: Sequence[int], recurrent: bool = False, kind: Any = None, trunk: str = "mlp"
) -> Network:
    """With the weights that training starts from. `trunk` is for a class of the user's that takes one."""
    check_agent(agent, game, recurrent)
    if game.roles:
        networks = [
            new_network(role.game, _for_role(role, agent), hidden_sizes, recurrent, kind, _for_role(role, trunk))
            for role in game.roles
        ]
        return RoleNetworks(game, networks).eval()
    if gridnet := _network_class(agent):
        require(hidden_sizes or not recurrent, "--recurrent takes its width from --hidden-sizes. Give at least one.")
        network = RecurrentGridNet(game, hidden_sizes) if recurrent else gridnet.for_training(game, hidden_sizes)
        network.agent = agent
        network.initialise()
        return network.eval()
    flat = FlatNetwork(game, agent, _new_config(game, agent, hidden_sizes, recurrent, trunk), kind)
    if flat.input_map is not None:
        flat.input_map = torch.tensor(game.input_map, dtype=torch.float32)
    return flat


def _new_config(game: Game, agent: str, hidden_sizes: Sequence[int], recurrent: bool, trunk: str) -> dict[str, Any]:
    own = import_named(agent) if is_user_code(agent) else None
    is_like_agent = not own or takes(own, "hidden_sizes")  # Any other class expects the raw observation.
    config: dict[str, Any] = {"hidden_sizes": list(hidden_sizes)} if is_like_agent or recurrent else {}
    config |= {"recurrent": True} if recurrent else {}
    if takes(own, "trunk", "recurrent") if own else agent != "mlp" and not recurrent:
        config["trunk"] = trunk if own else agent
    if is_like_agent and game.input_map is not None and config.get("trunk", agent) not in ("cnn", "resnet"):
        config["mapped_inputs"] = len(game.input_map)
    if config.get("trunk") == "resnet" and (numbering := find_cell_actions(game)):
        config["cell_actions"] = numbering
    if adapter := adapter_settings(game):
        config["adapter"] = adapter
        if own and adapter["normalise"]:
            _fit_adapter(game, agent, config)
    return config


@torch.no_grad()
def _fit_adapter(game: Game, agent: str, config: dict[str, Any]) -> None:
    """Leaves as much of the adapter as the user's class can take. It may have been written for the game's very rows."""
    with torch.random.fork_rng(devices=[]):
        try:
            network = FlatNetwork(game, agent, config)
        except Exception:  # If the seat is not the cause, it comes again.
            config["adapter"]["told_seat"] = False
            network = FlatNetwork(game, agent, config)
            _warn_once(
                f"{agent} takes no input beyond the game's own, so it is not told its seat, which its view may not "
                "show. Size its layers by the shape that it is given."
            )
        try:  # It may look its inputs up, or take their logarithm.
            outputs, _ = network.run(torch.full((3, *network.input_shape), -3.5), torch.zeros(3, network.memory_size))
            takes_any = bool(outputs[0].isfinite().all())
        except (RuntimeError, IndexError, ValueError, AssertionError):
            takes_any = False
    wants_raw = any(getattr(each, "raw_observations", False) for each in network.module.modules())
    config["adapter"]["normalise"] = takes_any and not wants_raw
