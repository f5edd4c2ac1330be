"""Looks for rows in a pickle."""

import io
import json
import pickle

import numpy as np

from tests.support import made_table

ROWS = 419
"""A prime, so that no other array has a dimension of this length."""


def people(seed):
    """With gaps and text, and ids and notes that cannot be in a pickle by chance."""
    generator, table = np.random.default_rng(seed), made_table(ROWS, seed)
    table["id"] = [f"person-{number:x}" for number in generator.integers(2**40, 2**41, ROWS)]
    table["g_kind"], table["h_kind"] = generator.choice(["north", "south"], (2, ROWS))
    table.loc[generator.random(ROWS) < 0.3, "k1"] = np.nan
    return table


def assert_holds_no_row(thing, table):
    """No id, no row's cells, and nothing with a value for each row."""
    lengths, file = set(), io.BytesIO()

    class Watching(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, np.ndarray):
                lengths.update(part.shape)
            elif isinstance(part, list | tuple | dict | set | frozenset):
                lengths.add(len(part))

    Watching(file).dump(thing)
    data = file.getvalue()
    assert not [name for name in table["id"] if name.encode() in data]
    assert max(lengths) < len(table) / 3
    cells = table.select_dtypes(float)
    found = cells.map(
        lambda cell: any(np.array(cell, kind).tobytes() in data for kind in ("<f8", ">f8"))
    )
    # The edge of a bin can be one cell of one row.
    assert (found & cells.notna()).sum(axis=1).max() < cells.shape[1] / 2


def saved(model, folder):
    """A field at its default may be written or left out: msgspec compares them by identity."""
    model.save(folder)
    read = json.JSONDecoder(
        object_hook=lambda fields: {k: v for k, v in fields.items() if v not in (0, "paillier")}
    )
    return {path.name: read.decode(path.read_text()) for path in folder.iterdir()}
