"""A start under torchrun: rank 0 reads the flags and files for all the ranks."""

import atexit
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cleanleague.games.flags import game_flags
from cleanleague.storage.checkpoints import SUFFIX
from cleanleague.storage.own_runs import change_jars
from cleanleague.storage.run_files import STATE_FILE, kept_copy
from cleanleague.training import ranks, restarts
from cleanleague.training.args import RunArgs, RunArgsT
from cleanleague.util.errors import require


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
