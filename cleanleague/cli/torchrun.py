"""Several ranks: --num-ranks starts them with torch's launcher, and rank 0 reads the flags and files for all."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, start_processes

from cleanleague.games.flags import game_flags
from cleanleague.storage.checkpoints import SUFFIX
from cleanleague.storage.own_runs import change_jars
from cleanleague.storage.run_files import STATE_FILE, kept_copy
from cleanleague.training import ranks, restarts
from cleanleague.training.args import RunArgs, RunArgsT
from cleanleague.training.ranks import STORE_SETTING
from cleanleague.util.errors import UserError, require
from cleanleague.util.interrupts import exit_status


def launch(count: int) -> NoReturn:
    """Ends as the ranks do. They print their own messages, so the launcher's report is left out."""
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory(prefix="cleanleague-") as folder:
        # torchrun's variables, but with a file to meet in, since its store listens on every network address.
        shared = {"TORCHELASTIC_RUN_ID": uuid.uuid4().hex, STORE_SETTING: str(Path(folder, "store"))}
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        settings = {rank: shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(count)}
        words = dict.fromkeys(range(count), tuple(sys.orig_argv[1:]))
        processes = start_processes("rank", sys.executable, words, settings, DefaultLogsSpecs(folder))
        try:
            result = processes.wait(period=0.1)
        except SignalException as stop:
            processes.close(stop.sigval)
            sys.exit(exit_status(stop.sigval))
    if not (result and result.failures):
        sys.exit(0)
    rank, failure = min(result.failures.items(), key=lambda each: each[1].timestamp)
    if failure.exitcode > 0:
        sys.exit(failure.exitcode)
    raise UserError(
        f"Rank {rank} was ended by {failure.signal_name()}, as happens when memory runs out. "
        "Carry on with --resume, and lower --num-ranks if it happens again."
    )


def shared_args(parse: Callable[[Sequence[str]], RunArgsT], argv: Sequence[str], run_dir: Sequence[str]) -> RunArgsT:
    """Rank 0's arguments, which on the other ranks name temporary copies of its files."""
    restarts.command[:] = [sys.argv[0], *argv]
    ranks.join()
    found = ranks.gather(restarts.unfinished_run(run_dir))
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

    def copy_jar(word: str) -> str:
        jar, _, class_name = word.rpartition(":")
        return f"{copy(Path(jar).expanduser(), kept_copy(jar, 'jars'))}:{class_name}"

    jars = change_jars(vars(args), copy_jar)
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
        args.capture_video = False
        vars(args).update(jars)
        for name, each in game_flags(args).items():
            if each.files:  # Only rank 0 rates.
                setattr(args, name, () if each.only_in == "rating" else tuple(map(str, maps)))
