"""MicroRTS-Py's published agents in our driver: their wins against coacAI, and their ratings by its procedure."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import read_rows, run, state
from benchmarks.learning.microrts_strength import win_rates
from cleanleague.cli import parse_args, run_script
from cleanleague.games.microrts.bots import PUBLISHED_ANCHORS
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import require


@dataclass
class Args:
    agents: tuple[Path, ...] = ()
    """MicroRTS-Py's .pt files"""
    output_dir: Path | None = None
    """keep the ledger here, so that an interrupted run carries on"""


def main(args: Args) -> None:
    require(args.agents, "This benchmark needs MicroRTS-Py's checkpoints, which we do not ship. Name them in --agents.")
    tune_process(1)
    for agent in args.agents:
        state(f"{agent.name} against coacAI", win_rates(agent, ("coacAI",), games_a_seat=100)["coacAI"], "%", must=50)
    with tempfile.TemporaryDirectory() as name:
        folder = args.output_dir or Path(name)
        for anchors in PUBLISHED_ANCHORS:
            run("trueskill_eval.py", f"--anchors {anchors} --output-dir", folder, "--evals", *args.agents)
            for row in read_rows(folder / "microrts/leaderboard.csv"):
                if row["name"] not in PUBLISHED_ANCHORS[anchors]:
                    print(anchors, ", ".join(f"{column} {value}" for column, value in row.items()), flush=True)


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
