"""Reads files of tables as the client does, without a server."""

import io

import numpy as np
from sidewarp import _files


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def read_tables(path, only=None, form=None, step=3):
    """By name: the rows, and the `Rows` that they came from."""
    with _files.open_tables(path, only, form) as tables:
        result = {}
        for name, source in tables.items():
            blocks = list(source.blocks(step))
            rows = np.concatenate(blocks) if blocks else np.empty(source.shape, source.dtype)
            assert (rows.shape, rows.dtype) == (source.shape, source.dtype)
            result[name] = rows, source
        return result


def read_table(path, form=None):
    """The rows and the keys of a file's only table."""
    [(rows, source)] = read_tables(path, form=form).values()
    return rows, source.keys
