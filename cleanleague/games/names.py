"""A game's name holds its arguments, as in `nim:Nim(fog=True,size=7)`, so whatever records the one records both."""

import ast
import hashlib
import json
import keyword
import re
from collections.abc import Sequence
from typing import Any

from cleanleague.games.openspiel import PREFIX, with_parameters
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import importable_name, is_user_code, was_named

MAX_FOLDER_LETTERS = 80
MAX_LETTERS = 4_000
LARGEST_PLAIN_NUMBER = 1_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def base_name(name: str) -> str:
    """Without its arguments. OpenSpiel's parameters stay, since they are part of its own name for a game."""
    return name if name.startswith(PREFIX) else name.partition("(")[0]


def is_registry_id(name: str) -> bool:
    return "/" in base_name(name) and not name.startswith(PREFIX) and not is_user_code(name)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def _literal(node: ast.expr) -> Any:
    value = ast.literal_eval(_Words().visit(node))
    json.dumps(value, allow_nan=False)  # A set has no fixed spelling, and infinity none that can be read again.
    return value


def kwargs_of(name: str) -> dict[str, Any]:
    if not (text := name.removeprefix(base_name(name))):
        return {}
    try:
        call = ast.parse(f"game{text}", mode="eval").body if len(text) <= MAX_LETTERS else None
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            kwargs = {each.arg: _literal(each.value) for each in call.keywords if each.arg}
            if len(kwargs) == len(call.keywords):
                return kwargs
    except _NOT_A_LITERAL:
        pass
    raise UserError(f"The arguments in {name[:200]!r} cannot be read. Give them as in --env-kwargs size=7 fog=true.")


def _texts(words: Sequence[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for word in words:
        key, equals, text = (part.strip() for part in word.partition("="))
        require(
            equals and text and key.isidentifier() and not keyword.iskeyword(key),
            f"{word!r} in --env-kwargs is not of the form name=value. Write them as in --env-kwargs size=7 fog=true.",
        )
        require(key not in texts, f"{key} stands twice in --env-kwargs. Give it once.")
        texts[key] = text
    return texts


def _value(key: str, text: str) -> Any:
    """A Python literal, or else the text itself. Whatever may have been meant as something else is refused."""
    as_text = f"""If it is text, quote it, as in "{key}='{text}'"."""
    require(
        text.lower() not in ("yes", "no", "on", "off"),
        f"{key}={text} in --env-kwargs is unclear. Write true or false for a switch. {as_text}",
    )
    if text[0] not in "[({'\"":
        require(
            not {",", "="} & set(text) and not re.fullmatch(r"(?i)[-+]?(inf|infinity|nan)|[-+]?0\d+", text),
            f"{key}={text} in --env-kwargs is unclear. Put spaces between arguments, brackets round a list, and write "
            f"numbers as in 7 or 0.5. {as_text}",
        )
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except _NOT_A_LITERAL:
        require(
            text[0] not in "[({'\"" and not re.fullmatch(r"[-+]?[\d.]+(e\d+)", text),
            f"{key}={text} in --env-kwargs cannot be read. Write it as Python would, with quotes round any text.",
        )
        return text


def full_name(env_id: str, words: Sequence[str] = ()) -> str:
    """`words` are those of --env-kwargs, and replace arguments of the same name. It imports none of the user's code."""
    if env_id.startswith(PREFIX):
        return with_parameters(env_id, _texts(words)) if words else env_id
    kwargs = kwargs_of(env_id) | {key: _value(key, text) for key, text in _texts(words).items()}
    require("render_mode" not in kwargs, "Leave render_mode out of --env-kwargs. --capture-video sets it.")
    base = importable_name(base_name(env_id))
    if is_registry_id(base):
        from cleanleague.games.registry import find_entry  # Late, as only these games need PettingZoo.

        base = find_entry(base).id
    return f"{base}({','.join(f'{key}={kwargs[key]!r}' for key in sorted(kwargs))})" if kwargs else base


def words_of(name: str) -> tuple[str, ...]:
    """The name's arguments as --env-kwargs takes them."""
    return tuple(f"{key}={value!r}" for key, value in kwargs_of(name).items())


def _is_plain(value: Any, largest: float) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(_is_plain(each, largest) for each in (value.items() if isinstance(value, dict) else value))
    return bool(re.fullmatch(r"[\w -]*", value)) if isinstance(value, str) else abs(value or 0) <= largest


def check_recorded_kwargs(name: str, source: object) -> None:
    """A stranger's file must not hand a path to a game, nor a size that fills the memory to one that nobody named."""
    largest = float("inf") if is_user_code(name) else LARGEST_PLAIN_NUMBER
    require(
        _is_plain(kwargs_of(name), largest) or was_named(name),
        f"{source} plays {name!r}. If you trust those arguments, give that whole name to --env-id.",
    )


def folder_name(game: str) -> str:
    """One word to any shell and file system. Dropping punctuation could join two games, so arguments add a hash."""
    if "(" not in game:
        return game.replace(":", "-").replace("/", "-")
    words = "-".join(re.findall(r"\w+", game, re.ASCII))
    return f"{words[:MAX_FOLDER_LETTERS]}-{hashlib.sha256(game.encode()).hexdigest()[:8]}"
