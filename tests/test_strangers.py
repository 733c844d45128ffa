"""Odd folders, and files that are too large, damaged or hostile."""

import io
import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import ROOT, command, evaluate, query, read_csv, save_player, train
from test_flags import rewrite

import league_eval
import ppo_league
import trueskill_eval
from cleanleague.util import limits
from cleanleague.util.errors import UserError
from cleanleague.util.user_code import needs_naming

SHORT = "--env-id duel --total-timesteps 300"


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


def edit_state(change):
    state = torch.load("run/resume.state")
    change(state)
    torch.save(state, "run/resume.state")


def flip_a_weights_bit():
    content = bytearray(Path("run/resume.state").read_bytes())
    weights = torch.load("run/resume.state")["league"]["learners"]["main"]["network"]["module.actor.0.weight"]
    content[content.index(weights.numpy().tobytes())] ^= 1
    Path("run/resume.state").write_bytes(content)


def compress_state():
    with (
        zipfile.ZipFile(io.BytesIO(Path("run/resume.state").read_bytes())) as old,
        zipfile.ZipFile("run/resume.state", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
        new.writestr("archive/data/999", bytes(10**7))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: edit_state(lambda state: state.update(seconds=Bomb())), "damaged"),
        (lambda: Path("run/resume.state").write_bytes(pickle.dumps(Bomb())), "damaged"),
        (flip_a_weights_bit, "damaged"),
        (compress_state, "damaged"),
        (lambda: edit_state(lambda state: state.pop("league")), "does not fit"),
        (lambda: edit_state(lambda state: state["league"]["learners"]["main"]["network"].popitem()), "does not fit"),
        (lambda: edit_state(lambda state: state["models"].append("../../elsewhere")), "not a plain name"),
        (lambda: save_player("run/pool/main_0.safetensors", "masked"), "plays masked"),
        (lambda: rewrite(Path("run/pool/main_0.safetensors"), format_version=99), "Upgrade"),
        (lambda: os.truncate("run/pool/main_0.safetensors", 900), "main_0.safetensors is damaged"),
        (lambda: Path("run/config.json").write_text("[" * 100_000), "damaged"),
        (lambda: os.truncate("run/config.json", 2 << 20), "larger than the limit"),
    ],
)
def test_a_damaged_or_hostile_run_is_refused_and_left_as_it_was(damage, message):
    train(ppo_league, SHORT)
    damage()
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    with pytest.raises(UserError, match=message):
        train(ppo_league, "--resume run --total-timesteps 600")
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
    assert not Path("exploded").exists()


@pytest.mark.parametrize("flag", ["env_id", "agent"])
@pytest.mark.parametrize("name", ["download.run.evil:env", "evil:env", "os:abort", "pytest:main"])
def test_a_strangers_run_cannot_import_code(flag, name):
    train(ppo_league, f"{SHORT} --run-dir download/run")
    for folder in (".", "download/run"):
        Path(folder, "evil.py").write_text("import os\nos.mkdir('exploded')")
    config = json.loads(Path("download/run/config.json").read_text())
    config["args"][flag] = name
    Path("download/run/config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"If you trust that code, name it with --{flag.replace('_', '-')}"):
        train(ppo_league, "--resume download/run")
    assert not Path("exploded").exists()


def test_code_that_the_user_has_named_resumes_unasked_but_its_namesake_does_not(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("CLEANLEAGUE_CACHE", str(Path("cache").resolve()))
    Path("named.py").write_text("from zoo_games import Script")
    assert needs_naming("named:Script") and not needs_naming("pettingzoo.classic.tictactoe_v3:env")
    train(ppo_league, "--env-id named:Script --total-timesteps 1 --num-steps 2")
    assert train(ppo_league, "--resume run").league.game.name == "named:Script"
    Path("download").mkdir()
    Path("download/named.py").touch()
    monkeypatch.syspath_prepend("download")
    assert needs_naming("named:Script")


def test_files_that_the_user_put_in_a_pool_are_never_deleted():
    save_player("mine/pool/champion_seed_0.safetensors")
    with pytest.raises(UserError, match="already holds a run"):
        train(ppo_league, f"{SHORT} --run-dir mine")
    train(ppo_league, SHORT)
    for name in ("best", "champion_7"):
        save_player(f"run/pool/{name}.safetensors")
    train(ppo_league, "--resume run --total-timesteps 900 --phase-steps 10 --max-pool-size 1")
    assert len({"best", "champion_7"} & {path.stem for path in Path("run/pool").iterdir()}) == 2


def test_a_partial_copy_of_a_run_is_not_taken_for_one_that_never_started(capsys):
    train(ppo_league, SHORT)
    shutil.copytree("run", "part", ignore=shutil.ignore_patterns("models", "resume.state"))
    with pytest.raises(UserError, match=r"no resume\.state"):
        train(ppo_league, "--resume part")
    Path("run/ledger.sqlite").write_bytes(b"")
    train(ppo_league, "--resume run")
    assert "has lost games" in capsys.readouterr().err


def test_every_file_that_is_skipped_is_named(capsys):
    save_player("models/GOOD.SAFETENSORS")
    Path("models/link.safetensors").symlink_to("nowhere")
    for number in range(5):
        Path(f"models/empty{number}.safetensors").touch()
    evaluate(trueskill_eval, "--models-dir models --max-games 10")
    errors = capsys.readouterr().err
    assert all(f"models/{name}.safetensors" in errors for name in ["link", *(f"empty{n}" for n in range(5))])


def test_a_pickle_under_either_suffix_runs_nothing(capsys):
    save_player("models/good.safetensors")
    for suffix in ("pt", "safetensors"):
        torch.save({"weights": Bomb()}, f"models/bomb.{suffix}")
    evaluate(trueskill_eval, "--models-dir models --max-games 10")
    assert capsys.readouterr().err.count("Skipped: models/bomb") == 2
    assert not Path("exploded").exists()


@pytest.mark.slow
def test_inputs_beyond_the_limits_are_refused_under_a_cap_on_memory_and_time():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)

    save_player("models/good.safetensors", "tictactoe")
    hostile = {
        **{f"wide{n}": {"network": {"hidden_sizes": [7000, 7000 - n]}} for n in range(200)},  # 400 MB each, if built.
        "wider": {"network": {"hidden_sizes": [10**6] * 2}},
        "recurrent": {"network": {"hidden_sizes": [10**6], "recurrent": True}},
        "deep": {"network": {"hidden_sizes": [1] * 10**5}},
        "mapped": {"network": {"hidden_sizes": [8], "mapped_inputs": 10**9}},
        "unmapped": {"network": {"hidden_sizes": [8], "mapped_inputs": -1}},
        "words": {"network": {"hidden_sizes": "many"}},
        "slow": {"action_repeat": 10**12},
        "late": {"global_step": 10**400},
        "escape": {"game": "\x1b]0;hello\x07"},
    }
    for name, changes in hostile.items():
        rewrite(Path(shutil.copy("models/good.safetensors", f"models/{name}.safetensors")), **changes)
    safetensors.numpy.save_file({"w": np.ones(1)}, "models/nested.safetensors", {"cleanleague": "[" * 10**5})
    Path("models/header.safetensors").write_bytes((90 << 20).to_bytes(8, "little"))
    Path("models/huge.safetensors").touch()
    os.truncate("models/huge.safetensors", limits.MAX_CHECKPOINT_BYTES + 1)
    words, threads = command("trueskill_eval.py", "--models-dir models --max-games 10"), {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(words, preexec_fn=cap, capture_output=True, text=True, env=os.environ | threads)
    assert result.returncode == 0, result.stderr
    assert "Rating 4 players" in result.stdout
    skipped = "\n".join(line for line in result.stderr.splitlines() if "Skipped: " in line)  # Grouped by reason.
    assert all(f"models/{name}.safetensors" in skipped for name in (*hostile, "nested", "header", "huge"))
    assert "\x1b" not in result.stderr


def test_too_many_players_or_too_large_a_table_are_refused():
    Path("many.csv").write_text("winner,loser\n" + "".join(f"a{n},b{n}\n" for n in range(limits.MAX_PLAYERS)))
    with pytest.raises(UserError, match="line 50002: there are more than 100,000 players"):
        evaluate(trueskill_eval, "--results many.csv")
    Path("some.csv").write_text("winner,loser\n" + "".join(f"a,b{n}\n" for n in range(1000)))
    with pytest.raises(UserError, match="up to 1,000 players"):
        evaluate(league_eval, "--results some.csv")
    os.truncate("many.csv", limits.MAX_CSV_BYTES + 1)
    with pytest.raises(UserError, match="larger than the limit of 1,024 MB"):
        evaluate(trueskill_eval, "--results many.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--num-steps 1e12", "rollouts need"),
        ("--num-selfplay-envs 1e12", "at most 1,000,000"),
        ("--main-exploiter-share 1e9", "Lower its share"),
        ("--num-league-exploiters 1e9", "at most 1,000"),
        ("--num-workers 1e6", "at most 1,024"),
        ("--action-repeat 1e12", "at most 1,000,000"),
        ("--pretrain ~nobody-at-all/model.safetensors", "home of no user"),
    ],
)
def test_flags_beyond_the_limits_are_refused_before_anything_is_written(flags, message):
    with pytest.raises(UserError, match=message):
        train(ppo_league, flags)
    assert list(Path().iterdir()) == []


def test_spaces_accents_and_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("höme dir").resolve()))
    save_player("höme dir/départ 1.safetensors")
    files = "--pretrain '~/départ 1.safetensors' --opponents '~/départ 1.safetensors'"
    train(ppo_league, f"{SHORT} {files} --run-dir '~/mes essais/été [1]'")
    train(ppo_league, "--resume '~/mes essais/été [1]' --total-timesteps 600")
    Path("höme dir/ancres é.csv").write_text("name,mu,sigma\nlow,3,1\n")
    evaluate(trueskill_eval, "--models-dir '~/mes essais' --anchors '~/ancres é.csv' --output-dir ~/où --max-games 200")
    assert {row["name"]: row["mu"] for row in read_csv("höme dir/où/duel/leaderboard.csv")}["low"] == "3.0"
    assert not Path("~").exists()


def test_odd_file_names_become_names_that_every_output_can_hold(capsys):
    stems = [unicodedata.normalize("NFD", "été"), "two  spaces", "bell\x07\x1b[2J", os.fsdecode(b"latin\xe9")]
    for seed, stem in enumerate([*stems, "'); DROP TABLE games; --"]):
        save_player("plain.safetensors", seed=seed, player="main\x1b\udc80")
        Path("models").mkdir(exist_ok=True)
        Path("plain.safetensors").rename(f"models/{stem}.safetensors")
    Path("anchors.csv").write_text("name,mu,sigma\nété,7,1\ntwo  spaces,9,1\n")
    evaluate(trueskill_eval, "--models-dir models --bots --anchors anchors.csv --max-games 200")
    board = {row["name"]: row["mu"] for row in read_csv("models/ratings/duel/leaderboard.csv")}
    assert board.keys() == {"été", "two spaces", "bell??[2J", "latin?", "'); DROP TABLE games; --"}
    assert (board["été"], board["two spaces"]) == ("7.0", "9.0")
    assert {name for (name,) in query("models/ratings/duel/ledger.sqlite", "SELECT name FROM players")} == set(board)
    assert "\x1b" not in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_read_only_models_folder_is_rated_into_the_working_folder(network):
    save_player("models/a.safetensors", "tictactoe")
    script = 'mount --bind -o ro models models && exec "$@"'
    words = [sys.executable, ROOT / "trueskill_eval.py", "--models-dir", "models", "--max-games", "20"]
    result = subprocess.run([*network, "unshare", "--mount", "sh", "-c", script, "sh", *words], capture_output=True)
    assert result.returncode == 0, result.stderr
    assert b"models is read-only" in result.stderr
    assert "a" in {row["name"] for row in read_csv("ratings/tictactoe/leaderboard.csv")}
