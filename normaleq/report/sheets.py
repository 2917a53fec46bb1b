"""The results and the crossovers as tables, for pandas and for a spreadsheet."""

import pandas as pd

from normaleq.report.evidence import Evidence
from normaleq.study import rows as table_rows
from normaleq.study.cells import Row
from normaleq.text import printable, spreadsheet_cell

_RESULTS = (
    "solver kind family problem rows features condition order seed goal target sweep status "
    "seconds error iterations passes peak_bytes tuning_seconds penalty_seconds ridge "
    "condition_found method noisy failure reason threads device copy_seconds"
)
_NESTED = ["samples", "phases", "curve", "trace"]  # which a CSV file has no place for
_MACHINE = "cpu", "blas", "commit"
_CROSSOVERS = (
    "name solver against family problem rows_per_feature condition goal target kind features low "
    "high faster_at_largest smallest largest crossings pairs processes"
)


def results(runs: dict[str, list[Row]]) -> pd.DataFrame:
    records = []
    for name, rows in runs.items():
        trusted = set(map(id, table_rows.trusted(rows)))
        records += [
            row
            | {"name": name, "counts": id(row) in trusted}
            | {key: row["machine"].get(key) for key in _MACHINE}
            for row in rows
        ]
    columns = ["name", *_RESULTS.split(), "counts", *_MACHINE, *_NESTED]
    numbers = dict.fromkeys({*table_rows.NUMBERS, "condition"} & set(columns), float)
    return pd.DataFrame(records, columns=columns).astype(numbers)


def crossovers(machines: dict[str, Evidence]) -> pd.DataFrame:
    records = [
        one.as_json() | {"name": name}
        for name, evidence in machines.items()
        for one in evidence.crossovers
    ]
    sizes = dict.fromkeys(("features", "low", "high"), "Int64")
    return pd.DataFrame(records, columns=_CROSSOVERS.split()).astype(sizes)


def as_csv(table: pd.DataFrame) -> bytes:
    def as_text(value: object) -> object:
        return spreadsheet_cell(printable(value)) if isinstance(value, str) else value

    table = table.drop(columns=_NESTED, errors="ignore")
    words = table.select_dtypes(exclude=["number", "bool"]).map(as_text)
    text = table.assign(**words).to_csv(index=False, lineterminator="\n", float_format="%.10g")
    return str(text).encode()
