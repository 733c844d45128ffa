"""Reads and writes game strings. One may come from a stranger's checkpoint, so only known kinds of value pass.

OpenSpiel's own reader would drop trailing text and repeated parameters in silence, and would not take 7 for 7.0.
"""

import re
from typing import Any

import pyspiel

from cleanleague.util.errors import UserError, require, unknown_name

Parameters = dict[str, Any]  # As `pyspiel.load_game` takes them, with the game's own name under "name".
MAX_LENGTH = 1_000
MAX_NESTING = 4
# The text parameters that are known to hold part of the rules. Any other may name a file or a program.
INLINE_TEXT = frozenset(
    {"betting", "bettingAbstraction", "bidding_rule", "blind", "boardCards", "fen", "firstPlayer", "gameversion"}
    | {"grid", "handReaches", "history", "maxRaises", "numBoardCards", "observation_type", "obstype", "payoff"}
    | {"payoffs", "pile_sizes", "points_order", "raiseSize", "returns_type", "scoring_type", "ship_sizes"}
    | {"ship_values", "stack", "string_rep", "subgame"}
)
_READS_FILES = "reads files, which a name stored in a checkpoint must not do"
BARRED_GAMES = {
    **dict.fromkeys(("efg_game", "nfg_game", "crossword"), _READS_FILES),
    "gamut": "runs another program, which a name stored in a checkpoint must not do",
    "cached_tree": "keeps every state that it meets in memory",
    "restricted_nash_response": "is a solver's device, in which a fixed policy takes over one seat",
    "quoridor": "shows no walls in its observation, and with 3 or 4 players pays seats 1 and 2 each other's wins",
    "add_noise": "draws its noise in the order that games are played, so that no two processes agree on it",
}
_KINDS = {bool: "True or False", int: "a whole number", float: "a number"}


def _game_type(name: str) -> Any:
    types = {each.short_name: each for each in pyspiel.registered_games()}
    require(name not in BARRED_GAMES, f"OpenSpiel's {name} {BARRED_GAMES.get(name)}. Choose another game.")
    if name not in types:
        raise unknown_name("OpenSpiel game", name, sorted(types.keys() - BARRED_GAMES.keys()))
    return types[name]


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        require(depth >= 0, f"The brackets round {text!r} do not match. Mend the game string.")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    require(not depth, f"The brackets round {text!r} do not match. Mend the game string.")
    return [item for item in items if item.strip()]


def _value(game: str, key: str, text: str, default: Any, nesting: int) -> Any:
    if isinstance(default, dict):
        return parse(text, nesting + 1)
    if isinstance(default, str):
        require(key in INLINE_TEXT, f"{key} of {game} may name a file, which a game string must not do. Leave it out.")
        return text
    try:
        value = {"true": True, "false": False}[text.lower()] if isinstance(default, bool) else type(default)(text)
    except (KeyError, ValueError):
        raise UserError(f"{key} of {game} takes {_KINDS[type(default)]}, not {text!r}.") from None
    require(abs(value) < 2**31, f"{key} of {game} cannot be {text}. Choose a number nearer to 0.")
    return value


def parse(text: str, nesting: int = 0) -> Parameters:
    require(len(text) <= MAX_LENGTH and nesting <= MAX_NESTING, "This game string is too long or nested too deeply.")
    require(
        ":" not in text and text.replace("\n", "").isprintable(),  # A colon marks the user's own code.
        f"The game string {text!r} holds a colon or a control character. Leave that out.",
    )
    found = re.fullmatch(r"([^(),=]*)(?:\((.*)\))?", text.strip(), re.DOTALL)
    if not found:
        raise UserError(f"{text!r} is not a game string. Write one as in 'openspiel/go(board_size=5,komi=0.5)'.")
    name = found[1].strip()
    defaults, parameters = _game_type(name).parameter_specification, {"name": name}
    for item in _split(found[2] or ""):
        key, equals, value = (part.strip() for part in item.partition("="))
        require(equals, f"{key!r} in the game string has no value. Write each parameter as name=value.")
        require(defaults, f"{name} has no parameters. Leave out {key}.")
        if key not in defaults:
            raise unknown_name(f"parameter of {name}", key, defaults)
        require(key not in parameters, f"{key} stands twice in the game string. Give it once.")
        require(key != "rng_seed", "Each match sets rng_seed from its own seed. Leave it out, and use --seed.")
        parameters[key] = _value(name, key, value, defaults[key], nesting)
    return parameters


def spell(parameters: Parameters, nested: bool = False) -> str:
    """The same parameters always give the same string."""
    items = [
        f"{key}={spell(value, nested=True) if isinstance(value, dict) else value}"
        for key, value in sorted(parameters.items())
        if key != "name"
    ]
    return f"{parameters['name']}({','.join(items)})" if items or nested else str(parameters["name"])
