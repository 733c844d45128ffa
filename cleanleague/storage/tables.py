"""CSV files as people and spreadsheets really save them."""

import contextlib
import csv
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cleanleague.util.errors import UserError, printable, require
from cleanleague.util.files import encoding_of, require_size, write_atomically
from cleanleague.util.limits import MAX_CSV_BYTES

MAX_TITLE_LINES = 50
MAX_LISTED_COLUMNS = 30
SEPARATORS = ",;\t|"
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Or a fraction, by another country's habit.
OpenText = Callable[[], io.TextIOWrapper]
Lines = Iterator[tuple[int, list[str]]]  # The cells of each, with its number.
_END = "\ud800"  # No text decodes to this, so it shows whether a quote has swallowed the end of the file.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # A spreadsheet would run a cell that starts like this.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)


def usual_spelling(name: str) -> str:
    """One form for names that look alike: macOS stores an accent apart from its letter, and spaces come in kinds."""
    return " ".join(unicodedata.normalize("NFC", name).split())


@functools.cache
def name_key(name: str) -> str:
    """The same for names that differ only in case, width or a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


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
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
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
    path: Path
    header: list[str]
    rows: Callable[[], Iterator[Row]]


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


def records(path: Path, text: Iterable[str], separator: str) -> Lines:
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


def bare(column: str) -> str:
    """Home Team, HomeTeam and home_team are one column."""
    return re.sub(r"[\s_.-]", "", column.lower())


def csv_readings(path: Path, open_text: OpenText) -> list[Callable[[], Lines]]:
    return [functools.partial(lambda each: records(path, open_text(), each), separator) for separator in SEPARATORS]


def find_table(
    path: Path,
    readings: Iterable[Callable[[], Lines]],
    read_header: Callable[[list[str]], tuple[list[str], Sequence[str]]],
    fix: str,
    unit: str = "line",
) -> Table:
    """`read_header` gives our names for a line's cells and, if that line is the header, the columns that are used."""
    widest: list[str] = []
    for read in readings:
        for start, (line, cells) in enumerate(itertools.islice(read(), MAX_TITLE_LINES), start=1):
            header, used = read_header(cells)
            for column in used:
                require(header.count(column) == 1, f"{path}, {unit} {line}: two columns are {column}. Keep one.")
            if used:
                return Table(path, header, functools.partial(_rows, path, header, read, start, unit))
            widest = max(widest, [cell[:40] for cell in cells if cell], key=len)
    found = f"Its columns are {', '.join(widest[:MAX_LISTED_COLUMNS])}. " if widest else ""
    raise UserError(printable(f"{path} has no header that can be read. {found}{fix}".replace("\n", " ")))


def read_table(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The rows under a header that has these columns, in any order."""
    spellings = {bare(column): column for column in columns}

    def read_header(cells: list[str]) -> tuple[list[str], Sequence[str]]:
        header = [spellings.get(bare(cell), cell) for cell in cells]
        return header, columns if set(columns) <= set(header) else ()

    table = find_table(path, csv_readings(path, text_opener(path)), read_header, f"It needs {','.join(columns)}.")
    return table.rows()


def _rows(path: Path, header: list[str], read: Callable[[], Lines], start: int, unit: str) -> Iterator[Row]:
    lines = itertools.islice(read(), start - 1, None)
    written = [cell.lower() for cell in next(lines)[1]]  # Files that were joined repeat their header.
    width = max(index for index, name in enumerate(header) if name) + 1
    padding = [""] * len(header)
    for line, cells in lines:
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or is_comment or (cells[0].lower() == written[0] and [c.lower() for c in cells] == written):
            continue
        row = Row(path, line, dict(zip(header, cells + padding, strict=False)), unit)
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
