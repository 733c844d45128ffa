"""Reads the `.pt` files that MicroRTS-Py writes: bare state dicts, whose shapes say which GridNet they hold."""

import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch

from cleanleague.games.microrts.planes import STOCK_PLANES
from cleanleague.networks.microrts.gridnet import GridNet, LargeGridNet
from cleanleague.util.errors import UserError, require

MAX_BYTES = 64 << 20  # The larger network takes 3.4 MB.


def read_state_dict(path: Path) -> tuple[str, dict[str, bool], dict[str, np.ndarray]]:
    """The agent's name, its config and its weights."""
    advice = "Only the state dict of one of MicroRTS-Py's GridNets can be read from a .pt file."
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_BYTES, f"{path} holds more than {MAX_BYTES >> 20} MB. {advice}")
        with warnings.catch_warnings(action="ignore"):
            tensors = torch.load(path, map_location="cpu", weights_only=True)  # Refuses to run any code in the file.
        tensors.pop("mask_value", None)
        # A tensor's shape can claim far more numbers than the file holds.
        require(4 * sum(each.numel() for each in tensors.values()) <= MAX_BYTES, f"{path} is too large. {advice}")
        weights = {name: tensor.detach().float().contiguous().numpy() for name, tensor in tensors.items()}
        extra_planes = weights["encoder.1.weight"].shape[1] - STOCK_PLANES
    except UserError:
        raise
    except Exception:  # What a damaged pickle raises is anyone's guess.
        raise UserError(f"{path} is damaged, or holds something else. {advice}") from None
    require(extra_planes in (0, 2, 4), f"{path} takes {STOCK_PLANES + extra_planes} planes, not 27, 29 or 31. {advice}")
    agent = LargeGridNet.agent if "encoder.10.weight" in weights else GridNet.agent
    return agent, {"terrain": extra_planes >= 2, "visibility": extra_planes == 4}, weights
