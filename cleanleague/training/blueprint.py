"""What a league's learners are built from: the script's `Agent`, the flags, `--pretrain`, or a resumed run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from cleanleague.games import load_game
from cleanleague.games.interface import Game
from cleanleague.networks import GRIDNETS, TRUNKS, Network, new_network
from cleanleague.networks.critic import rescale_critic
from cleanleague.networks.custom import HeadlessAgent, module_class, takes
from cleanleague.networks.fingerprint import computes_the_same, fingerprint, plays_alike
from cleanleague.storage.checkpoints import (
    MAIN,
    Checkpoint,
    check_playable,
    copy_weights,
    load_checkpoint,
    warn_of_other_conditions,
)
from cleanleague.training import ranks
from cleanleague.training.args import RunArgs
from cleanleague.training.pool import snapshot_files
from cleanleague.util.errors import UserError, require, warn, without_warnings
from cleanleague.util.user_code import import_named, importable_name, is_user_code, remember_named


def _say(line: str) -> None:
    if ranks.rank() == 0:
        print(line, flush=True)


def _is_stock(kind: type[nn.Module], game: Game, trunk: str, hidden_sizes: Sequence[int], recurrent: bool) -> bool:
    """Whether this `Agent`'s checkpoints can be loaded without its code. It is the `Agent` that trains either way."""
    with torch.random.fork_rng(devices=[]):
        if trunk != "mlp" and not takes(kind, "trunk"):
            return False
        return computes_the_same(*(new_network(game, trunk, hidden_sizes, recurrent, own) for own in (kind, None)))


class Blueprint:
    def __init__(self, args: RunArgs, game: Game, agent_class: type[nn.Module] | None) -> None:
        """It sets `args.agent` to an edited `Agent`'s name, and `args.hidden_sizes` to those of `--pretrain`."""
        self._args, self._game, self._kind = args, game, agent_class
        self.reward_scale = float(getattr(args, "reward_scale", 1.0))
        if game.normalised and ranks.count() > 1:  # Trial games found it, and all ranks need networks of one shape.
            vars(game)["hides_seat"] = ranks.from_first(lambda: game.hides_seat)
        self._trunk = args.agent if args.agent in TRUNKS else args.preset_values().get("agent", "mlp")
        self._model = self._read_resumed(args.resume) if args.resume else None
        self._model = self._read_pretrained(args.pretrain) if args.pretrain and not args.resume else self._model
        if agent_class:
            self._take_agent_class(agent_class)
        if args.agent.startswith("__main__:") and (args.max_eval_workers or args.capture_video):
            args.max_eval_workers, args.capture_video = 0, False
            _say(f"No other process can import {args.agent}, so its checkpoints are not rated or filmed in this run.")

    def _take_agent_class(self, kind: type[nn.Module]) -> None:
        args, game, model = self._args, self._game, self._model
        name = importable_name(f"{kind.__module__}:{kind.__name__}")
        if args.agent not in TRUNKS and args.agent != name:
            is_chosen = model or args.was_given("agent")
            require(
                is_chosen or _is_stock(kind, load_game("tictactoe"), "mlp", (8, 8), False),
                f"This script's Agent is edited, but {game.name} needs a network of its own. "
                f"Undo the edit, or name the network with --agent: {', '.join(game.agents)}.",
            )
            self._kind = None
            return _say(f"The network is {args.agent}, so this script's Agent is not used.")
        if args.agent != name and _is_stock(kind, game, args.agent, args.hidden_sizes, args.recurrent):
            configs = model.network.get("roles", [model.network]) if model else ()
            if model and all(module_class(model.agent, config) is HeadlessAgent for config in configs):
                self._kind = None
                _say(f"The network is an earlier form of {args.agent}, so this script's Agent is not used.")
            return
        require(
            not model or args.agent == name,
            f"This script's Agent is edited, but {args.resume or args.pretrain} holds the unedited {args.agent}. "
            "Start a new run without that flag, or undo the edit.",
        )
        require(
            args.agent in ("mlp", name) or takes(kind, "trunk") or not args.was_given("agent"),
            f"This script's Agent takes no `trunk`, so it cannot be {args.agent}. Leave out --agent.",
        )
        require(import_named(name) is kind, f"{name} must be a class at the top level of its file.")
        args.agent = name
        if self._trunk == "resnet" and not (model or args.resume):
            args.take_presets()  # If it takes no trunk, the settings for resnet do not suit it.
        remember_named(name)
        _say(f"Agent is edited, so other scripts need --agent {name} to load its checkpoints.")

    def _read_resumed(self, folder: Path) -> Checkpoint | None:
        """A snapshot gives the network's shape, which may have come from --pretrain."""
        mains_first = sorted(snapshot_files(folder), key=lambda path: path.stem.rpartition("_")[0] != MAIN)
        model = self.load(mains_first[0]) if mains_first else None
        if model and self._game.normalised and (differences := model.differences(self._game)):
            raise UserError(
                f"{folder} was trained {' and '.join(differences)}, so its networks would misread it now. "
                "Undo that change to the game, or start a new run."
            )
        return model

    def _read_pretrained(self, path: Path) -> Checkpoint:
        args, start = self._args, load_checkpoint(path, self._args.agent)
        network = check_playable(start, path, self._game)
        require(
            bool(network.memory_size) == args.recurrent,
            f"The network comes from --pretrain, and has {'a' if network.memory_size else 'no'} memory. "
            "Leave out --recurrent and --no-recurrent.",
        )
        if missing := network.blind_to(self._game):
            warn(f"The network comes from --pretrain, and has no planes for {' or '.join(missing)}.")
        sizes = tuple(start.network.get("hidden_sizes", args.hidden_sizes))
        require(
            sizes == args.hidden_sizes or not args.was_given("hidden_sizes"),
            f"The network comes from --pretrain, and its hidden sizes are {sizes}. Leave out --hidden-sizes.",
        )
        args.hidden_sizes = sizes
        if self._game.normalised:
            warn_of_other_conditions(start, path, self._game)
        return start

    def load(self, path: Path, or_built_in: bool = False) -> Checkpoint:
        checkpoint = load_checkpoint(path, self._args.agent, or_built_in)
        check_playable(checkpoint, path, self._game)
        return checkpoint

    def new_network(self) -> Network:
        args, game, model = self._args, self._game, self._model
        if model:
            network = model.build(game, self._kind)
            rescale_critic(network, model.reward_scale or self.reward_scale, self.reward_scale)
        else:
            network = new_network(game, args.agent, args.hidden_sizes, args.recurrent, self._kind, self._trunk)
        if any(isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p for layer in network.modules()):
            warn("Dropout acts in updates and not in play, so it adds noise to PPO's probability ratios.")
        if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in network.modules()):
            warn(
                "BatchNorm's statistics differ between updates and play, which adds noise to PPO's probability ratios."
            )
        return network

    def sample(self) -> Network:
        """A network to look at. Making it draws none of the run's random numbers."""
        with torch.random.fork_rng(devices=[]), without_warnings():
            return self.new_network()

    def checkpoint(self, network: Network, player: str, role: str, step: int, rows: Sequence[Tensor]) -> Checkpoint:
        """It must play as `network` does on `rows`, which are observations, masks, actions and memories from play."""
        args, game = self._args, self._game
        style = (network.agent, network.config, args.action_repeat, args.greedy, player, step, args.classic)
        saved = Checkpoint(copy_weights(network), game.name, *style, game.conditions, role, [], self.reward_scale)
        if type(network) in GRIDNETS.values() and not is_user_code(network.agent):
            return saved
        rebuilt = saved.build(game)
        found = fingerprint(rebuilt) if is_user_code(network.agent) else []
        require(
            plays_alike(network, rebuilt.to(network.device), rows),
            f"A checkpoint of {network.agent} would not play as the network does, so nothing more was saved. Whatever "
            "its forward() reads must be in its state_dict: keep tensors with register_buffer, and not as plain "
            "attributes, and make any change to its layers in its constructor.",
        )
        return dataclasses.replace(saved, fingerprint=found)
