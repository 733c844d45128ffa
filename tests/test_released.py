"""Programs that were written against a release keep working."""

import importlib
import pickle

import pytest
from helpers import ROOT

RELEASE = ROOT / "tests/release"


def test_every_released_module_function_and_class_imports_by_its_released_path():
    missing = []
    for module, *names in map(str.split, (RELEASE / "names.txt").read_text().splitlines()):
        missing += [f"{module}.{name}" for name in names if not hasattr(importlib.import_module(module), name)]
    assert missing == []


def test_a_released_path_gives_the_same_objects_and_passes_patches_on(monkeypatch):
    from cleanleague.errors import UserError

    from cleanleague import limits
    from cleanleague.util import errors
    from cleanleague.util import limits as moved

    assert UserError is errors.UserError is pickle.loads(b"ccleanleague.errors\nUserError\n.")
    monkeypatch.setattr(limits, "MAX_ENVS", 7)
    assert moved.MAX_ENVS == limits.MAX_ENVS == 7
    with pytest.raises(ImportError):
        from cleanleague.errors import nothing  # noqa: F401
