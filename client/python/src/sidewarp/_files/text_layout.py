"""Finds out from its first lines how a text file of vectors is laid out."""

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from sidewarp import _errors
from sidewarp._files import text_cells
from sidewarp._files.input_file import InputFile
from sidewarp._files.text_cells import is_number

_SAMPLE_LINES = 64
# From this width on, a first line that counts its columns cannot be a vector by chance.
_COUNTED_COLUMNS = 8
_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_ENDS_IN_A_VALUE = re.compile(r".*[\s:;|,]-?[0-9]+\.[0-9]+(e[-+]?[0-9]+)?")
_MISSING = ("na", "n/a", "#n/a", "null", "none", "-", "?")
_KEY_KINDS = ("words", "numbers", "none")
NAME_THE_KEYS = "pass text=TextFormat(keys=...) with 'words', 'numbers' or 'none'"


@dataclass(frozen=True)
class TextFormat:
    """What a text file of vectors does not show by itself. None means that it is found out.

    Attributes:
        keys: What the key column holds. With "none" it is a value, and rows are numbered from 0.
        key_column: Its position, from 0.
        skip_columns: The positions of columns that are neither keys nor values.
        header: How many lines, not counting blank ones, stand before the first vector.
        delimiter: One character. A space stands for any run of spaces and tabs.
        decimal: The decimal mark, "." or ",".
        encoding: As Python names it.
    """

    keys: Literal["words", "numbers", "none"] | None = None
    key_column: int = 0
    skip_columns: Sequence[int] = ()
    header: int | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] = "."
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.keys is not None:
            _errors.choose("keys", self.keys, dict.fromkeys(_KEY_KINDS))
        counts = (self.key_column, *self.skip_columns, self.header or 0)
        if not all(isinstance(n, int) and n >= 0 for n in counts) or (
            self.key_column in self.skip_columns
        ):
            raise _errors.invalid(
                f"key_column, skip_columns and header are {self.key_column}, {self.skip_columns} "
                f"and {self.header}; they must be numbers from 0 up, and the key is not skipped"
            )
        _errors.choose("decimal", self.decimal, dict.fromkeys(".,"))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise _errors.invalid(
                f"delimiter is {self.delimiter!r}; it must be one character, and no quote"
            )


def _is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def _counts(cells: list[str]) -> bool:
    names = [cell.strip() for cell in cells]
    return any(names == [str(n + first) for n in range(len(names))] for first in (0, 1))


class Layout:
    """`form`, with what it leaves open filled in."""

    def __init__(self, file: InputFile, form: TextFormat) -> None:
        self._file = file
        self._form = form
        with contextlib.closing(text_cells.lines(file, form.encoding)) as lines:
            sample = [line for _, line in itertools.islice(lines, _SAMPLE_LINES)]
        self.dialect = (
            text_cells.Dialect(form.delimiter)
            if form.delimiter
            else text_cells.guess_dialect(sample)
        )
        rows = list(filter(None, map(self.dialect.split, sample)))
        self.stated_shape = self._word2vec_shape(rows) if form.header in (None, 1) else None
        self._header = self._count_header(rows) if form.header is None else form.header
        rows = list(filter(None, map(self._arranged, rows[self._header :])))
        if not rows:
            raise file.error("holds no vectors")
        self.width = collections.Counter(map(len, rows)).most_common(1)[0][0]
        if self.stated_shape:
            self.width = self.stated_shape[1] + 1
        if form.keys is None and not self.stated_shape:
            self._refuse_stray_column(rows)
        self.keys = form.keys or self._guess_keys(rows)
        self.dim = self.width - (self.keys != "none")
        if not self.dim:
            raise file.error(
                f"holds no vectors: {rows[0][0]!r:.80} is not a key followed by numbers"
            )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The number of each line below the header, and its cells: the key, then the values."""
        lines = text_cells.lines(self._file, self._form.encoding)
        filled = ((n, cells) for n, line in lines if (cells := self.dialect.split(line)))
        return ((n, self._arranged(c)) for n, c in itertools.islice(filled, self._header, None))

    def _word2vec_shape(self, rows: list[list[str]]) -> tuple[int, int] | None:
        match rows:
            case [[count, dim], *rest] if all(re.fullmatch("[0-9]{1,18}", n) for n in (count, dim)):
                if rest and len(rest[0]) == 2 and int(dim) != 1:
                    return None
                if self.dialect.delimiter in " \t" or (rest and len(rest[0]) > 2):
                    return int(count), int(dim)
        return None

    def _count_header(self, rows: list[list[str]]) -> int:
        if self.stated_shape:
            return 1
        return sum(1 for _ in itertools.takewhile(self._is_header, rows))

    def _arranged(self, cells: list[str]) -> list[str]:
        key, skipped = self._form.key_column, self._form.skip_columns
        if not key and not skipped:
            return cells
        values = [cell for n, cell in enumerate(cells) if n != key and n not in skipped]
        return [cells[key].strip(" \t"), *values] if key < len(cells) else values

    def _refuse_stray_column(self, rows: list[list[str]]) -> None:
        """A column of ids among the values would load well, and one of names fail obscurely."""
        even = [row for row in rows if len(row) == self.width]
        columns = list(zip(*even, strict=True))
        if len(even) < 3 or all(map(_is_integer, filter(is_number, itertools.chain(*even)))):
            return
        for column in columns[1:]:
            are_ids = all(map(_is_integer, column)) and len(set(column)) == len(column)
            if are_ids or not any(map(is_number, column)):
                cells = ", ".join(f"{cell!r:.40}" for cell in column[:3])
                raise self._file.error(
                    f"has a column of {cells} among its values; pass text=TextFormat(...) with its "
                    "position as key_column= or in skip_columns=, or with keys= if it holds values"
                )

    def _is_header(self, first: list[str]) -> bool:
        if not any(map(is_number, first[1:] or first)):
            return first[-1].strip().lower() not in _MISSING
        if len(first) < 3 or not (_counts(first) or _counts(first[1:])):
            return False
        # As pandas names columns that have no names.
        if not first[0] or len(first) > _COUNTED_COLUMNS:
            return True
        raise self._file.error(
            f"starts with {self.dialect.delimiter.join(first)!r}, which may be a vector or the "
            "names of the columns; pass text=TextFormat(header=...) with 0 or 1"
        )

    def _guess_keys(self, rows: list[list[str]]) -> str:
        firsts = [row[0] for row in rows]
        half = len(rows) / 2
        if sum(map(is_number, firsts)) <= half:
            if all(map(_ENDS_IN_A_VALUE.fullmatch, firsts)):
                raise self._file.error(
                    f"seems to mix delimiters, as its first key would be {firsts[0]!r:.80}; use "
                    "one throughout, or if that is the key pass text=TextFormat(keys='words')"
                )
            return "words"
        if self.stated_shape or self._form.key_column:
            return "numbers"
        if self.width == 1:
            return "none"
        if sum(map(_is_integer, firsts)) > half:
            if not all(_is_integer(cell) for row in rows for cell in row[1:]):
                return "numbers"
        elif not all(float(n.replace(",", ".")).is_integer() for n in filter(is_number, firsts)):
            return "none"
        raise self._file.error(
            f"has whole numbers such as {firsts[0]!r:.80} in its first column, which may be keys "
            f"or values; {NAME_THE_KEYS}"
        )
