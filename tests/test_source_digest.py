"""The digest that ties stored results to the user's code."""

import hashlib
import importlib
import sys
from pathlib import Path

import pytest

from cleanleague.util.user_code import source_digest


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        importlib.invalidate_caches()

    yield write
    for module in [name for name in sys.modules if name.startswith("dg_")]:
        del sys.modules[module]


def test_a_lone_file_has_the_digest_of_its_bytes(write):
    text = "import os.path, json, numpy, missing\nfrom torch import *\nfrom cleanleague.games import Game\n"
    write("dg_pack/__init__.py", "")
    write("dg_pack/game.py", text)
    write("dg_pack/unused.py", "x = 1")
    assert source_digest("dg_pack.game:Env(size=3)") == hashlib.sha256(text.encode()).hexdigest()[:16]


def test_an_installed_game_has_the_digest_of_the_named_file():
    import pettingzoo

    named = Path(pettingzoo.__file__).parent / "test" / "api_test.py"
    assert source_digest("pettingzoo.test.api_test:env") == hashlib.sha256(named.read_bytes()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("statement", "imported"),
    [
        ("import dg_rules", "dg_rules.py"),
        ("def bot():\n    from dg_rules import best", "dg_rules.py"),
        ("from . import rules", "dg_pack/rules.py"),
        ("from .deep.er import thing", "dg_pack/deep/er.py"),
        ("", "dg_pack/__init__.py"),
        ("import dg_other.inner.rules", "dg_other/inner/__init__.py"),
        ("from dg_other import *", "dg_other/rules.py"),
        ("importlib.import_module('dg_rules')", "dg_rules.py"),
        ("import_module('.rules', __package__)", "dg_pack/rules.py"),
        ("import_module(f'dg_other.bot_{level}')", "dg_other/bot_3.py"),
        ("__import__(name)", "dg_pack/rules.py"),
    ],
)
def test_an_edit_to_a_file_that_is_imported_at_second_hand_changes_the_digest(write, statement, imported):
    write("dg_game.py", "from dg_pack.middle import Env")
    write("dg_pack/middle.py", f"import dg_game\n{statement}")
    write(imported, "x = 1")
    before = source_digest("dg_game:Env")
    write("dg_unused.py", "x = 2")
    assert source_digest("dg_game:Env") == before
    write(imported, "x = 2")
    assert source_digest("dg_game:Env") != before


def test_the_digest_does_not_depend_on_what_has_been_imported(write):
    write("dg_game.py", "def bot():\n    import dg_pack.deep.rules\ndef never():\n    import dg_broken")
    write("dg_pack/deep/rules.py", "x = 1")
    write("dg_broken.py", "print 'hello'")
    before = source_digest("dg_game")
    assert "dg_game" not in sys.modules
    importlib.import_module("dg_game").bot()
    assert source_digest("dg_game") == before
