"""PettingZoo's games by their ids in its registry, such as `classic/connect_four-v3` and `mpe/simple_tag-v4`."""

import importlib
import importlib.metadata
import importlib.util
from typing import Any

import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from cleanleague.util.errors import UserError, require, unknown_name

# The package that registers each family. Any other id would be unknown to the workers, which import none of yours.
PACKAGES = dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo") | {"mpe": "mpe2"}
# Teams that a game's names do not show, by the start of its `metadata["name"]`: the prefixes that join another.
JOINED_PREFIXES = {
    "simple_crypto": {"alice": "alice+bob", "bob": "alice+bob"},
    "simple_world_comm": {"leadadversary": "adversary"},
}
# Games with no opponent, in which random play does not show that.
COOPERATIVE = ("collect_treasure", "hanabi", "simple_reference")


def find_entry(env_id: str) -> Any:
    """The parallel form where there is one, since that asks for all of a step's actions at once."""
    family, _, rest = env_id.partition("/")
    family = "mpe" if family == "mpe2" else family
    require(
        family in PACKAGES,
        f"{env_id!r} is not in one of PettingZoo's families: {', '.join(PACKAGES)}. Name any other game as "
        "module:name, or as openspiel/<game>.",
    )
    package = PACKAGES[family]
    require(importlib.util.find_spec(package), f"{env_id} needs {package}. Run: pip install {package}")
    importlib.import_module(package)
    for kind in ("parallel", "aec"):
        try:
            return pettingzoo.spec(kind, f"{family}/{rest}")
        except PettingZooRegistryError:
            continue
    raise unknown_name("game", env_id, [each for each in sorted(pettingzoo.aec_registry) if each.startswith(family)])


def make_registered(env_id: str, **kwargs: Any) -> Any:
    """The fault is never in the user's code, so it needs no traceback."""
    try:
        return find_entry(env_id).make(**kwargs)
    except ImportError as error:
        extra = f"pettingzoo[{env_id.partition('/')[0]}]"
        raise UserError(f"it needs more packages ({error}). Run: pip install '{extra}'") from None
    except Exception as error:
        if not kwargs:
            raise
        raise UserError(f"it refuses its arguments ({error!r}). Mend --env-kwargs") from None
