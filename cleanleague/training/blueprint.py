"""What a league's learners are built from: the script's `Agent`, the flags, `--pretrain`, or a resumed run."""

import dataclasses
from pathlib import Path

import torch
from torch import nn

from cleanleague.games import load_game
from cleanleague.games.interface import Game
from cleanleague.networks import AGENTS, MLP, Network, new_network
from cleanleague.networks.fingerprint import fingerprint
from cleanleague.networks.stand_in import is_plain_mlp, mlp_from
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

_BUILT_IN = frozenset(AGENTS)  # Before any script can add to them.


class Blueprint:
    def __init__(self, args: RunArgs, game: Game, agent_class: type[nn.Module] | None) -> None:
        """It sets `args.agent` to an edited `Agent`'s name, and `args.hidden_sizes` to those of `--pretrain`."""
        self._args, self._game = args, game
        args.settle_agent(game)  # A program may have left out `check`.
        self._plain_class: type[nn.Module] | None = None
        self._edited_name: str | None = None
        self._model: Checkpoint | None = None
        if game.normalised and ranks.count() > 1:  # Trial games found it, and all ranks need networks of one shape.
            vars(game)["hides_seat"] = ranks.from_first(lambda: game.hides_seat)
        if agent_class:
            self._take_agent_class(agent_class)
        require(
            args.resume or not args.agent.startswith("__main__:"),
            f"The evaluators could never import {args.agent}. Put it in a .py file whose name has no other dot, "
            "and is no other module's.",
        )
        if args.resume:  # Its shape may have come from --pretrain.
            mains_first = sorted(snapshot_files(args.resume), key=lambda path: path.stem.rpartition("_")[0] != MAIN)
            self._model = self.load(mains_first[0]) if mains_first else None
            if self._model and game.normalised and (differences := self._model.differences(game)):
                raise UserError(
                    f"{args.resume} was trained {' and '.join(differences)}, so its networks would misread it now. "
                    "Undo that change to the game, or start a new run."
                )
        elif args.pretrain:
            self._model = self._read_pretrained(args.pretrain)

    def _take_agent_class(self, kind: type[nn.Module]) -> None:
        args, game = self._args, self._game
        can_play = MLP.agent in game.agents
        if is_plain_mlp(kind, *((game, args.hidden_sizes) if can_play else (load_game("tictactoe"), (8, 8)))):
            self._plain_class = kind
            return
        name = self._edited_name = importable_name(f"{kind.__module__}:{kind.__name__}")
        is_chosen = bool(args.resume or args.pretrain or args.was_given("agent"))
        if args.agent != name and args.agent != MLP.agent and is_chosen:
            warn(f"This script's Agent is edited, but this run trains {args.agent}, so the edit has no effect.")
            return
        require(
            can_play,
            f"This script's Agent is edited, but it cannot play {game.name}, whose actions are not flat. "
            f"Undo the edit, or name the network with --agent: {', '.join(game.agents)}.",
        )
        require(
            args.agent == name or not (args.resume or args.pretrain),
            f"This script's Agent is edited, but {args.resume or args.pretrain} holds the plain mlp. "
            "Start a new run without that flag, or undo the edit.",
        )
        require(import_named(name) is kind, f"{name} must be a class at the top level of its file.")
        args.agent = name
        remember_named(name)
        if ranks.rank() == 0:
            print(f"Agent is edited, so it runs as written. Its checkpoints need --agent {name}.", flush=True)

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
        if sizes != args.hidden_sizes:
            warn(f"The network comes from --pretrain, so its hidden sizes are {sizes}.")
            args.hidden_sizes = sizes
        if self._game.normalised:
            warn_of_other_conditions(start, path, self._game)
        self.warn_of_other_repeat(start, path)
        return start

    def warn_of_other_repeat(self, checkpoint: Checkpoint, path: Path) -> None:
        if checkpoint.action_repeat != self._args.action_repeat:
            warn(f"{path} was trained with --action-repeat {checkpoint.action_repeat}, unlike this run.")

    def load(self, path: Path, or_built_in: bool = False) -> Checkpoint:
        checkpoint = load_checkpoint(path, self._args.agent, or_built_in)
        check_playable(checkpoint, path, self._game)
        return checkpoint

    def new_network(self) -> Network:
        args, game = self._args, self._game
        if self._model:
            network = self._model.build(game)
        elif self._plain_class and args.agent == MLP.agent and not args.recurrent:
            network = mlp_from(self._plain_class, game, args.hidden_sizes).eval()
        else:
            network = new_network(game, args.agent, args.hidden_sizes, args.recurrent, args.agent == self._edited_name)
        if any(isinstance(layer, nn.modules.dropout._DropoutNd) and layer.p for layer in network.modules()):
            warn("Dropout acts in updates and not in play, so it adds noise to PPO's probability ratios.")
        return network

    def sample(self) -> Network:
        """A network to look at. Making it draws none of the run's random numbers."""
        with torch.random.fork_rng(devices=[]), without_warnings():
            return self.new_network()

    def checkpoint(self, network: Network, player: str, role: str, global_step: int) -> Checkpoint:
        args, game, kind = self._args, self._game, type(network)
        require(
            network.agent not in _BUILT_IN or kind.__module__.startswith("cleanleague."),
            f"{kind.__name__} would be saved as {network.agent}, and rebuilt as that. "
            f"Name it with --agent {importable_name(f'{kind.__module__}:{kind.__name__}')}.",
        )
        style = (network.agent, network.config, args.action_repeat, args.greedy)
        saved = Checkpoint(
            copy_weights(network),
            game.name,
            *style,
            player,
            global_step,
            args.classic,
            game.conditions,
            role,
            reward_scale=float(getattr(args, "reward_scale", 1.0)),
        )
        if is_user_code(network.agent):
            return dataclasses.replace(saved, fingerprint=fingerprint(saved.build(game), game))
        return saved
