"""Peak memory of microRTS training with 48 bot envs, summed over the trainer and the process that rates it."""

import tempfile

from benchmarks.common import command, state, watch_memory

FLAGS = "--env-id microrts --num-bot-envs 48 --num-selfplay-envs 0 --max-minutes 3 --num-models 3"


def main() -> None:
    for maps, must in (("basesWorkers16x16A", 1.5), ("competition", 3)):
        with tempfile.TemporaryDirectory() as folder:
            peak = max(watch_memory(command("ppo_selfplay.py", f"{FLAGS} --train-maps {maps}"), folder))
        state(f"Peak memory on {maps}", peak, " GB", must=must, at_most=True)


if __name__ == "__main__":
    main()
