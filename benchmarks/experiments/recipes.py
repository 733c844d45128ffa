"""The named experiments that `benchmarks.reproduce` runs. Each seed trains on one core."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

FRESH = ""


@dataclass(frozen=True)
class Stage:
    """One run of a trainer, for so many minutes or else steps. In its flags, {start} is its starting model."""

    name: str
    script: str
    flags: str
    minutes: float = 0
    steps: float = 0
    after: str | None = None  # The stage whose last weights it starts from. None: the one before; FRESH: none.

    def words(self, budget: float) -> list[str]:
        if self.minutes:
            return [*self.flags.split(), "--max-minutes", f"{self.minutes * budget:g}"]
        return [*self.flags.split(), "--total-timesteps", str(max(1, round(self.steps * budget)))]


@dataclass(frozen=True)
class Recipe:
    about: str
    stages: tuple[Stage, ...]
    seeds: tuple[int, ...]
    published: float = 0  # A score against `baseline`, or in microRTS a TrueSkill.
    published_label: str = ""
    must: float | None = None  # For the same measure.
    aim: float | None = None
    judged_by: Callable[[list[float]], float] = statistics.median  # Over the seeds.
    report: str = "slimevolley"
    num_games: int = 1000
    # Opponents that the final agent never trained against, and must beat.
    rival_recipes: tuple[str, ...] = ()
    rival_bots: tuple[str, ...] = ()

    def parent(self, number: int) -> int | None:
        """The number of the stage that this one starts from."""
        after = self.stages[number].after
        if after is None:
            return number - 1 if number else None
        return None if after == FRESH else [stage.name for stage in self.stages].index(after)

    def title(self, budget: float) -> str:
        return self.about if budget == 1 else f"{self.about} (a trial, with {budget:g} times that budget)"


# The first three are from slimevolleygym's TRAINING.md.
PPO_RECORD = (1.377, "published: PPO on 96 cores, 1.377")
SELF_PLAY_RECORD = (0.353, "published: genetic self-play, 0.353")
PPO_SELF_PLAY = (-0.371, "published: PPO self-play, -0.371")
DI_ENGINE = (0.0, "published: the top of DI-engine's charts, 0")

BOT_ONLY = "--num-selfplay-envs 0 --bots baseline"
SLOW = "--learning-rate 0.004"  # These recipes were tuned at this rate.
PLAIN_PPO = f"{BOT_ONLY} --num-bot-envs 256 --num-minibatches 8 {SLOW}"
SPECIALIST = (
    f"{BOT_ONLY} --num-bot-envs 1024 --num-minibatches 16 --vf-coef 0.05 --penalty-weight 0.3 --ent-coef 0.005 "
    "--snapshot-steps 1e12"
)
STEADY = f"{SPECIALIST} --no-anneal-lr --no-anneal-entropy"
# A carried ball lures baseline to the net, where a deep shot beats it. PPO seldom finds carrying by itself, so points
# through the fence, which need a carry, pay ten times a real point at first, then less than one, and at last nothing.
CARRY = f"{STEADY} --reward-weight 1 10 --gamma 0.993 --learning-rate 0.005 --num-models 7"
SHOOT = f"{STEADY} {SLOW} --reward-weight 10 4 --reward-scale 4 --gamma 0.995 --num-models 10"
POLISH = f"{SPECIALIST} {SLOW} --reward-weight 10 0 --reward-scale 4 --gamma 0.995 --num-models 12"
SELF_PLAY = "--num-selfplay-envs 512 --num-minibatches 8 --learning-rate 0.006 --ent-coef 0.005 --latest-fraction 0.8"
RESTLESS = "--exploiter-start 0 --idle-effort 1 --prior-games 0"  # The exploiters never rest.
# Such exploiters need phases this long to find anything.
LEAGUE = (
    "--num-bot-envs 128 --bots baseline baseline baseline baseline baseline baseline chaser random "
    f"--num-selfplay-envs 384 --gamma 0.993 --ent-coef 0.005 --phase-steps 1e7 --num-minibatches 8 {SLOW} {RESTLESS}"
)
ONE_MAP = "--env-id microrts --agent gridnet-compact --max-ticks 2000 --bots coacAI workerRushAI lightRushAI mayari"
CLONE = Stage("clone", "pretrain.py", f"{ONE_MAP} --clone coacAI --num-selfplay-envs 8 --num-models 2", steps=1.5e6)
MICRORTS = f"{ONE_MAP} --hard-fraction 0 --shaping-floor 0"
ALONE = (
    f"{MICRORTS} --num-main-exploiters 0 --num-league-exploiters 0 --num-models 3 "
    "--shaping-ends None --phase-steps 2e6 --prior-games 0"
)
# The last two add a start with armies, and walls.
EVERY_MAP = "--env-id microrts --train-maps competition melee14x12Mixed18 basesWorkers8x8Obstacle --max-ticks 3000"
# Scripted bots that no recipe trains against. All but the first are classes of the engine's own jar.
UNSEEN_BOTS = (
    "rojo",
    *(f"microrts.jar:ai.abstraction.{unit}Defense" for unit in ("Worker", "Light", "Ranged", "Heavy")),
    *(f"microrts.jar:ai.abstraction.{name}Rush" for name in ("Economy", "EconomyMilitary")),
    *(f"microrts.jar:ai.abstraction.{name}" for name in ("EMRDeterministico", "WorkerRushPlusPlus")),
    *(f"microrts.jar:ai.abstraction.cRush.CRush_V{version}" for version in (1, 2)),
)
TERMS = {"ppo": "", "fade": "--shaping-ends 0.7"}
# The study trains both methods in each of these games, for so many steps of all learners together.
STUDY_SETTINGS = {
    "connect4": ("--env-id connect4", 6e6),
    "hex": ("--env-id openspiel/hex(board_size=7)", 1.2e6),
    "tiny_bridge": ("--env-id openspiel/tiny_bridge_4p", 1.5e6),
    "microrts": ("--env-id microrts --train-maps basesWorkers8x8A --num-bot-envs 0 --num-minibatches 12", 1.5e6),
}
STUDY = tuple(
    Stage(f"{setting}-{method}", f"ppo_{method}.py", f"{flags} --num-models 1", steps=steps, after=FRESH)
    for setting, (flags, steps) in STUDY_SETTINGS.items()
    for method in ("selfplay", "league")
)

FIVE_SEEDS, THREE_SEEDS = (1, 2, 3, 4, 5), (1, 2, 3)

RECIPES = {
    "vs-baseline": Recipe(
        "Against baseline, in three stages and under an hour",
        (
            Stage("carry", "ppo_selfplay.py", CARRY, steps=2.1e8),
            Stage("shoot", "ppo_selfplay.py", SHOOT, steps=3e8),
            Stage("polish", "ppo_selfplay.py", POLISH, steps=7.2e8),
        ),
        (1,),
        *PPO_RECORD,
        must=1.5,
        aim=2.5,
    ),
    "self-play": Recipe(
        "Three minutes of pure self-play",
        (Stage("train", "ppo_selfplay.py", SELF_PLAY, minutes=3),),  # Ten give no more.
        FIVE_SEEDS,
        *SELF_PLAY_RECORD,
        must=0.5,
        aim=1.0,
    ),
    "all-rounder": Recipe(
        "A minute of self-play, then fourteen of a league with bots",
        (
            Stage("warm-up", "ppo_selfplay.py", f"--num-selfplay-envs 256 --num-minibatches 8 {SLOW}", minutes=1),
            Stage("league", "ppo_league.py", LEAGUE, minutes=14),
        ),
        (11,),  # So that it shares no starting weights with its rivals.
        *PPO_RECORD,
        rival_recipes=("short-self-play", "pretrained-league"),
        rival_bots=("planner",),
    ),
    "ppo": Recipe(
        "Plain PPO against baseline, 30M steps",
        (Stage("train", "ppo_selfplay.py", PLAIN_PPO, steps=3e7),),
        FIVE_SEEDS,
        *PPO_RECORD,
    ),
    "short-self-play": Recipe(
        "Pure self-play at the defaults, 30M steps",
        (Stage("train", "ppo_selfplay.py", "", steps=3e7),),
        THREE_SEEDS,
        *PPO_SELF_PLAY,
        num_games=400,
    ),
    "pretrained-league": Recipe(
        "5M steps against baseline, then a league without bots that starts from that model",
        (
            Stage("pretrain", "ppo_selfplay.py", PLAIN_PPO, steps=5e6),
            Stage("league", "ppo_league.py", "", steps=3e7),
        ),
        FIVE_SEEDS,
        *DI_ENGINE,
        must=0.3,
        aim=0.8,
        judged_by=min,
        num_games=400,
    ),
    "microrts": Recipe(
        "A clone of coacAI, then a league",
        (CLONE, Stage("league", "ppo_league.py", f"{MICRORTS} --phase-steps 2e6 {RESTLESS}", steps=2.4e7)),
        (1,),
        35.55,
        "published: MicroRTS-Py's best, 35.55",
        must=35.55,
        aim=38,
        report="microrts",
        num_games=100,
    ),
    "microrts-terms": Recipe(
        "What cloning and fading shaped reward each add in microRTS",
        (
            CLONE,
            *(Stage(name, "ppo_league.py", f"{ALONE} {own}", steps=3e6, after="clone") for name, own in TERMS.items()),
            Stage("scratch", "ppo_league.py", ALONE, steps=4.5e6, after=FRESH),
        ),
        (21,),
        report="microrts-stages",
        num_games=100,
    ),
    "microrts-general": Recipe(
        "One microRTS agent for nine maps: a clone of each map's best bot, then self-play with bots",
        (
            Stage(
                "clone",
                "pretrain.py",
                f"{EVERY_MAP} --num-bot-envs 32 --num-selfplay-envs 32 --num-steps 64 --num-models 1",
                steps=9e5,
            ),
            Stage("train", "ppo_selfplay.py", f"{EVERY_MAP} --num-models 10", minutes=60),
        ),
        (1,),
        report="microrts-maps",
        num_games=20,
        rival_bots=UNSEEN_BOTS,
    ),
    "league-study": Recipe(
        "The league against plain self-play, at the defaults and equal total steps",
        STUDY,
        FIVE_SEEDS,
        must=0.47,
        aim=0.55,
        report="study",
        num_games=200,
    ),
}
