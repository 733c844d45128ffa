"""An agent with a memory and one without, on a game that shows a symbol once and asks for it eleven steps later."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import curve, run, state


def share_right(switch: str) -> float:
    """Over the last tenth of training, sampling its actions."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--env-id benchmarks.games:Recall {switch} --total-timesteps 2e5 --max-eval-workers 0 --run-dir"
        run("ppo_selfplay.py", flags, folder)
        returns = [value for _, value in curve(Path(folder), "charts/episodic_return")]
    return 100 * float(np.mean(returns[-len(returns) // 10 :]))


def main() -> None:
    print(f"Right answers without a memory: {share_right('--no-recurrent'):.1f}%  (chance is 25%)")
    state("Right answers with --recurrent", share_right("--recurrent"), "%", must=95)


if __name__ == "__main__":
    main()
