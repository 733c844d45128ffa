"""A poke-env battle as an observation, a mask and the order that each action stands for.

Moves are sorted by expected damage and switches by matchup. An action then means much the same in every battle,
and an MLP need not learn each slot apart.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from poke_env.battle import Battle, Effect, Field, Move, Pokemon, SideCondition, Status, Weather
from poke_env.player import BattleOrder, DefaultBattleOrder, SingleBattleOrder

from cleanleague.games.showdown import layout
from cleanleague.games.showdown.damage import Attack, Fighter, attack_of, damage

_WEATHER = {Weather.SUNNYDAY: {"FIRE": 1.5, "WATER": 0.5}, Weather.RAINDANCE: {"FIRE": 0.5, "WATER": 1.5}}
_HAZARD_LAYERS = {
    "stealthrock": (SideCondition.STEALTH_ROCK, 1),
    "spikes": (SideCondition.SPIKES, 3),
    "toxicspikes": (SideCondition.TOXIC_SPIKES, 2),
    "stickyweb": (SideCondition.STICKY_WEB, 1),
}
_SCREENS = (SideCondition.REFLECT, SideCondition.LIGHT_SCREEN, SideCondition.AURORA_VEIL)
_CLEARS_HAZARDS = frozenset(("rapidspin", "defog", "mortalspin", "tidyup", "courtchange"))
_FIRST_TURN_ONLY = frozenset(("fakeout", "firstimpression"))
_IMMUNE_TYPES = {"brn": {"FIRE"}, "par": {"ELECTRIC"}, "psn": {"POISON", "STEEL"}, "tox": {"POISON", "STEEL"}}
_BOOSTED_STATS = ("atk", "def", "spa", "spd", "spe")


class View(NamedTuple):
    obs: np.ndarray
    mask: np.ndarray
    moves: list[Move]
    switches: list[Pokemon]

    def order(self, action: int) -> BattleOrder:
        if not (0 <= action < layout.NUM_ACTIONS and self.mask[action]):
            raise ValueError(f"Action {action} is outside its mask.")
        if action >= layout.FIRST_SWITCH:
            return SingleBattleOrder(self.switches[action - layout.FIRST_SWITCH])
        if not self.moves:
            return DefaultBattleOrder()
        return SingleBattleOrder(self.moves[action % layout.MOVES], terastallize=action >= layout.FIRST_TERA)

    def action(self, order: BattleOrder) -> int:
        """An order that we have no action for, such as leaving the choice to the server, gets the first legal one."""
        legal: list[int] = np.flatnonzero(self.mask).tolist()
        return next((action for action in legal if self.order(action).message == order.message), legal[0])


def strength(team: Mapping[str, Pokemon]) -> tuple[float, float]:
    """The shares of a team that still stand, and of its HP. Unseen Pokémon are unhurt."""
    fainted = sum(each.fainted for each in team.values())
    lost = sum(1 - each.current_hp_fraction for each in team.values())
    return 1 - fainted / layout.TEAM_SIZE, 1 - lost / layout.TEAM_SIZE


def lead(battle: Battle) -> float:
    """From -1 to 1. Its changes are the shaped reward."""
    return (sum(strength(battle.team)) - sum(strength(battle.opponent_team))) / 2


def view_of(battle: Battle) -> View:
    scene = _Scene(battle)
    moves = sorted(battle.available_moves, key=lambda move: -scene.expected_damage(move))[: layout.MOVES]
    matchups = [(scene.matchup(Fighter(each)), each) for each in battle.available_switches]
    matchups = sorted(matchups, key=lambda pair: -pair[0][0])[: layout.BENCH]

    features = [value for move in moves for value in scene.move_features(move)]
    features += [0.0] * ((layout.MOVES - len(moves)) * layout.MOVE_FEATURES)
    features += [value for matchup, _ in matchups for value in (1.0, *matchup)]
    features += [0.0] * ((layout.BENCH - len(matchups)) * layout.SWITCH_FEATURES)
    obs = np.array(features + scene.battle_features(), np.float32)

    mask = np.zeros(layout.NUM_ACTIONS, np.int8)
    mask[: len(moves)] = 1
    mask[layout.FIRST_TERA : layout.FIRST_TERA + len(moves)] = battle.can_tera
    mask[layout.FIRST_SWITCH : layout.FIRST_SWITCH + len(matchups)] = 1
    mask[0] |= not (moves or matchups)  # The server then picks.
    return View(obs.clip(-layout.FEATURE_LIMIT, layout.FEATURE_LIMIT), mask, moves, [each for _, each in matchups])


def _bite(share_of_full: float, target: Fighter) -> float:
    """Damage as a share of the HP that is left. It runs a little past 1, to tell a sure knock-out from a near one."""
    return min(share_of_full / max(target.hp, 0.01), 1.25)


def _hazards(conditions: Mapping[SideCondition, int]) -> float:
    return sum(min(conditions.get(hazard, 0), layers) for hazard, layers in _HAZARD_LAYERS.values()) / 2


class _Scene:
    """The two active Pokémon and the field."""

    def __init__(self, battle: Battle) -> None:
        own, foe = battle.active_pokemon, battle.opponent_active_pokemon
        if own is None or foe is None:
            raise ValueError(f"{battle.battle_tag} does not have an active Pokémon on each side.")
        self.battle, self.own, self.foe = battle, Fighter(own), Fighter(foe)
        tera_type = battle.last_request["active"][0]["canTerastallize"] if battle.can_tera else None
        self.after_tera = Fighter(own, tera_type.upper()) if tera_type else self.own
        self.weather = next((_WEATHER[each] for each in battle.weather if each in _WEATHER), {})
        self.foe_attacks = self.foe.attacks()

    def expected_damage(self, move: Move) -> float:
        attack = attack_of(move.id)
        return _bite(self._damage(move, self.own), self.foe) * attack.accuracy + 1e-3 * (not attack.power)

    def matchup(self, fighter: Fighter) -> list[float]:
        """A summary, and then what it is made of."""
        dealt = _bite(self._best(fighter.attacks(), fighter, self.foe), self.foe)
        threat = self._best(self.foe_attacks, self.foe, fighter)
        taken, faster = _bite(threat, fighter), self._is_faster(fighter)
        return [dealt - taken + 0.15 * faster, dealt, taken, min(threat, 1.0), faster, fighter.hp]

    def move_features(self, move: Move) -> list[float]:
        attack, own, battle = attack_of(move.id), self.own, self.battle
        entry, dealt = attack.entry, self._damage(move, own)
        bite, priority = _bite(dealt, self.foe), entry.get("priority", 0)
        boosts = (entry.get("boosts") if entry.get("target") == "self" else move.self_boost) or {}
        room = {name: stages * (1 - max(own.pokemon.boosts[name], 0) / 6) / 2 for name, stages in boosts.items()}
        hazard, layers = _HAZARD_LAYERS.get(move.id, (SideCondition.UNKNOWN, 0))
        return [
            1.0,
            min(dealt, 1.25),
            bite,
            attack.accuracy * (bite >= 1),
            _bite(self._damage(move, self.after_tera), self.foe) - bite,
            math.log2(max(self.foe.multipliers.get(attack.type, 1.0), 0.125)) / 2 if attack.power else 0.0,
            attack.accuracy - 1,
            (priority > 0) - (priority < 0),
            not attack.power,
            self._inflicts_status(attack),
            room.get("atk", 0) + room.get("spa", 0),
            room.get("def", 0) + room.get("spd", 0),
            room.get("spe", 0),
            2 * min(1 - own.hp, 0.5) * ("heal" in entry.get("flags", ())),
            (battle.opponent_side_conditions.get(hazard, 0) < layers) * strength(battle.opponent_team)[0],
            (move.id in _CLEARS_HAZARDS) * _hazards(battle.side_conditions),
            bool(entry.get("selfSwitch")),
            1.0 if entry.get("selfdestruct") else move.recoil + 0.5 * ("charge" in entry.get("flags", ())),
        ]

    def battle_features(self) -> list[float]:
        battle = self.battle
        features = self.matchup(self.own)
        after_tera = _bite(self._best(self.foe_attacks, self.foe, self.after_tera), self.own)
        features += [after_tera - features[2], self.foe.hp, battle.can_tera, battle.opponent_used_tera]
        features += [battle.force_switch, battle.reviving, len(self.foe.pokemon.moves) / 4, 2 * lead(battle)]
        for pokemon, team, conditions in (
            (self.own.pokemon, battle.team, battle.side_conditions),
            (self.foe.pokemon, battle.opponent_team, battle.opponent_side_conditions),
        ):
            status, effects = pokemon.status, pokemon.effects
            features += [pokemon.boosts[name] / 2 for name in _BOOSTED_STATS]
            features += [status in (Status.SLP, Status.FRZ), status in (Status.PSN, Status.TOX)]
            features += [status is Status.BRN, status is Status.PAR, pokemon.first_turn, pokemon.protect_counter > 0]
            features += [Effect.SUBSTITUTE in effects, Effect.YAWN in effects or Effect.LEECH_SEED in effects]
            features += [*strength(team), _hazards(conditions), any(each in conditions for each in _SCREENS)]
        return features

    def _damage(self, move: Move, attacker: Fighter) -> float:
        attack = attack_of(move.id)
        if move.id in _FIRST_TURN_ONLY and not attacker.pokemon.first_turn:
            return 0.0
        if move.id == "terablast" and (attacker is not self.own or attacker.pokemon.is_terastallized):
            stats = ("atk", "def") if attacker.stats["atk"] > attacker.stats["spa"] else ("spa", "spd")
            attack = attack._replace(type=attacker.types[0], attack_stat=stats[0], defence_stat=stats[1])
        return damage(attack, attacker, self.foe, self.weather)

    def _best(self, attacks: list[Attack], attacker: Fighter, target: Fighter) -> float:
        return max([damage(each, attacker, target, self.weather) * each.accuracy for each in attacks], default=0.0)

    def _is_faster(self, fighter: Fighter) -> float:
        """From -1 to 1, and in between where the estimates are close."""
        margin = 20 * (fighter.stats["spe"] / self.foe.stats["spe"] - 1)
        return max(-1.0, min(1.0, -margin if Field.TRICK_ROOM in self.battle.fields else margin))

    def _inflicts_status(self, attack: Attack) -> float:
        status, foe = attack.entry.get("status"), self.foe
        if not status or foe.pokemon.status or Effect.SUBSTITUTE in foe.pokemon.effects:
            return 0.0
        immune = (
            not _IMMUNE_TYPES.get(status, set()).isdisjoint(foe.types)
            or ("powder" in attack.entry["flags"] and "GRASS" in foe.types)
            or (attack.type == "ELECTRIC" and not foe.multipliers["ELECTRIC"])
        )
        return 0.0 if immune else attack.accuracy * (1.5 if status == "slp" else 1.0)
