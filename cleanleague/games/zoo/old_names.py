"""Keeps games working that were written for an older PettingZoo."""

import importlib
from types import ModuleType
from typing import Any


class _SelectorModule(ModuleType):
    """Can be called and subclassed like the class that it holds."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.AgentSelector(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (self.AgentSelector,)


def allow_old_names() -> None:
    """`from pettingzoo.utils import agent_selector` gave a class up to 1.24, and now gives that class's module."""
    importlib.import_module("pettingzoo.utils.agent_selector").__class__ = _SelectorModule
