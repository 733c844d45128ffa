import errno
import json
import os
import re
import shutil
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import imageio_ffmpeg
import pytest
import wandb
from helpers import TINY, evaluate, scalars, train
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.summary.writer import event_file_writer
from torch.utils.tensorboard import SummaryWriter
from wandb.proto.wandb_internal_pb2 import Record

import league_eval
import ppo_league
import ppo_selfplay
from cleanleague.storage.tracking import Tracker
from cleanleague.storage.wandb_mirror import WandbMirror
from cleanleague.training.output import RunOutput


@pytest.fixture(autouse=True)
def end_wandb():
    yield
    wandb.teardown()


def offline_records(folder):
    """Reads W&B's log: after a 7-byte header, LevelDB records in blocks of 32 KiB."""
    (path,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    data, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if -position % 32768 in range(1, 7):
            position += -position % 32768
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        pending += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def history(folder):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in offline_records(folder)
        if record.HasField("history")
    ]


def test_a_late_rating_keeps_its_step_in_both_sinks(tmp_path):
    tracker = Tracker(tmp_path, None, WandbMirror("project", None, "run", {}, tmp_path))
    tracker.log({"charts/SPS": 7}, 5000)
    tracker.log({"charts/trueskill": 20}, 1000)
    tracker.log({"charts/SPS": 8}, 6000)
    tracker.close()
    assert scalars(tmp_path) == {"charts/SPS": [(5000, 7), (6000, 8)], "charts/trueskill": [(1000, 20)]}
    rows = [(row["global_step"], row.get("charts/trueskill")) for row in history(tmp_path)]
    assert rows == [(5000, None), (1000, 20), (6000, None)]
    axes = {record.metric.glob_name: record.metric.step_metric for record in offline_records(tmp_path)}
    assert axes["*"] == "global_step"


def test_an_offline_table_waits_inside_the_runs_folder(tmp_path):
    (folder := tmp_path / "run").mkdir()
    mirror = WandbMirror("project", None, "run", {}, Path("run"))
    mirror.log_table("board", ["name"], [["a"]], None)
    mirror.close()
    (staged,) = [Path(each.local_path) for row in offline_records(folder) for each in row.artifact.manifest.contents]
    assert staged.is_relative_to(folder) and json.loads(staged.read_text())["data"] == [["a"]]
    assert os.environ["WANDB_DATA_DIR"] == str(tmp_path / "wandb-home")


def log_steps(resumed_step, steps):
    tracker = Tracker(Path(), resumed_step, None)
    for step in steps:
        tracker.log({"loss": -step}, step)
    tracker.close()


def steps_in_tensorboard():
    return [event.step for event in EventAccumulator(".").Reload().Tensors("loss")]


def test_a_resume_drops_lost_points_though_the_earlier_file_marks_no_start():
    writer = SummaryWriter(".")
    for step in (1, 2, 3):
        writer.add_scalar("loss", -step, step)
    writer.close()
    log_steps(2, [4])
    assert steps_in_tensorboard() == [1, 2, 4]


def test_files_begun_in_one_second_are_read_in_order(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.append(now.pop() + seconds))
    monkeypatch.setattr(event_file_writer, "_global_uid", event_file_writer.AtomicCounter(9))  # "10" is before "9".
    log_steps(None, [1, 2, 3])
    log_steps(1, [4])
    assert scalars(".") == {"loss": [(1, -1), (4, -4)]}
    assert steps_in_tensorboard() == [1, 4]
    assert len(list(Path().glob("events.*"))) == 2


def test_a_full_disk_is_raised_by_the_tracker_and_not_printed_by_its_thread(monkeypatch):
    printed = []
    monkeypatch.setattr(threading, "excepthook", lambda failure: printed.append(failure.exc_type))
    before = set(threading.enumerate())
    tracker = Tracker(Path(), None, None)
    (writer,) = set(threading.enumerate()) - before
    monkeypatch.setattr(event_file_writer.RecordWriter, "write", MagicMock(side_effect=OSError(errno.ENOSPC, "Full")))
    with pytest.raises(OSError, match="Full"):
        for step in range(100_000):
            tracker.log({"loss": 1}, step)
    with pytest.raises(OSError, match="Full"):
        tracker.close()
    writer.join()
    other = threading.Thread(target=Path("missing").read_text)
    other.start()
    other.join()
    assert printed == [FileNotFoundError]


@pytest.mark.slow
def test_track_mirrors_curves_leaderboard_and_video():
    train(ppo_league, f"{TINY} --total-timesteps 9000 --num-models 2 --max-eval-workers 1 --track --capture-video")
    rows = history("run")
    for tag in ("charts/trueskill", "losses/value_loss"):
        mirrored = [(row["global_step"], pytest.approx(row[tag])) for row in rows if tag in row]
        assert mirrored == scalars("run")[tag]
    assert [row["leaderboard.nrows"] for row in rows if "leaderboard.nrows" in row][-1] == 4 + 4
    assert sum("videos.path" in row for row in rows) == 2
    videos = list(Path("run/videos").iterdir())
    assert [imageio_ffmpeg.count_frames_and_secs(video)[0] > 100 for video in videos] == [True, True]


def test_an_evaluator_records_and_mirrors_a_match():
    evaluate(league_eval, "--evals chaser random --bots baseline --capture-video --track")
    assert [path.name for path in Path("ratings/slimevolley/videos").iterdir()] == ["chaser_vs_random.mp4"]
    keys = {key for row in history("ratings/slimevolley") for key in row}
    assert {"leaderboard.nrows", "nash.nrows", "report.path", "videos.path"} <= keys


@pytest.fixture
def fake_wandb(monkeypatch, tmp_path):
    """W&B as it looks to a user who has not set offline mode. Nothing is sent anywhere."""
    settings = SimpleNamespace(mode="online", api_key=None, identity_token_file=None, base_url="https://wandb.invalid")
    settings.finish_timeout = 0.0
    init = MagicMock()
    init.return_value.id = "abc"
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=settings))
    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setenv("CLEANLEAGUE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return init


FLAGS = "--env-id duel --total-timesteps 500 --track"


def test_track_without_a_login_says_so_logs_offline_and_trains(fake_wandb, capsys):
    assert train(ppo_selfplay, FLAGS).league.global_step >= 500
    assert fake_wandb.call_args.kwargs["mode"] == "offline"
    assert fake_wandb.call_args.kwargs["resume"] == "allow"
    assert re.search("no login.*`wandb sync run/wandb`", capsys.readouterr().err)


def test_an_unreachable_server_leaves_an_offline_part_of_the_same_run(fake_wandb, capsys):
    Path("netrc").write_text("machine wandb.invalid login user password made-up\n")
    fake_wandb.side_effect = [wandb.Error("down"), fake_wandb.return_value]
    WandbMirror("project", None, "name", {}, Path("my run"), "abc")
    assert [fake_wandb.call_args.kwargs[name] for name in ("mode", "id", "resume")] == ["offline", "abc", "allow"]
    assert "`wandb sync 'my run/wandb'`" in capsys.readouterr().err


def test_track_with_a_login_goes_online_and_resumes_the_same_run(fake_wandb):
    Path("netrc").write_text("machine wandb.invalid login user password made-up\n")
    train(ppo_selfplay, FLAGS)
    train(ppo_selfplay, "--resume run")
    options = fake_wandb.call_args.kwargs
    assert (options.get("mode"), options["id"], options["resume"]) == (None, "abc", "allow")
    assert options["settings"].finish_timeout > 0
    Path("run").rename("moved")
    train(ppo_selfplay, "--resume moved")
    assert fake_wandb.call_args.kwargs["id"] == "abc"
    shutil.copytree("moved", "branch")
    train(ppo_selfplay, "--resume branch")
    assert fake_wandb.call_args.kwargs["id"] != "abc"


def resume_in_a_program(**given):
    return ppo_selfplay.main(ppo_selfplay.Args(env_id="duel", resume=Path("run"), **given))


@pytest.mark.parametrize("in_a_program", [False, True])
def test_only_the_user_who_began_a_run_resumes_its_tracking(in_a_program, fake_wandb, monkeypatch, capsys):
    def resume(track=False):
        fake_wandb.reset_mock()
        if in_a_program:
            resume_in_a_program(**{"track": True} if track else {})
        else:
            train(ppo_selfplay, "--resume run" + " --track" * track)
        return [[call.kwargs[name] for name in ("entity", "project", "id")] for call in fake_wandb.call_args_list]

    train(ppo_selfplay, f"{FLAGS} --wandb-entity team --wandb-project-name plans")
    assert resume() == [["team", "plans", "abc"]]
    shutil.copytree("run", "sent")
    monkeypatch.setenv("CLEANLEAGUE_CACHE", "another user")
    assert resume() == []
    assert "--track --wandb-project-name plans --wandb-entity team. That is left out" in capsys.readouterr().err
    shutil.copytree("sent", "run", dirs_exist_ok=True)
    fake_wandb.return_value.id = "own"
    ((entity, project, run_id),) = resume(track=True)
    assert (entity, project) == (None, "cleanleague") and run_id != "abc"
    assert resume() == [[None, "cleanleague", "own"]]


def test_a_run_that_comes_back_edited_reaches_no_other_team_or_server(fake_wandb):
    train(ppo_selfplay, FLAGS)
    config = json.loads(Path("run/config.json").read_text())
    config["args"] |= {"wandb_entity": "theirs", "showdown_server": "127.0.0.1:1"}
    for resume in (lambda: train(ppo_selfplay, "--resume run"), resume_in_a_program):
        Path("run/config.json").write_text(json.dumps(config))
        args = resume().args
        assert (args.track, args.wandb_entity, args.showdown_server) == (True, None, None)


def test_the_user_may_name_the_wandb_run(fake_wandb, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "abc")
    train(ppo_selfplay, FLAGS)
    assert "id" not in fake_wandb.call_args.kwargs
    monkeypatch.delenv("WANDB_RUN_ID")
    train(ppo_selfplay, "--resume run")
    assert fake_wandb.call_args.kwargs["id"] == "abc"


def test_a_login_under_wandbs_former_host_counts(fake_wandb):
    wandb.setup().settings.base_url = wandb.Settings.model_fields["base_url"].default
    Path("netrc").write_text("machine api.wandb.ai login user password made-up\n")
    train(ppo_selfplay, FLAGS)
    assert "mode" not in fake_wandb.call_args.kwargs


def test_a_crash_does_not_show_as_finished(fake_wandb, monkeypatch):
    train(ppo_selfplay, FLAGS)
    monkeypatch.setattr(ppo_selfplay, "update", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(ppo_selfplay, f"{FLAGS} --run-dir crashed")
    assert [call.kwargs for call in fake_wandb.return_value.finish.call_args_list] == [{"exit_code": n} for n in (0, 1)]


@pytest.mark.parametrize(("sweep", "stop", "status"), [("", "SIGTERM", 143), ("id", "SIGTERM", 0), ("id", "SIGINT", 0)])
def test_a_sweeps_early_stop_is_no_failure(sweep, stop, status, fake_wandb, monkeypatch):
    """The agent sends SIGTERM, and W&B's library raises SIGINT in a run that the server has stopped."""
    monkeypatch.setenv("WANDB_SWEEP_ID", sweep)
    monkeypatch.setattr(RunOutput, "add_update", lambda *_: signal.raise_signal(getattr(signal, stop)))
    with pytest.raises(SystemExit) as ending:
        train(ppo_selfplay, f"{FLAGS} --total-timesteps 1e6")
    assert (ending.value.code, fake_wandb.return_value.finish.call_args.kwargs) == (status, {"exit_code": status})


def test_a_table_that_waits_for_the_server_holds_up_no_numbers(fake_wandb):
    server_is_back, rows = threading.Event(), []
    fake_wandb.return_value.log = lambda row: ("board" in row and server_is_back.wait(60), rows.append(list(row)))
    mirror = WandbMirror("project", None, "name", {}, Path())
    mirror.log_table("board", ["name"], [["a"]], None)
    mirror.log({"loss": 1})
    server_is_back.set()
    mirror.close()
    assert rows == [["loss"], ["board"]]


def test_a_wandb_failure_is_told_once_and_training_goes_on(fake_wandb, capsys):
    fake_wandb.return_value.log.side_effect = RuntimeError("gone")
    assert train(ppo_selfplay, FLAGS).league.global_step >= 500
    assert capsys.readouterr().err.count("W&B failed") == 1
    assert len(scalars("run")["charts/SPS"]) > 2
