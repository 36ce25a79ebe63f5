"""Whole views from a producer's pieces, and their comparison."""

import numpy as np
import pyarrow as pa

from tiffin.stores.columns import whole

ROUNDING = 1 / 256
"""MBGR's vectors are stored in such steps, and a last bit can tip a rare value into the next."""


def joined(pieces):
    pieces = list(pieces)
    return {view: pa.concat_tables(table for name, table in pieces if name == view) for view, _ in pieces}


def assert_same_views(views, expected):
    """Row for row, with floats equal but for their last bits."""
    assert views.keys() == expected.keys()
    for view, table in views.items():
        assert table.schema.equals(expected[view].schema, check_metadata=True)
        for name in table.column_names:
            columns = [whole(each[name]) for each in (table, expected[view])]
            values = [each.flatten() if pa.types.is_nested(each.type) else each for each in columns]
            if values[0].type == pa.float32():
                np.testing.assert_allclose(*values, rtol=1e-5, atol=ROUNDING if "mbgr" in view else 1e-6)
                assert np.isclose(*values, rtol=1e-5, atol=1e-6).sum() >= 0.999 * len(values[0])
            else:
                assert columns[0] == columns[1], (view, name)
