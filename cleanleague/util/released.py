"""Keeps the import paths of earlier releases working. Paths here leave out the leading `cleanleague.`."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    # A released module, and where it is now.
    "arena": "play.arena",
    "checkpoints": "storage.checkpoints",
    "commands": "cli.commands",
    "errors": "util.errors",
    "events": "storage.events",
    "files": "util.files",
    "games.cache": "util.cache",
    "games.dice": "games.rng",
    "games.pulse": "util.heartbeat",
    "interrupts": "util.interrupts",
    "kernels": "networks.kernels",
    "ledger": "storage.ledger",
    "limits": "util.limits",
    "networks.compact": "networks.microrts.compact",
    "networks.facts": "networks.microrts.facts",
    "networks.faster": "networks.acceleration",
    "networks.gridnet": "networks.microrts.gridnet",
    "networks.orders": "networks.microrts.orders",
    "networks.published": "networks.microrts.published",
    "networks.supplied": "networks.custom",
    "processes": "util.processes",
    "quick_help": "cli.quick_help",
    "ranks": "training.ranks",
    "rating.imports": "rating.results_files",
    "rating.jobs": "rating.dispatch",
    "rating.opening": "rating.setup",
    "rating.tables": "storage.tables",
    "ray_workers": "play.ray_jobs",
    "roster": "play.roster",
    "soap": "networks.soap",
    "stepping": "play",
    "stepping.failures": "play.failures",
    "stepping.guarded": "play.guarded",
    "stepping.shared": "play.shared_memory",
    "stepping.spread": "play.workers",
    "tracking": "storage.tracking",
    "training.background": "training.live_rating",
    "training.contents": "storage.run_files",
    "training.folder": "storage.run_folder",
    "training.launch": "training.restarts",
    "training.parsing": "cli.trainer",
    "training.records": "training.output",
    "transfer": "networks.transfer",
    "user_code": "util.user_code",
    "workers": "play.jobs",
    # A name that has left its module, or was renamed, under the module's present path.
    "games.slimevolley.physics:Record": "games.slimevolley.physics:Struct",
    "networks.custom:SuppliedNetwork": "networks.custom:CustomNetwork",
    "networks.recurrent:RecurrentGridNet": "networks.microrts.recurrent:RecurrentGridNet",
    "play.jobs:Workers": "play.jobs:LocalRunner",
    "play.jobs:usable_cores": "util.cpu:usable_cores",
    "play.ray_jobs:RayWorkers": "play.ray_jobs:RayRunner",
    "rating.matches:record_video": "rating.video:record_video",
    "storage.ledger:GameRecord": "storage.ledger:LedgerRow",
    "training.agreement:Pooled": "training.agreement:Totals",
    "storage.tracking:WANDB_FINISH_SECONDS": "storage.wandb_mirror:WANDB_FINISH_SECONDS",
    "storage.tracking:WANDB_TIMEOUT_SECONDS": "storage.wandb_mirror:WANDB_TIMEOUT_SECONDS",
    "training.args:CONFIG_FILE": "storage.run_files:CONFIG_FILE",
    "training.args:CONFIG_VERSION": "storage.run_files:CONFIG_VERSION",
    "training.args:parse_args": "cli.trainer:parse_args",
    "training.args:read_config": "storage.run_files:read_config",
    "training.live_rating:Background": "training.live_rating:LiveRating",
    "training.output:Records": "training.output:RunOutput",
    "training.payoff:Record": "training.payoff:PairRecord",
    "training.restarts:shared_args": "cli.torchrun:shared_args",
}
_PREFIX = "cleanleague."


def moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has lost some of its names."""

    def find(name: str) -> Any:
        if home := MOVED.get(f"{module.removeprefix(_PREFIX)}:{name}"):
            return pkgutil.resolve_name(_PREFIX + home)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Importer:
    """A released path gives the moved module itself, so a program that patches it still changes what runs."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(home).setdefault("__getattr__", moved_names(home.__name__))
        sys.modules[module.__name__] = home


def install() -> None:
    """It goes first, since a checkout may still hold an emptied folder under a released name."""
    sys.meta_path.insert(0, _Importer())
