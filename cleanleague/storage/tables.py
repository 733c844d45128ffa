"""CSV files as people and spreadsheets really save them."""

import contextlib
import csv
import difflib
import io
import itertools
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cleanleague.util.errors import UserError, printable, require
from cleanleague.util.files import require_size, write_atomically
from cleanleague.util.limits import MAX_CSV_BYTES
from cleanleague.util.text import encoding_of

MAX_TITLE_LINES = 50
MAX_LISTED_COLUMNS = 30
SEPARATORS = ",;\t|"
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Or a fraction, by another country's habit.
OpenText = Callable[[], io.TextIOWrapper]
_END = "\ud800"  # No text decodes to this, so it shows whether a quote has swallowed the end of the file.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # A spreadsheet would run a cell that starts like this.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)


def usual_spelling(name: str) -> str:
    """One form for names that look alike: macOS stores an accent apart from its letter, and spaces come in kinds."""
    return " ".join(unicodedata.normalize("NFC", name).split())


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    unit: str = "line"  # What `line` counts.

    @property
    def place(self) -> str:
        return f"{self.path}, {self.unit} {self.line}"

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem}")

    def name(self, column: str) -> str:
        if "\n" in self.cells[column]:
            raise self.error(f"{column} runs over several lines. Look for a quote that is not closed.")
        text = usual_spelling(self.cells[column])
        if any(unicodedata.category(character) == "Cc" for character in text):
            raise self.error(f"{column} is {text!r}, which holds a control character. Remove it.")
        if not text:
            raise self.error(f"{column} is empty. Name a player there, or delete the row.")
        return text[1:] if text.startswith("'") and _FORMULA.match(text) else text

    def number(self, column: str) -> float:
        text = self.cells[column].replace("\N{MINUS SIGN}", "-").removeprefix("'")
        if not _NUMBER.fullmatch(text):
            raise self.error(f"{column} is {self.cells[column]!r}. Write a plain number there.")
        return float(text.replace(",", "."))

    def count(self, column: str) -> int:
        text = self.cells[column]
        if THOUSANDS.fullmatch(text):
            raise self.error(f"{column} is {text!r}, which could be thousands or a fraction. Write digits only.")
        value = self.number(column)
        if not (0 <= value <= 1e12 and value.is_integer()):
            raise self.error(f"{column} is {text!r}. Write a whole number of games, from 0 to 10^12.")
        return int(value)


class Table(NamedTuple):
    form: Sequence[str]
    header: list[str]
    rows: Iterator[Row]


def text_opener(path: Path) -> OpenText:
    """Gives a function that opens the text from its start."""
    require(path.is_file(), f"There is no file at {path}. Give the path of a CSV file.")
    require_size(path, MAX_CSV_BYTES, "Sum its games by pair, or split it.")
    content = path.read_bytes()
    require(not content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")), f"{path} is a workbook. Save it as CSV.")
    encoding = encoding_of(content)
    is_mixed = encoding == "cp1252" and not content.decode(errors="ignore").isascii()  # Some of it is UTF-8.
    if encoding and not is_mixed:
        with contextlib.suppress(UnicodeDecodeError):
            content.decode(encoding)
            return lambda: io.TextIOWrapper(io.BytesIO(content), encoding)
    raise UserError(f"{path} is not text in one known encoding. Save it as UTF-8 CSV.")


def records(path: Path, text: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the line that it starts on."""
    reader, line = csv.reader(itertools.chain(text, ["\n", _END]), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("the file ends inside quotes")
            yield line, [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for a quote that is not closed.") from None


def _bare(column: str) -> str:
    """Home Team, HomeTeam and home_team are one column."""
    return re.sub(r"[\s_.-]", "", column.lower())


def _likeness(form: Sequence[str], header: Sequence[str]) -> tuple[float, dict[str, str]]:
    """How well a header fits a form, and the header's look-alike of each column that it lacks, if it has one."""
    spare = {_bare(name): name for name in header if name and name not in form}
    missing = {}
    for column in (column for column in form if column not in header):
        close = difflib.get_close_matches(_bare(column), spare, n=1, cutoff=0.7)
        missing[column] = spare.pop(close[0]) if close else ""
    fit = len(form) - len(missing) + 0.75 * sum(map(bool, missing.values()))
    return fit - 0.4 * sum(not name for name in missing.values()) - 0.01 * abs(len(form) - len(header)), missing


def _unknown_header(
    path: Path, headers: Sequence[tuple[list[str], list[str]]], forms: Sequence[Sequence[str]], flag: str
) -> UserError:
    """`headers` are the lines that could be one, as they were written and as they were read."""
    known = {column for form in forms for column in form}
    # A line of data is about as wide as the header, which comes before it.
    cells, header = max(
        headers, key=lambda each: (len(known.intersection(each[1])) > 1, len(each[0])), default=([], [])
    )
    if not any(cells):
        return UserError(f"{path} has no header. Start it with columns such as {','.join(forms[0])}.")
    header = [name[:40] for name in header[:MAX_LISTED_COLUMNS]]
    if "loser" not in header and len(header) > 2 and not difflib.get_close_matches("loser", header, cutoff=0.7):
        forms = [form for form in forms if "loser" not in form]  # Beside a winner, two other columns name the players.
    form = max(forms, key=lambda form: _likeness(form, header)[0])
    missing = _likeness(form, header)[1]
    found = ", ".join(cell[:40] for cell in cells[:MAX_LISTED_COLUMNS] if cell)
    words = shlex.join(f"{ours}={theirs or 'COLUMN'}" for ours, theirs in missing.items())
    fix = f"Rename the columns, or say which is which, as in: {flag} {words}" if flag else "Rename or add columns."
    message = (
        f"{path} has no header that can be read. Its columns are {found}. "
        f"The nearest form is {','.join(form)}, of which it lacks {', '.join(missing)}. {fix}"
    )
    return UserError(printable(" ".join(message.split("\n"))))


def find_table(
    path: Path,
    open_text: OpenText,
    forms: Sequence[Sequence[str]],
    other_columns: Iterable[str] = (),
    renames: Mapping[str, str] | None = None,
    flag: str = "",
) -> Table:
    """`renames` has the file's name for some columns, or "" to ignore one. `flag` is how the user gives them."""
    spellings = {_bare(column): column for column in itertools.chain(other_columns, *forms)}
    ours_for = {_bare(theirs): ours for ours, theirs in (renames or {}).items() if theirs}
    ignored = {_bare(ours) for ours, theirs in (renames or {}).items() if not theirs}
    headers = []
    for separator in SEPARATORS:
        lines = records(path, open_text(), separator)
        for line, cells in lines:
            bare = list(map(_bare, cells))
            replaced = ignored | {_bare(ours_for[name]) for name in bare if name in ours_for}
            header = [
                ours_for.get(name) or ("(ignored)" if name in replaced else spellings.get(name, cell.lower()))
                for name, cell in zip(bare, cells, strict=True)
            ]
            present = set(header)
            if form := next((form for form in forms if present.issuperset(form)), None):
                for column in form:
                    require(header.count(column) == 1, f"{path}, line {line}: two columns are {column}. Keep one.")
                return Table(form, header, _rows(path, header, [cell.lower() for cell in cells], lines))
            filled = [(cell, name) for cell, name in zip(cells, header, strict=True) if cell]
            headers.append(([cell for cell, _ in filled], [name for _, name in filled]))
            if line >= MAX_TITLE_LINES:
                break
    raise _unknown_header(path, headers, forms, flag)


def read_table(path: Path, forms: Sequence[Sequence[str]]) -> tuple[Sequence[str], Iterator[Row]]:
    """The first of `forms` whose columns the header has, in any order, and the rows under that header."""
    table = find_table(path, text_opener(path), forms)
    return table.form, table.rows


def _rows(path: Path, header: list[str], written: list[str], lines: Iterator[tuple[int, list[str]]]) -> Iterator[Row]:
    """`written` is the header as the file has it, since files that were joined repeat that."""
    width = max(index for index, name in enumerate(header) if name) + 1
    padding = [""] * len(header)
    for line, cells in lines:
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or is_comment or (cells[0].lower() == written[0] and [c.lower() for c in cells] == written):
            continue
        row = Row(path, line, dict(zip(header, cells + padding, strict=False)))
        if any(cells[width:]):
            raise row.error("there are more cells than the header has. Put quotes round any that holds a separator.")
        yield row


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return round(value, 6) + 0.0  # Adding zero turns -0.0 into 0.0.
        return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *([cell(value) for value in row] for row in rows)])
    write_atomically(path, text.getvalue())
