"""The table that the tests of the table commands share."""

import naive
import numpy as np
import polars as pl

X, TRUE_LABELS = naive.three_blobs()
TABLE = pl.DataFrame(
    {
        "id": [f"{index:05}" for index in range(300)],
        "x": X[:, 0],
        "y": X[:, 1],
        "cluster": np.array(["=a", "b", "c"])[TRUE_LABELS],
        "count": 1 + TRUE_LABELS,
    }
)
