"""A small table, and the X that it should give."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
FLATS = pd.DataFrame(
    {
        "Größe": rng.integers(5000, 300_000, 30) / 100,
        "Rooms": rng.integers(1, 6, 30),
        "District": rng.choice(["north", "south", "Château"], 30),
        "Sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 30), "D"),
        "Price": rng.integers(100_000, 2_000_000, 30),
    }
)
DAYS = (FLATS["Sold"] - pd.Timestamp("1970-01-01")).dt.days
EXPECTED = np.c_[
    FLATS[["Größe", "Rooms"]], FLATS["District"] == "north", FLATS["District"] == "south", DAYS
]
CLEAN = FLATS.to_csv(index=False)
