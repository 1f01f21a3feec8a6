"""Reads one table from text: GloVe, word2vec, CSV or TSV.

One pass counts the rows and collects the keys, since the server needs those first. A second parses
the values as they are sent.
"""

import array
import contextlib
import decimal
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from sidewarp import _arrays
from sidewarp._arrays import Array
from sidewarp._embedding import keys
from sidewarp._embedding.rows import Rows
from sidewarp._files.input_file import InputFile
from sidewarp._files.text_cells import is_number
from sidewarp._files.text_layout import NAME_THE_KEYS, Layout, TextFormat


def read(file: InputFile, form: TextFormat) -> Rows:
    reader = _Reader(file, form)
    count, found = reader.scan()
    return Rows(_arrays.FLOAT32, (count, reader.dim), lambda n: reader.blocks(count, n), found)


class _Reader:
    def __init__(self, file: InputFile, form: TextFormat) -> None:
        self._file = file
        self._decimal = form.decimal
        self._layout = Layout(file, form)
        self.dim = self._layout.dim

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each line that holds a vector."""
        records = self._layout.rows()
        spaces_in_words = self._layout.keys == "words" and self._layout.dialect.delimiter == " "
        for number, cells in records:
            extra = len(cells) - self._layout.width
            if extra > 0 and spaces_in_words and not any(map(is_number, cells[1 : extra + 1])):
                cells[: extra + 1] = [" ".join(cells[: extra + 1])]
            elif extra:
                found = len(cells) - self._layout.width + self.dim
                complaint = f"line {number} has {found} values, where the others have {self.dim}"
                if extra < 0 and next(records, None) is None:
                    raise self._file.truncated(complaint)
                raise self._file.error(f"is uneven: {complaint}")
            yield number, cells

    def scan(self) -> tuple[int, Array | None]:
        """The number of rows, and their keys."""
        found = None
        if self._layout.keys == "none":
            count = sum(1 for _ in self._records())
        else:
            listed = array.array("q", (self._key(n, cells[0]) for n, cells in self._records()))
            count, found = len(listed), np.frombuffer(listed, _arrays.INT64)
        if self._layout.stated_shape and count != self._layout.stated_shape[0]:
            complaint = (
                f"it has {count} vectors, but its first line says {self._layout.stated_shape[0]}"
            )
            if count < self._layout.stated_shape[0]:
                raise self._file.truncated(complaint)
            raise self._file.error(f"is not as its header says: {complaint}")
        if found is not None and (repeat := keys.first_repeat(found)):
            (line1, key1), (line2, key2) = (
                (number, cells[0])
                for index, (number, cells) in enumerate(self._records())
                if index in repeat
            )
            raise self._file.error(
                f"repeats a key: lines {line1} and {line2} {keys.clash(key1, key2)}"
            )
        return count, found

    def _key(self, line: int, cell: str) -> int:
        if self._layout.keys == "words":
            return keys.word_key(cell)
        with contextlib.suppress(decimal.DecimalException):
            number = decimal.Decimal(cell)
            if -(2**63) <= number < 2**64 and number == number.to_integral_value():
                return (int(number) + 2**63) % 2**64 - 2**63
        raise self._file.error(
            f"has the key {cell!r:.80} in line {line}, among keys that are whole numbers of 64 "
            f"bits; correct it, or {NAME_THE_KEYS}"
        )

    def blocks(self, count: int, step: int) -> Iterator[Array]:
        records = self._records()
        for first in range(0, count, step):
            block = np.empty((min(step, count - first), self.dim), _arrays.FLOAT32)
            for row in block:
                record = next(records, None)
                if record is None:
                    raise self._file.error("was truncated while it was being read")
                self._parse(record[0], record[1][-self.dim :], row)
            yield block

    def _parse(self, line: int, cells: list[str], row: Array) -> None:
        if not self._fill(row, cells):
            self._refuse(line, next(cell for cell in cells if not self._fill(row[:1], [cell])))

    def _fill(self, row: Array, cells: list[str]) -> bool:
        if self._decimal == ",":
            cells = [cell.replace(".", "?").replace(",", ".") for cell in cells]
        try:
            with np.errstate(over="ignore"):
                row[:] = list(map(float, cells))
        except ValueError:
            return False
        return bool(np.isfinite(row).all())

    def _refuse(self, line: int, cell: str) -> NoReturn:
        rule = "a value must be a finite number that fits float32"
        if is_number(cell) and "," in cell and self._decimal == ".":
            rule = "if that is a decimal comma, pass text=TextFormat(decimal=',')"
        raise self._file.error(f"has the value {cell!r:.80} in line {line}; {rule}")
