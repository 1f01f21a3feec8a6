"""Opens the files that people keep tables in, and tells them apart by their first bytes."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from sidewarp import _errors
from sidewarp._embedding.rows import Rows
from sidewarp._files import npy, safetensors, state_dict, text
from sidewarp._files.input_file import InputFile
from sidewarp._files.text_layout import TextFormat

Paths: TypeAlias = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]]
_Forms: TypeAlias = TextFormat | Mapping[str, TextFormat] | None

_START_BYTES = 512
_CONVERT = (
    "which is never loaded, since a pickle can run code; if you trust it, load it yourself, and "
    "pass its tensors to put_tables or save them with safetensors.torch.save_file"
)
_UNREADABLE = {
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": f"torch.save's zip of a pickle, {_CONVERT}",
    rb"PK\x03\x04": (
        "a zip archive; unpack it, or if torch.save or numpy.savez wrote it, pass its tensors to "
        "put_tables"
    ),
    rb"\x80[\x02-\x05]|\(dp\d+\n|c[a-z_.]+\n_re": f"a pickle, {_CONVERT}",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
    rb"PAR1": "a Parquet file; read it yourself, and pass the vectors to put_tables",
    rb"\x89HDF": "an HDF5 file; read it yourself, and pass the vectors to put_tables",
}


@contextlib.contextmanager
def open_tables(
    paths: Paths, only: Sequence[str] | None = None, forms: _Forms = None
) -> Iterator[dict[str, Rows]]:
    """Yields the tables by name. Their rows can be read until the exit."""
    with contextlib.ExitStack() as stack:
        if isinstance(paths, Mapping):
            found = {
                name: _one_table(path, name, forms, stack)
                for name, path in paths.items()
                if only is None or name in only
            }
            available = list(paths)
        else:
            path = _as_path(paths)
            name = Path(path.name.removesuffix(".gz")).stem
            found = _read(path, name, only, forms, stack)
            available = list(found)
        for name in [*(only or ()), *(forms if isinstance(forms, Mapping) else ())]:
            if name not in available:
                raise _errors.invalid(f"there is no table {name!r} in {paths}, only {available}")
        yield found


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise _errors.invalid(
            f"path is or holds a {type(path).__name__}; it must be a file's path, or a dictionary "
            "from table names to paths. Arrays are for put_tables"
        )
    return Path(path)


def _one_table(path: object, name: str, forms: _Forms, stack: contextlib.ExitStack) -> Rows:
    found = _read(_as_path(path), name, None, forms, stack)
    if len(found) > 1 and name not in found:
        raise _errors.invalid(
            f"{path} holds the tables {list(found)}; it must hold one, or one called {name!r}"
        )
    return found.get(name) or next(iter(found.values()))


def _read(
    path: Path, name: str, only: Sequence[str] | None, forms: _Forms, stack: contextlib.ExitStack
) -> dict[str, Rows]:
    """`name` is for a table that the file gives none."""
    file = InputFile(safetensors.model_in(path) if path.is_dir() else path, stack)
    start = file.read(0, min(file.size, _START_BYTES))
    if not start:
        raise file.truncated("it has 0 bytes")
    if safetensors.starts_one(start):  # First, since its length may look like any magic number.
        return state_dict.tables(file, safetensors.read(file), only)
    if npy.MAGIC.startswith(start[: len(npy.MAGIC)]):
        return {name: npy.read(file)}
    for pattern, what in _UNREADABLE.items():
        if re.match(pattern, start, re.DOTALL):
            raise file.error(f"is {what}")
    if file.path.suffix == ".json":
        return state_dict.tables(file, safetensors.read_shards(file, stack), only)
    if file.path.suffix == ".safetensors":
        return state_dict.tables(file, safetensors.read(file), only)  # It says what is wrong.
    form = forms.get(name) if isinstance(forms, Mapping) else forms
    if not isinstance(form, TextFormat | None):
        raise _errors.invalid(f"text is {form!r}; it must be a TextFormat")
    return {name: text.read(file, form or TextFormat())}
