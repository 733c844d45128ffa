"""The engine's bots by the names that MicroRTS-Py gives them, and the ratings that it published for them."""

from cleanleague.games.traits import Bot

_FIXED, _RANDOM, _SEARCH = Bot(random=False), Bot(random=True), Bot(random=True, timed=True)

# Weakest first, roughly. coacAI and rojo cannot be seeded, but usually repeat a game, so repeats count once.
# So do mayari's: it has dice, but against several bots every seed gives the same game.
_TABLE = {
    "passiveAI": ("ai.PassiveAI", _FIXED),
    "randomAI": ("ai.RandomBiasedSingleUnitAI", _RANDOM),
    "randomBiasedAI": ("ai.RandomBiasedAI", _RANDOM),
    "guidedRojoA3N": ("ai.competition.GRojoA3N.GuidedRojoA3N", _SEARCH),
    "rojo": ("ai.competition.rojobot.Rojo", _FIXED),
    "naiveMCTSAI": ("ai.mcts.naivemcts.NaiveMCTS", _SEARCH),
    "PORangedRush": ("ai.abstraction.partialobservability.PORangedRush", _FIXED),
    "POHeavyRush": ("ai.abstraction.partialobservability.POHeavyRush", _FIXED),
    "POLightRush": ("ai.abstraction.partialobservability.POLightRush", _FIXED),
    "lightRushAI": ("ai.abstraction.LightRush", _FIXED),
    "tiamat": ("ai.competition.tiamat.Tiamat", _SEARCH),
    "mixedBot": ("ai.JZ.MixedBot", _SEARCH),
    "izanagi": ("ai.competition.IzanagiBot.Izanagi", _SEARCH),
    "POWorkerRush": ("ai.abstraction.partialobservability.POWorkerRush", _FIXED),
    "workerRushAI": ("ai.abstraction.WorkerRush", _FIXED),
    "droplet": ("GNS.Droplet", _SEARCH),
    "mayari": ("mayariBot.mayari", _FIXED),
    "coacAI": ("ai.coac.CoacAI", _FIXED),
}
CLASS_NAMES = {name: class_name for name, (class_name, _) in _TABLE.items()}
BOTS = {name: bot for name, (_, bot) in _TABLE.items()}

# For comparisons with MicroRTS-Py: its 18 + 2 + 2 + 2, interleaved so that fewer envs get the same mix.
TRAINING_MIX = tuple(
    bot for other in 2 * ("workerRushAI", "lightRushAI", "randomBiasedAI") for bot in ("coacAI", other, *2 * ["coacAI"])
)

CLONING_BOTS = ("lightRushAI", "workerRushAI", "mayari", "coacAI")
FOG_CLONING_BOTS = ("POLightRush", "POWorkerRush")

# The other bots expect to see the enemy. Under fog they stand still until they do, and mayari can loop for ever.
FOG_BOTS = ("passiveAI", "randomAI", "randomBiasedAI", "PORangedRush", "POHeavyRush", "POLightRush", "POWorkerRush")
FOG_MIX = ("POLightRush", "POWorkerRush", "POHeavyRush", "PORangedRush", "POLightRush", "randomBiasedAI")

# Mu and sigma from MicroRTS-Py's leaderboards (Farama Foundation, MIT licence) of November 2021 and December 2023.
_PUBLISHED = {
    "coacAI": ((37.89, 1.23), (37.01, 1.21)),
    "droplet": ((34.39, 0.91), (32.05, 1.02)),
    "workerRushAI": ((34.23, 0.92), (32.18, 1.02)),
    "izanagi": ((34.12, 1.06), (30.25, 1.05)),
    "mixedBot": ((30.84, 1.02), (31.49, 1.05)),
    "tiamat": ((29.54, 1.01), (27.83, 1.04)),
    "lightRushAI": ((29.41, 1.05), (26.43, 1.02)),
    "naiveMCTSAI": ((26.80, 1.04), (20.93, 1.00)),
    "rojo": ((26.34, 1.06), (25.17, 1.01)),
    "guidedRojoA3N": ((26.23, 0.98), (23.14, 1.00)),
    "randomBiasedAI": ((14.68, 1.32), (16.41, 1.19)),
    "randomAI": ((12.60, 1.43), (5.94, 2.16)),
    "passiveAI": ((6.19, 2.27), (6.32, 2.23)),
}
PUBLISHED_ANCHORS = {
    f"microrts-py-{year}": {bot: ratings[column] for bot, ratings in _PUBLISHED.items()}
    for column, year in enumerate((2021, 2023))
}
