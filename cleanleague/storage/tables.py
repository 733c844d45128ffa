"""CSV files as people and spreadsheets really save them."""

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cleanleague.util.errors import UserError, require
from cleanleague.util.files import require_size, write_atomically
from cleanleague.util.limits import MAX_CSV_BYTES
from cleanleague.util.text import encoding_of

MAX_TITLE_LINES = 50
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

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.line}: {problem}")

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
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            raise self.error(f"{column} is {text!r}, which could be thousands or a fraction. Write digits only.")
        value = self.number(column)
        if not (0 <= value <= 1e12 and value.is_integer()):
            raise self.error(f"{column} is {text!r}. Write a whole number of games, from 0 to 10^12.")
        return int(value)


def _open_text(path: Path) -> Callable[[], io.TextIOWrapper]:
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


def _records(path: Path, text: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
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


def read_table(path: Path, forms: Sequence[Sequence[str]]) -> tuple[Sequence[str], Iterator[Row]]:
    """The first of `forms` whose columns the header has, in any order, and the rows under that header."""
    open_text = _open_text(path)
    for separator in ",;\t|":
        records = _records(path, open_text(), separator)
        for line, cells in records:
            header = [cell.lower() for cell in cells]
            if form := next((form for form in forms if set(form) <= set(header)), None):
                for column in form:
                    require(header.count(column) == 1, f"{path}, line {line}: two columns are {column}. Keep one.")
                return form, _rows(path, header, records)
            if line >= MAX_TITLE_LINES:
                break
    expected = "; or ".join(",".join(form) for form in forms)
    raise UserError(f"{path} has no header that can be read. Start it with these columns: {expected}.")


def _rows(path: Path, header: list[str], records: Iterator[tuple[int, list[str]]]) -> Iterator[Row]:
    width = max(index for index, name in enumerate(header) if name) + 1
    padding = [""] * len(header)
    for line, cells in records:
        is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or is_comment or (cells[0].lower() == header[0] and [c.lower() for c in cells] == header):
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
