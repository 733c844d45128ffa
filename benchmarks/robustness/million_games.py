"""A tournament of a million tic-tac-toe games: interrupted, continued, and watched for memory."""

import contextlib
import signal
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.common import command, state, watch_memory

PAIRS, GAMES_A_PAIR = 3, 333_334


def count_games(ledger: Path) -> tuple[int, int]:
    """All of them, and those that differ."""
    with contextlib.closing(sqlite3.connect(ledger, timeout=60)) as database:
        total, different = database.execute("SELECT COUNT(*), COUNT(DISTINCT seed) FROM games").fetchone()
    return total, different


def main() -> None:
    arguments = command("league_eval.py", f"--env-id tictactoe --bots all --num-games {GAMES_A_PAIR}")
    with tempfile.TemporaryDirectory() as folder:
        ledger, started = Path(folder, "ratings/tictactoe/ledger.sqlite"), time.perf_counter()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would pass on ignoring it.
        with subprocess.Popen(arguments, cwd=folder) as first:
            while first.poll() is None and not (ledger.exists() and ledger.stat().st_size > 5e6):
                time.sleep(0.2)
            first.send_signal(signal.SIGINT)
        print(f"Interrupted after {count_games(ledger)[0]:,} games.", flush=True)
        if first.returncode != 128 + signal.SIGINT:
            raise SystemExit("The first evaluator did not stop at Ctrl-C.")
        samples = watch_memory(arguments, folder)
        total, different = count_games(ledger)
    print(f"{total:,} games, {different:,} of them different, in {time.perf_counter() - started:.0f} s")
    if not total == different == PAIRS * GAMES_A_PAIR:
        raise SystemExit("Games were lost or played twice.")
    early, late = (samples[int(share * len(samples))] for share in (0.25, 0.85))
    print(f"Memory: {early:.3f} GB a quarter of the way, {late:.3f} GB near the end, {max(samples):.3f} GB at its peak")
    state("Growth", 1000 * (late - early), " MB", must=10, at_most=True)


if __name__ == "__main__":
    main()
