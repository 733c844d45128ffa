"""Faults that the user can fix, and how they are told."""

import contextlib
import difflib
import re
import sys
from collections.abc import Callable, Iterable, Iterator

MAX_CHOICES = 30
_NO_MEMORY = re.compile("can't allocate memory|out of memory|_STATUS_ALLOC_FAILED")
# torchrun's ranks share a terminal, and replace this so that what they all have to say is said once.
is_news: Callable[[str], bool] = bool
warnings_given: dict[str, None] = {}  # In order and once each, for a report to repeat.


class UserError(ValueError):
    """Bad input. The message names the cause and the fix, and the scripts print it without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def is_out_of_memory(error: BaseException) -> bool:
    """torch and CUDA's libraries raise a RuntimeError, and only its text tells."""
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error))))


@contextlib.contextmanager
def reading_file(message: Callable[[Exception], str]) -> Iterator[None]:
    """What a damaged file raises is anyone's guess, so any error but a lack of memory is told as `message`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise UserError(message(error)) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a mistyped name, with the nearest right one."""
    choices = list(dict.fromkeys(known))
    hint = did_you_mean(name, choices)
    choices[MAX_CHOICES:] = [f"{len(choices) - MAX_CHOICES:,} more"] * (len(choices) > MAX_CHOICES)
    return UserError(f"There is no {kind} called {name!r}.{hint} Choose from: {', '.join(choices)}.")


def printable(text: str) -> str:
    """Text from a stranger's file must not move the cursor or retitle the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


def warn(message: str) -> None:
    if is_news(message):
        warnings_given[printable(message)] = None
        print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """For work that will be done again."""
    global is_news
    before, is_news = is_news, lambda _: False
    try:
        yield
    finally:
        is_news = before
