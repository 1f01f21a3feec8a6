"""The 64-bit keys of keyed tables, from numbers or from words."""

import array
import contextlib
import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from sidewarp import _arrays, _errors
from sidewarp._arrays import Array

# Unsigned keys from 2^63 up keep their bits.
IDS = _arrays.Role(
    _arrays.INTEGERS.native,
    (*_arrays.INTEGERS.converted, np.dtype(np.uint64)),
    for_strings="it must hold whole numbers; sidewarp.word_keys turns words into int64",
)


def unsigned_list(ids: Any) -> Any:
    """NumPy would make floats of a list with numbers on both sides of 2^63."""
    if type(ids) is list:
        with contextlib.suppress(TypeError, OverflowError):
            return np.frombuffer(array.array("Q", ids), _arrays.INT64)
    return ids


def signed(key: Any) -> Any:
    """One key as `IDS` would send it. What is no unsigned key is left for its field to judge."""
    if isinstance(key, int | np.uint64) and 2**63 <= int(key) < 2**64:
        return int(key) - 2**64
    return key


def word_key(word: str) -> int:
    digest = hashlib.blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def word_keys(words: Iterable[str]) -> Array:
    """The int64 ids under which a table whose keys are words holds `words`.

    A word's key is the 8-byte BLAKE2b digest of its UTF-8, read as a little-endian signed number.
    Case and Unicode forms are left as they are.
    """
    if isinstance(words, str):
        raise _errors.invalid(f"words is {words!r}; it must be a list of strings")
    listed = list(words)
    for index, word in enumerate(listed):
        if not isinstance(word, str):
            raise _errors.invalid(f"words[{index}] is {word!r}; it must be a string")
    return np.array([word_key(word) for word in listed], _arrays.INT64)


def first_repeat(keys: Array) -> tuple[int, int] | None:
    """The positions of two equal keys."""
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return None
    first, second = np.flatnonzero(keys == repeated[0])[:2].tolist()
    return first, second


def clash(first: object, second: object) -> str:
    """Why two keys, as the user wrote them, cannot be in one table."""
    if first == second:
        return f"both have the key {first!r}; a key may have only one row"
    return f"have {first!r} and {second!r}, which are the same 64-bit key; change one of them"


def of_table(label: str, given: Any) -> Array:
    """The int64 keys for what a caller gave: whole numbers, or words."""
    words = None
    if isinstance(given, np.ndarray) and given.dtype.kind in "UTO":
        given = given.tolist()
    elif not (isinstance(given, np.ndarray | str) or _arrays.is_torch(given)):
        with contextlib.suppress(TypeError):
            given = list(given)
    if isinstance(given, list) and given and isinstance(given[0], str):
        words, given = given, word_keys(given)
    keys = _arrays.to_host(label, unsigned_list(given), IDS).astype(_arrays.INT64, copy=False)
    if keys.ndim != 1:
        raise _errors.invalid(f"{label} has shape {keys.shape}; it must have one axis")
    # The server finds repeats too, but it could name only their hashes.
    if words is not None and (repeat := first_repeat(keys)):
        first, second = repeat
        why = clash(words[first], words[second])
        raise _errors.invalid(f"{label} repeats a key: positions {first} and {second} {why}")
    return keys
