"""A start under torchrun: rank 0 reads the flags and files for all, and a restart finds the run that it continues."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from cleanleague import ranks
from cleanleague.checkpoints import SUFFIX
from cleanleague.errors import require
from cleanleague.files import write_atomically
from cleanleague.training.args import RunArgs, RunArgsT
from cleanleague.training.contents import RUNS_FOLDER, STATE_FILE

MARKER_FILE = ".launch"
_DRIFTED = " drifted"
_command: list[str] = []  # The script and the flags that were last parsed.


def _launch_id() -> str:
    """The same for every attempt of one torchrun command. Its count of restarts leaves out changes of membership."""
    job = os.environ["TORCHELASTIC_RUN_ID"]
    if job == "none":  # What --rdzv-id is when it is left out.
        job = f"{os.getppid()} {psutil.Process(os.getppid()).create_time()}"
    return hashlib.sha256(repr((job, _command)).encode()).hexdigest()


def mark_unfinished(folder: Path) -> None:
    if _command:
        write_atomically(folder / MARKER_FILE, _launch_id())


def mark_drifted(folder: Path) -> None:
    """A restart would give every rank the same weights again, and so hide the fault."""
    if _command:
        write_atomically(folder / MARKER_FILE, _launch_id() + _DRIFTED)


def mark_finished(folder: Path) -> None:
    (folder / MARKER_FILE).unlink(missing_ok=True)


def _unfinished_run(run_dir: Sequence[str]) -> Path | None:
    for folder in [Path(word).expanduser() for word in run_dir if word != "None"] or RUNS_FOLDER.glob("*"):
        marker = folder / MARKER_FILE
        text = marker.read_text(errors="replace") if os.access(marker, os.R_OK) else ""
        require(text != _launch_id() + _DRIFTED, f"The ranks of {folder} drifted apart, so it is not restarted.")
        if text == _launch_id() and (folder / STATE_FILE).is_file():
            return folder
    return None


def shared_args(parse: Callable[[Sequence[str]], RunArgsT], argv: Sequence[str], run_dir: Sequence[str]) -> RunArgsT:
    """Rank 0's arguments, which on the other ranks name temporary copies of its files."""
    _command[:] = [sys.argv[0], *argv]
    ranks.join()
    found = ranks.gather(_unfinished_run(run_dir))
    elsewhere = next((number for number, folder in enumerate(found) if folder), 0)
    require(
        not elsewhere,
        f"This job's run, {found[elsewhere]}, is on the machine of rank {elsewhere}, and rank 0 must hold it. "
        "Copy the folder to the same place on rank 0's machine.",
    )
    args = ranks.from_first(lambda: parse(["--resume", str(found[0])] if found[0] else argv))
    if ranks.count() > 1:
        _copy_inputs(args)
    return args


def _copy_inputs(args: RunArgs) -> None:
    copies = Path(tempfile.mkdtemp(prefix="cleanleague-"))
    atexit.register(shutil.rmtree, copies, ignore_errors=True)

    def copy(path: Path, place: Path) -> Path:
        """A file that rank 0 lacks is left as it was named, for the usual message or for the game to look up."""
        content = ranks.from_first(lambda: path.read_bytes() if path.is_file() else None)
        if content is None or ranks.rank() == 0:
            return path
        (copies / place).parent.mkdir(parents=True, exist_ok=True)
        (copies / place).write_bytes(content)
        return copies / place

    def copy_each(paths: Sequence[Path], kind: str) -> tuple[Path, ...]:
        return tuple(copy(path, Path(kind, str(number), path.name)) for number, path in enumerate(paths))

    words = ranks.from_first(lambda: args.training_game().options.maps)
    maps = copy_each([Path(word).expanduser() for word in words], "maps")
    if run := args.resume:
        patterns = (STATE_FILE, f"pool/*{SUFFIX}", f"opponents/*{SUFFIX}")
        for path in ranks.from_first(lambda: [file for pattern in patterns for file in run.glob(pattern)]):
            copy(path, "run" / path.relative_to(run))
    else:
        args.opponents = copy_each(args.opponents, "opponents")
        args.pretrain = args.pretrain and copy(args.pretrain, Path("pretrain", args.pretrain.name))
    if ranks.rank():
        args.resume = args.resume and copies / "run"
        args.train_maps, args.eval_maps, args.capture_video = tuple(map(str, maps)), (), False
