"""Peak memory of the README's league command, summed over all of its processes, beside that of importing torch."""

import sys
import tempfile

from benchmarks.common import command, state, watch_memory


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        floor = max(watch_memory([sys.executable, "-c", "import time, torch; time.sleep(1)"], folder))
        peak = max(watch_memory(command("ppo_league.py", "--num-bot-envs 24 --num-selfplay-envs 24 --track"), folder))
    print(f"Importing torch alone: {floor:.2f} GB")
    state("Peak memory", peak, " GB", must=1.5, at_most=True)


if __name__ == "__main__":
    main()
