"""--compile and --mixed-precision, applied to a learner's network. Its weights and checkpoints stay as they are."""

import os
import shutil
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from cleanleague.networks.base import Network
from cleanleague.util.errors import require


def use_mixed_precision(network: Any) -> None:
    """The layers run in bfloat16, which needs no loss scaling. Probabilities and losses stay in float32."""
    device, exact = network.device.type, type(network).logits_and_values
    require(
        device != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False),
        "This GPU has no bfloat16. Use --no-mixed-precision.",
    )

    def logits_and_values(self: Network, *inputs: Any) -> tuple[Tensor, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16):
            logits, values = exact(self, *inputs)
        return logits.float(), values.float()

    network.logits_and_values = MethodType(logits_and_values, network)  # deepcopy binds a method to the copy.


def compile_update(network: Network) -> None:
    """Only the update, whose minibatches keep their size. In play, the number of rows changes at every step."""
    require(
        not network.reads_on_host,
        f"{network.agent} works on lists of units whose lengths keep changing. Leave out --compile.",
    )
    require(shutil.which(os.environ.get("CXX", "g++")), "--compile needs a C++ compiler. Install g++, or set CXX.")
    network.evaluate = MethodType(torch.compile(type(network).evaluate), network)  # type: ignore[method-assign]
