"""--num-ranks: starts the same command in several processes, through torch's own launcher."""

import logging
import os
import socket
import sys
import uuid
from typing import NoReturn

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import LaunchConfig, elastic_launch

from cleanleague.util.errors import UserError

LOOPBACK = "127.0.0.1"


def launch(count: int) -> NoReturn:
    """Ends as the ranks do. They print their own messages, so the launcher's report is left out."""
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for _, name in socket.if_nameindex():
        if name in ("lo", "lo0"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint=f"{LOOPBACK}:0",
        local_addr=LOOPBACK,
        max_restarts=0,
    )
    try:
        elastic_launch(config, sys.executable)(*sys.orig_argv[1:])
    except SignalException as stop:
        sys.exit(128 + stop.sigval)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode > 0:
            sys.exit(failure.exitcode)
        raise UserError(
            f"Rank {rank} was ended by {failure.signal_name()}, as happens when memory runs out. "
            "Carry on with --resume, and lower --num-ranks if it happens again."
        ) from None
    sys.exit(0)
