"""Cuts the lines of a text file of vectors into cells."""

import contextlib
import csv
import gzip
import io
import re
import zlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from sidewarp import _errors
from sidewarp._files.input_file import InputFile

GZIP_MAGIC = b"\x1f\x8b"
_BINARY_ADVICE = (
    "If it is text, name its encoding, as in text=TextFormat(encoding='utf-16') or 'cp1252'. If it "
    "is binary word2vec, convert it with gensim's save_word2vec_format(path, binary=False)"
)
# Not str.split's whitespace: published vocabularies have words made of its other characters.
_BLANKS = " \t"
_DELIMITERS = "\t;|, "
_LONGEST_LINE = 1 << 24
_LIST_SEPARATORS = re.compile(r"[ \t,]+")


def lines(file: InputFile, encoding: str) -> Generator[tuple[int, str], None, None]:
    """Every line that is not blank, with its number, from the start."""
    is_compressed = file.size >= 2 and file.read(0, 2) == GZIP_MAGIC
    file.stream.seek(0)
    source: Any = gzip.GzipFile(fileobj=file.stream) if is_compressed else file.stream
    try:
        text = io.TextIOWrapper(source, encoding)
    except (LookupError, TypeError):
        raise _errors.invalid(f"encoding is {encoding!r}; Python does not know it") from None
    try:
        with file.translating_errors():
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if "\0" in line:
                    raise file.error(f"has a zero byte in line {number}. {_BINARY_ADVICE}")
                if len(line) == _LONGEST_LINE:
                    raise file.error(f"is no text of vectors: line {number} has no end in sight")
                line = line.rstrip("\n").removeprefix("\ufeff" if number == 1 else "")
                if line.strip(_DELIMITERS):
                    yield number, line
    except UnicodeError:
        raise file.error(f"is not {encoding} text. {_BINARY_ADVICE}") from None
    except EOFError:
        raise file.truncated("its compressed data ends early") from None
    except zlib.error as error:
        raise file.error(f"has damaged compressed data: {error}") from None
    finally:
        with contextlib.suppress(ValueError):  # The file may be closed already.
            text.detach()


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    try:
        float(cell.replace(",", ".") if cell[-1:].isdigit() else cell)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Dialect:
    """A space as `delimiter` stands for any run of spaces and tabs."""

    delimiter: str

    def split(self, line: str) -> list[str]:
        """No cells for a blank line. Values may have spaces around them."""
        cells = self._split_once(line)
        while cells and not cells[-1].strip(_BLANKS):
            cells.pop()
        if len(cells) == 2 and ("[" in cells[1] or cells[1].count(".") > 1):
            # A key, and then the whole vector in one cell.
            cells[1:] = _LIST_SEPARATORS.split(cells[1].strip(_BLANKS + "[]"))
        if cells:
            cells[0] = cells[0].strip(_BLANKS)
        return cells

    def _split_once(self, line: str) -> list[str]:
        if self.delimiter == " ":
            return list(filter(None, line.replace("\t", " ").split(" ")))
        if '"' in line:
            # A lone quotation mark is a word of most vocabularies, and few writers escape it.
            with contextlib.suppress(csv.Error):
                options: Any = {"strict": True, "skipinitialspace": True}
                return next(csv.reader([line], delimiter=self.delimiter, **options))
        return line.split(self.delimiter)


def guess_dialect(sample: Sequence[str]) -> Dialect:
    """The one that finds the most numbers, and then the fewest other cells."""

    def merit(dialect: Dialect) -> tuple[int, int]:
        cells = [cell for line in sample for cell in dialect.split(line) if cell]
        return sum(map(is_number, cells)), -len(cells)

    return max(map(Dialect, _DELIMITERS), key=merit)
