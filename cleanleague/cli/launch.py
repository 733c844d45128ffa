"""--num-ranks: starts the same command in several processes, through torch's own launcher."""

import logging
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NoReturn

from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, start_processes

from cleanleague.training.ranks import STORE_SETTING
from cleanleague.util.errors import UserError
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
