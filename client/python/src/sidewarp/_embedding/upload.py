"""Turns tables and their options into the messages of a PutTables stream, a piece at a time."""

import dataclasses
import itertools
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sidewarp import _arrays, _errors, _results, _wire
from sidewarp._arrays import Array
from sidewarp._embedding import keys, rows
from sidewarp._embedding.rows import Rows
from sidewarp.v1 import embedding_pb2

_PIECE_BYTES = 1 << 20
_TRAINABLE = (None, "float32", "float16", "bfloat16")
_Request = embedding_pb2.PutTablesRequest
# The options that only some tables can take.
_SCOPES = {
    "format": "uint8 rows that are packed already; quantize= converts floats",
    "dim": "uint8 rows that are packed already",
    "capacity": "tables with keys=",
    "cache_rows": "tables with in_host_memory=True",
}


def stated_options(spec: _results.TableSpec) -> dict[str, Any]:
    """What makes a table that is loaded again the same as this one."""
    options: dict[str, Any] = {"format": spec.format, "dim": spec.dim}
    if spec.keyed:
        options["capacity"] = spec.capacity
    if spec.in_host_memory:
        options |= {"in_host_memory": True, "cache_rows": spec.cache_rows}
    return options


def _source(label: str, value: Any) -> Rows:
    if isinstance(value, Rows):
        return value
    if isinstance(value, _results.TableData):
        return dataclasses.replace(
            rows.in_memory(label, value.rows),
            keys=None if value.keys is None else keys.of_table(f"the keys of {label}", value.keys),
            moments=value.moments,
            options=stated_options(value.spec),
        )
    if isinstance(value, rows.Zeros):
        if not all(isinstance(size, numbers.Integral) for size in (value.rows, value.dim)):
            raise _errors.invalid(f"{label} is {value}; its sizes must be whole numbers")
        shape = (value.rows, value.dim)
        return Rows(_arrays.FLOAT32, shape, lambda _: iter(()), options={"quantize": value.format})
    return rows.in_memory(label, value)


class Table:
    """`named` has the options given for this table, and `common` those given for all."""

    def __init__(
        self, name: str, value: Any, named: dict[str, Any], common: dict[str, Any]
    ) -> None:
        if not isinstance(name, str):
            raise _errors.invalid(f"a table's name is {name!r}; it must be a string")
        self._label = f"table {name!r}"
        self._source = source = _source(self._label, value)
        options = {**source.options, **common, **named}
        self.keys = source.keys
        if "keys" in options:
            self.keys = keys.of_table(f"keys of {self._label}", options["keys"])
        self.moments = None
        if source.moments is not None and options.get("quantize") in _TRAINABLE:
            self.moments = _arrays.to_host("moments", source.moments, _arrays.FACTORS)
        count, width = source.shape
        for what, column in (("keys", self.keys), ("moments", self.moments)):
            if column is not None and column.shape != (count,):
                raise _errors.invalid(
                    f"{self._label} has {count} rows and {column.size} {what}; it needs one for "
                    "each row"
                )

        # An option given for all tables leaves alone those to which it cannot apply.
        is_keyed, in_host_memory = self.keys is not None, options.get("in_host_memory")
        is_packed = source.dtype == _arrays.UINT8
        self.takes = {
            "format": is_packed,
            "dim": is_packed,
            "capacity": is_keyed,
            "cache_rows": in_host_memory,
        }
        fields = {
            "name": name,
            "rows": count,
            "zeros": isinstance(value, rows.Zeros),
            "keyed": is_keyed,
            "has_moments": self.moments is not None,
            "in_host_memory": in_host_memory,
            "capacity": (options if is_keyed else named).get("capacity"),
            "cache_rows": (options if in_host_memory else named).get("cache_rows"),
        }
        if "quantize" in options:
            fields["store_as"] = rows.FORMATS[rows.chosen_format("quantize", options["quantize"])]
        self.row_bytes = width * source.dtype.itemsize
        if is_packed:
            fields |= self._packed_fields({**common, **source.options, **named})
        elif named.keys() & {"format", "dim"}:
            raise _errors.invalid(
                f"{self._label} has type {source.dtype}; format and dim are for uint8 rows that "
                "are packed already, and quantize is for floats"
            )
        else:
            fields |= {"dtype": _arrays.WIRE_TYPES[source.dtype], "dim": width}
        self.spec = _wire.serialize(embedding_pb2.TableSpec, **fields)
        columns = (column for column in (self.keys, self.moments) if column is not None)
        self.size = sum(column.nbytes for column in columns)
        self.size += 0 if fields["zeros"] else count * self.row_bytes

    def _packed_fields(self, options: dict[str, Any]) -> dict[str, Any]:
        word = options.get("format")
        if word is None:
            raise _errors.invalid(
                f"{self._label} is uint8, so its rows are packed; say how, with format= and one "
                f"of {', '.join(map(repr, rows.FORMATS))}"
            )
        word = rows.chosen_format("format", word)
        number = rows.FORMATS[word]
        room = rows.elements_in(self.row_bytes, word)
        if room < 1:
            raise _errors.invalid(
                f"{self._label} has rows of {self.row_bytes} bytes, too few for {word}"
            )
        return {"format": number, "row_bytes": self.row_bytes, "dim": options.get("dim", room)}

    def columns(self) -> Iterator[Iterable[Array]]:
        """Its keys, rows and moments, each as runs of rows."""
        if self.keys is not None:
            yield [self.keys]
        yield self._source.blocks(max(1, _PIECE_BYTES // max(1, self.row_bytes)))
        if self.moments is not None:
            yield [self.moments]

    def arrays(self) -> Iterator[Array]:
        return itertools.chain.from_iterable(self.columns())


def first_message(head: bytes, specs: Iterable[bytes]) -> bytes:
    return head + b"".join(_wire.nest(_Request.TABLES_FIELD_NUMBER, spec) for spec in specs)


def data_messages(array: Array, advance: Callable[[int], object]) -> Iterator[bytes]:
    data = _arrays.as_bytes(array)
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES]
        # Before it is sent, so that whatever this raises ends the load unfinished.
        advance(len(piece))
        yield _wire.prefix(_Request.DATA_FIELD_NUMBER, len(piece)) + piece


class Upload:
    """Each of `options` is None, one value for all tables, or a mapping from tables' names."""

    def __init__(self, tables: Mapping[str, Any], options: dict[str, Any]) -> None:
        if not isinstance(tables, Mapping):
            raise _errors.invalid(
                f"tables is a {type(tables).__name__}; it must be a mapping from names to tables"
            )
        by_name = {key: value for key, value in options.items() if isinstance(value, Mapping)}
        common = {k: v for k, v in options.items() if v is not None and k not in by_name}
        for option, values in by_name.items():
            for name in values.keys() - tables.keys():
                raise _errors.invalid(
                    f"{option} names the table {name!r}; it must be one of {list(tables)}"
                )
        self.tables = [
            Table(
                name,
                value,
                {key: of[name] for key, of in by_name.items() if of.get(name) is not None},
                common,
            )
            for name, value in tables.items()
        ]
        self.size = sum(table.size for table in self.tables)
        for option, scope in _SCOPES.items():
            if option in common and not any(table.takes[option] for table in self.tables):
                warnings.warn(f"{option}= applies to no table: it is for {scope}", stacklevel=3)

    def messages(self, head: bytes, advance: Callable[[int], object]) -> Iterator[bytes]:
        """`head` is the first message, less its tables."""
        yield first_message(head, (table.spec for table in self.tables))
        for table in self.tables:
            for array in table.arrays():
                yield from data_messages(array, advance)
