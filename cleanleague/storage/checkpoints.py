"""Checkpoints: safetensors files whose metadata says enough to play them by path alone."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
import torch

from cleanleague.games.interface import Game
from cleanleague.games.names import base_name, words_of
from cleanleague.networks import Network, build_network
from cleanleague.networks.fingerprint import has_fingerprint
from cleanleague.networks.microrts.gridnet import read_state_dict
from cleanleague.networks.transfer import download
from cleanleague.storage.run_files import read_config
from cleanleague.util.errors import UserError, reading_file, require, warn
from cleanleague.util.files import require_format, require_size, write_atomically
from cleanleague.util.limits import MAX_ACTION_REPEAT, MAX_CHECKPOINT_BYTES, MAX_CONFIG_BYTES, MAX_SIMULATIONS
from cleanleague.util.shipped import locate
from cleanleague.util.user_code import is_in_running_script, is_same_code, is_user_code

# Earlier files read as they are. Version 2 brought input maps, 3 adapters and roles, and 4 heads behind a trunk,
# `resnet` and longer fingerprints. A file is marked with the lowest version that holds it, for older releases.
FORMAT_VERSION = 4
SUFFIX = ".safetensors"
PUBLISHED_SUFFIX = ".pt"
MAIN = "main"  # The first learner's name, and the role of every main agent.
_METADATA_KEY = "cleanleague"
_RANGES = {"action_repeat": range(1, MAX_ACTION_REPEAT + 1), "global_step": range(2**63)}
_WIDE_LAYER = 512


@dataclass(frozen=True, eq=False)
class Checkpoint:
    weights: dict[str, np.ndarray]
    game: str
    agent: str
    network: dict[str, Any]
    action_repeat: int
    greedy: bool
    player: str
    global_step: int
    classic: bool = False
    conditions: dict[str, Any] = field(default_factory=dict)  # The game's, in training.
    role: str = ""  # Its learner's.
    fingerprint: list[float] = field(default_factory=list)  # What a user's network gave for fixed inputs.
    reward_scale: float = 0.0  # What its critic counts a reward of 1 as, or 0 if that was not recorded.
    search: int = 0  # Simulations for each move. It is chosen for play, and is never stored.

    @property
    def is_main(self) -> bool:
        """A file that records no role is from a release, whose learners were named after their roles."""
        return self.role == MAIN if self.role else self.player.startswith(MAIN)

    @property
    def partial_obs(self) -> bool:
        return bool(self.conditions.get("partial_obs"))

    def differences(self, game: Game) -> list[str]:
        """In words, how the game has changed since training, where that matters to this network."""
        adapter = self.network.get("adapter")
        conditions = self.conditions | {"normalised": isinstance(adapter, dict) and adapter.get("normalise")}
        return [f"in {self.game}"] * (words_of(self.game) != words_of(game.name)) + game.differences(conditions)

    def known_reward_scale(self, path: object) -> float:
        require(
            self.reward_scale,
            f"{path} does not record its --reward-scale, so its values cannot be put in the game's units. "
            "Load it from the folder of the run that trained it.",
        )
        return self.reward_scale

    def with_search(self, simulations: int, game: Game, name: object) -> Checkpoint:
        """With 0 simulations, it is itself."""
        is_count = isinstance(simulations, int | np.integer) and 0 <= simulations <= MAX_SIMULATIONS
        require(is_count, f"A search takes 0 to {MAX_SIMULATIONS:,} simulations, not {simulations!r}.")
        if not simulations:
            return self
        cannot, fix = f"{name} cannot search:", "Leave the search out."
        require(not game.why_no_search, f"{cannot} {game.name} {game.why_no_search}. {fix}")
        is_duel = game.seating.count == 2 and game.is_zero_sum
        require(is_duel, f"{cannot} its critic values only one seat, so it needs a zero-sum game for two. {fix}")
        require(not self.network.get("recurrent"), f"{cannot} it has a memory, which a position does not hold. {fix}")
        self.known_reward_scale(name)
        return replace(self, search=int(simulations), greedy=True)

    @functools.cached_property
    def key(self) -> str:
        """Equal for two checkpoints exactly when they play alike, whatever their names."""
        style = [self.game, self.agent, self.network, self.action_repeat, self.greedy, *["classic"] * self.classic]
        style += [{"search": self.search}] * bool(self.search)
        digest = hashlib.sha256(json.dumps(style, sort_keys=True).encode())
        for name in sorted(self.weights):
            digest.update(name.encode() + self.weights[name].tobytes())
        return digest.hexdigest()[:32]

    def build(self, game: Game, kind: Any = None) -> Network:
        """`kind` is a script's `Agent`, to use in place of the stock class."""
        with torch.random.fork_rng(devices=[]):  # Loading a player must not change a seeded run.
            network = build_network(game, self.agent, self.network, kind)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        if self.fingerprint and kind is None and not has_fingerprint(network.eval(), self.fingerprint):
            raise _OtherCode(
                f"{self.player}_{self.global_step} was trained with another version of {self.agent}, which gave other "
                "outputs. Restore that code, and give a changed network a new name or a new file. If its forward() "
                "reads a flag or a global, keep that value in a buffer."
            )
        return network.eval()

    def save(self, path: Path) -> None:
        described = {name: getattr(self, name) for name in _FIELD_TYPES}
        parts = {name for config in (self.network, *self.network.get("roles", ())) for name in config}
        version = 4 if self.fingerprint or "trunk" in parts else 3 if parts & {"adapter", "roles"} else 2
        metadata = {_METADATA_KEY: json.dumps({"format_version": version, **described})}
        write_atomically(path, safetensors.numpy.save(self.weights, metadata))


_FIELD_TYPES = {name: get_origin(kind) or kind for name, kind in get_type_hints(Checkpoint).items()}
del _FIELD_TYPES["weights"], _FIELD_TYPES["search"]  # The rest is a file's metadata.


class _OtherCode(UserError):
    """A user's network no longer computes what it did in training."""


def copy_weights(network: Network) -> dict[str, np.ndarray]:
    names, arrays = network.stored_names().values(), download(list(network.state_dict().values()))
    return {name: array.copy() for name, array in zip(names, arrays, strict=True)}


def load_checkpoint(
    path: Path, agent: str | Sequence[str] | None = None, or_built_in: bool = False, or_in_script: bool = False
) -> Checkpoint:
    """Read a checkpoint. Nothing in the file is run or imported.

    `agent` names the networks that it may hold, and `or_built_in` admits ours too. A user's network is refused
    unless it is named here, since building it would import its module. `or_in_script` admits the running script's.
    """
    path = locate(path)
    require(path.is_file(), f"There is no checkpoint file at {path}. Give the path of a {SUFFIX} file.")
    with contextlib.suppress(OSError):  # A trainer may prune it at any moment. The readers below will say so.
        require_size(path, MAX_CHECKPOINT_BYTES, "Use another checkpoint.")
    if path.suffix.lower() == PUBLISHED_SUFFIX:  # MicroRTS-Py's agents sample, and were trained under classic rules.
        kind, config, weights = read_state_dict(path)
        conditions = {"partial_obs": config["visibility"]}
        checkpoint = Checkpoint(weights, "microrts", kind, config, 1, False, path.stem, 0, True, conditions)
    else:
        checkpoint = _read_own(path)
    require(
        all(np.isfinite(array).all() for array in checkpoint.weights.values()),
        f"{path} holds weights that are NaN or infinite. Use an earlier checkpoint.",
    )
    allowed = [agent] if isinstance(agent, str) else list(agent or ())
    if named := next((name for name in allowed if is_same_code(checkpoint.agent, name)), None):
        return replace(checkpoint, agent=named)
    if is_user_code(checkpoint.agent):
        require(
            or_in_script and is_in_running_script(checkpoint.agent),
            f"{path} needs the network {checkpoint.agent!r}. If you trust that code, name it with --agent.",
        )
    elif allowed and not or_built_in:
        raise UserError(f"{path} holds a {checkpoint.agent!r} agent, not {' or '.join(map(repr, allowed))}.")
    return checkpoint


def _read_own(path: Path) -> Checkpoint:
    fix = "Copy it again or use another."
    with reading_file(lambda error: f"{path} is damaged or is not a checkpoint ({error}). {fix}"):
        with path.open("rb") as raw:
            if (header_bytes := int.from_bytes(raw.read(8), "little")) > 8 * MAX_CONFIG_BYTES:
                raise ValueError(f"it claims a header of {header_bytes:,} bytes")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require(_METADATA_KEY in metadata, f"{path} was not written by cleanleague. Use a trainer's checkpoint.")
            described = json.loads(metadata[_METADATA_KEY])
            require_format(path, described["format_version"], FORMAT_VERSION)
            described = {name: described[name] for name in _FIELD_TYPES if name in described}
            for name, value in described.items():
                if not isinstance(value, _FIELD_TYPES[name]) or (name in _RANGES and value not in _RANGES[name]):
                    raise ValueError(f"its {name} is {value!r:.50}")
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (It is not a dict.)
            checkpoint = Checkpoint(weights, **described)
    if not checkpoint.reward_scale and path.resolve().parent.name in ("models", "pool"):  # Early files do not say.
        with contextlib.suppress(OSError, ValueError, TypeError):
            return replace(checkpoint, reward_scale=trained_reward_scale(path.resolve().parents[1]))
    return checkpoint


def trained_reward_scale(run: Path) -> float:
    return float(read_config(run)["args"].get("reward_scale", 1.0))


def _check_weights(checkpoint: Checkpoint, game: Game) -> None:
    """Before anything is allocated, since a tiny file can ask for a huge network."""
    require(all(array.dtype.kind == "f" for array in checkpoint.weights.values()), "Its weights are not floats.")
    if max(checkpoint.network.get("hidden_sizes", ()), default=0) > _WIDE_LAYER or game.roles:
        with torch.device("meta"):
            tensors = build_network(game, checkpoint.agent, checkpoint.network).state_dict()
        wanted = sum(each.numel() for each in tensors.values())
        held = sum(array.size for array in checkpoint.weights.values())
        require(held == wanted, f"It holds {held:,} of the network's {wanted:,} weights.")


def check_playable(checkpoint: Checkpoint, path: Path, game: Game) -> Network:
    require(
        is_same_code(base_name(checkpoint.game), base_name(game.name)),
        f"{path} plays {checkpoint.game}, not {game.name}. Choose another checkpoint or another --env-id.",
    )
    try:
        if not is_user_code(checkpoint.agent):
            _check_weights(checkpoint, game)
        network = checkpoint.build(game)
    except _OtherCode as error:
        raise UserError(f"{path}: {error}") from None
    except (ValueError, RuntimeError, TypeError) as error:
        reason = " ".join(str(error).split())[:200]
        require(
            words_of(checkpoint.game) == words_of(game.name),
            f"{path} plays {checkpoint.game}, and does not fit {game.name}. Give the same --env-kwargs.",
        )
        raise UserError(f"{path} describes a network that cannot be built. Use another checkpoint. {reason}") from None
    return network


def warn_of_other_conditions(checkpoint: Checkpoint, name: object, game: Game) -> bool:
    """Returns whether there was anything to warn of."""
    if differences := checkpoint.differences(game):
        advice = "The map flags and --partial-obs set how it plays here." if game.has_options else "It may play badly."
        warn(f"{name} was trained {' and '.join(differences)}. {advice}")
    return bool(differences)
