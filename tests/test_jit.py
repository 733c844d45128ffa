import errno
import functools
import importlib
import os
import sys
import threading
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from cleanleague.util import jit

ROOT = jit.PACKAGE
HEAD = "from cleanleague.util.jit import jit\n"


def write(name, text):
    path = Path("toy", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def forget_modules():
    for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
        del sys.modules[name]
    importlib.invalidate_caches()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a toy package as a new process would, and gives its compiled function."""
    write("games/rng.py", "SEED = 1")
    write("games/ball/physics.py", HEAD + "@jit(inline='always')\ndef gravity(): return 10")
    write("networks/sizes.py", "WIDTH = 100")
    imports = "from toy.games.rng import SEED\nfrom toy.games.ball.physics import gravity\n"
    imports += "from toy.networks.sizes import WIDTH\n"
    write("networks/ball/net.py", HEAD + imports + "@jit\ndef total(): return SEED + gravity() + WIDTH")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(jit, "PACKAGE", tmp_path / "toy")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("CLEANLEAGUE_CACHE", str(tmp_path / "home"))

    def start():
        forget_modules()
        for name in ("_sources_in", "_writable_folder"):
            monkeypatch.setattr(jit, name, functools.cache(getattr(jit, name).__wrapped__))
        return importlib.import_module("toy.networks.ball.net").total

    yield start
    forget_modules()


def value_and_hits(function):
    return function(), function.stats.cache_hits.total()


@pytest.mark.parametrize(
    ("file", "total"), [("games/rng.py", 112), ("games/ball/physics.py", 121), ("networks/sizes.py", 211)]
)
def test_an_edit_to_a_callee_or_a_constant_takes_effect(start, file, total):
    assert [value_and_hits(start()) for _ in range(2)] == [(111, 0), (111, 1)]
    write(file, Path("toy", file).read_text().replace("1", "2"))
    assert [value_and_hits(start()) for _ in range(2)] == [(total, 0), (total, 1)]


def test_an_edit_takes_effect_when_a_notebook_imports_again(start):
    assert start()() == 111
    write("games/rng.py", "SEED = 2")
    forget_modules()
    assert importlib.import_module("toy.networks.ball.net").total() == 112
    write("games/rng.py", "SEED = 1")
    assert value_and_hits(start()) == (111, 1)


def test_the_first_place_that_can_be_written_is_used_and_none_is_needed(start, tmp_path):
    numba.config.CACHE_DIR = str(tmp_path / "chosen")
    for place in (tmp_path / "chosen", tmp_path / "toy/__pycache__", tmp_path / "home"):
        total = start()
        assert total() == 111
        assert list(place.rglob("net.total*.nbc"))
        place.rename(f"{place}.old")
        place.touch()  # A file in the way stops root too.
    total = start()
    assert (total(), total.stats.cache_path) == (111, None)
    assert Path(numba.config.CACHE_DIR) == tmp_path / "chosen"


def test_a_full_disk_costs_only_the_cache(start, monkeypatch):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", fill_up)
        assert start()() == 111
    assert [value_and_hits(start()) for _ in range(2)] == [(111, 0), (111, 1)]


@pytest.fixture
def double(start):
    """A function with two signatures, as a new process would import it."""
    write("networks/ball/net.py", HEAD + "@jit\ndef total(x): return 2 * x")
    return start


def test_two_writers_at_once_leave_each_signature_its_own_code(double, monkeypatch):
    total = double()
    assert (total(1), total(0.25)) == (2, 0.5)
    first, second = total.overloads.items()
    total._cache.flush()
    other, load_index = (
        threading.Thread(target=double()._cache.save_overload, args=second),
        IndexDataCacheFile._load_index,
    )

    def let_the_other_overtake(files):
        index = load_index(files)
        if not other.ident:
            other.start()
            other.join(0.3)
        return index

    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_load_index", let_the_other_overtake)
        total._cache.save_overload(*first)
        other.join()
    total = double()
    assert (total(1), total(0.25), total.stats.cache_hits.total()) == (2, 0.5, 2)


def test_a_writer_that_dies_after_the_index_leaves_no_other_signatures_code_in_use(double, monkeypatch):
    total = double()
    assert total(1) == 2
    total._cache.flush()  # As when the source file is touched. The data file stays, and its number is free again.
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", lambda *_: None)
        assert double()(0.25) == 0.5
    assert double()(0.25) == 0.5


def test_the_folders_unused_for_longest_are_cleared_out(start):
    base = Path("toy/__pycache__/compiled")
    for age in range(1, jit.MAX_FOLDERS + 1):
        (base / f"old{age}").mkdir(parents=True)
        os.utime(base / f"old{age}", (0, 1e9 - age))
    start()  # It takes two folders.
    assert {path.name for path in base.glob("old*")} == {f"old{age}" for age in range(1, jit.MAX_FOLDERS - 1)}


def test_no_game_or_network_uses_numbas_own_cache():
    files = [file for folder in ("games", "networks") for file in (ROOT / folder).rglob("*.py")]
    assert files
    assert [file.name for file in files if "cache=True" in file.read_text()] == []
