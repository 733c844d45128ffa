"""Peak memory of microRTS training with 48 bot envs, summed over the trainer and the process that rates it."""

import tempfile

from benchmarks.common import command, state, watch_memory

FLAGS = "--env-id microrts --num-bot-envs 48 --num-selfplay-envs 0 --max-minutes 3 --num-models 3"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        peak = max(watch_memory(command("ppo_selfplay.py", FLAGS), folder))
    state("Peak memory", peak, " GB", must=1.5, at_most=True)


if __name__ == "__main__":
    main()
