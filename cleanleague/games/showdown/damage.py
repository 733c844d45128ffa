"""A rough damage calculator that uses only what a player can see. It runs some fifty times for each decision."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from poke_env.battle import Pokemon, Status
from poke_env.data import GenData

_DATA = GenData.from_gen(9)
_ABSORBS = {
    **dict.fromkeys(("levitate", "eartheater"), "GROUND"),
    **dict.fromkeys(("flashfire", "wellbakedbody"), "FIRE"),
    **dict.fromkeys(("waterabsorb", "stormdrain", "dryskin"), "WATER"),
    **dict.fromkeys(("voltabsorb", "lightningrod", "motordrive"), "ELECTRIC"),
    "sapsipper": "GRASS",
}
# Items and abilities that scale a stat.
_SCALES = {
    "choiceband": (("atk", 1.5),),
    "choicespecs": (("spa", 1.5),),
    "choicescarf": (("spe", 1.5),),
    "lifeorb": (("atk", 1.3), ("spa", 1.3)),
    "assaultvest": (("spd", 1.5),),
    "eviolite": (("def", 1.5), ("spd", 1.5)),
    "hugepower": (("atk", 2.0),),
    "purepower": (("atk", 2.0),),
    "furcoat": (("def", 2.0),),
    "icescales": (("spd", 2.0),),
}
_USUAL_POWER = 80  # Of a move that is not yet known, or whose power varies.
_MEAN_ROLL = 0.925


class Attack(NamedTuple):
    type: str
    power: float  # Over all its hits. 0 for a status move.
    accuracy: float
    attack_stat: str
    defence_stat: str
    entry: Mapping[str, Any]  # The move's record in Showdown's data.


@functools.cache
def attack_of(move_id: str) -> Attack:
    entry = _DATA.moves.get(move_id) or {"type": "Normal", "category": "Status"}  # Recharging is not on record.
    hits = entry.get("multihit", 1)
    power = 0 if entry["category"] == "Status" else entry.get("basePower") or _USUAL_POWER
    attack_stat, defence_stat = ("atk", "def") if entry["category"] == "Physical" else ("spa", "spd")
    accuracy = entry.get("accuracy", True)
    return Attack(
        entry["type"].upper(),
        power * (hits if isinstance(hits, int) else sum(hits) / 2),
        1.0 if accuracy is True else accuracy / 100,
        entry.get("overrideOffensiveStat", attack_stat),
        entry.get("overrideDefensiveStat", defence_stat),
        entry,
    )


@functools.lru_cache(maxsize=4096)
def _multipliers(types: tuple[str, ...], abilities: tuple[str, ...], balloon: bool) -> dict[str, float]:
    """By attacking type. An ability that is only possible counts for its share."""
    chart, absorbed = _DATA.type_chart, [_ABSORBS.get(ability) for ability in abilities]
    table = {}
    for attacking in chart:
        table[attacking] = 1 - absorbed.count(attacking) / max(len(absorbed), 1)
        for defending in types:
            table[attacking] *= chart[defending][attacking] if defending in chart else 1
    return table | {"GROUND": 0.0} if balloon else table


class Fighter:
    """A Pokémon as the calculator sees it. Stats follow from species and level, since random teams train evenly."""

    def __init__(self, pokemon: Pokemon, tera_type: str | None = None) -> None:
        self.pokemon, self.level, self.hp = pokemon, pokemon.level, pokemon.current_hp_fraction
        ability, item, status = pokemon.ability, pokemon.item, pokemon.status
        self.types = tuple(each.name for each in pokemon.base_types)  # Their bonus outlasts terastallizing.
        if pokemon.is_terastallized and pokemon.tera_type:
            tera_type = pokemon.tera_type.name
        self.bonus = dict.fromkeys(self.types, 2.0 if ability == "adaptability" else 1.5)
        if tera_type and tera_type != "STELLAR":
            self.bonus[tera_type] = self.bonus.get(tera_type, 1.0) + 0.5
            self.types = (tera_type,)
        abilities = (ability,) if ability else tuple(pokemon.possible_abilities)
        self.multipliers = _multipliers(self.types, abilities, item == "airballoon")

        stats = {name: (2 * base + 52) * self.level / 100 + 5 for name, base in pokemon.base_stats.items()}
        stats["hp"] += self.level + 5
        for name, stage in pokemon.boosts.items():
            if stage and name in stats:
                stats[name] *= (2 + stage) / 2 if stage > 0 else 2 / (2 - stage)
        for name, scale in (*_SCALES.get(item or "", ()), *_SCALES.get(ability or "", ())):
            stats[name] *= scale
        if status and ability == "guts":
            stats["atk"] *= 1.5
        elif status is Status.BRN:
            stats["atk"] /= 2
        elif status is Status.PAR:
            stats["spe"] /= 2
        self.stats = stats

    def attacks(self) -> list[Attack]:
        """Its known attacks and, while some moves are unseen, a usual one of each of its types."""
        known = [attack_of(move_id) for move_id in self.pokemon.moves]
        attacks = [attack for attack in known if attack.power]
        if len(known) < 4:
            stats = ("atk", "def") if self.stats["atk"] > self.stats["spa"] else ("spa", "spd")
            attacks += [Attack(name, _USUAL_POWER, 1.0, *stats, {}) for name in self.types]
        return attacks


def damage(attack: Attack, attacker: Fighter, target: Fighter, weather: Mapping[str, float]) -> float:
    """If it hits, as a share of the target's full HP. `weather` scales attacks by type."""
    multiplier = target.multipliers.get(attack.type, 1.0)
    if not attack.power or not multiplier:
        return 0.0
    if attack.entry.get("damage") == "level":
        return attacker.level / target.stats["hp"]
    ratio = attacker.stats[attack.attack_stat] / target.stats[attack.defence_stat]
    points = (0.4 * attacker.level + 2) * attack.power * ratio / 50 + 2
    scale = multiplier * attacker.bonus.get(attack.type, 1.0) * weather.get(attack.type, 1.0)
    return points * scale * _MEAN_ROLL / target.stats["hp"]
