"""Parse dates, times of day and durations as numbers of days."""

import datetime
import re
from collections.abc import Callable

import polars as pl

from normaleq.tables.table import CELL_ADVICE

RefuseCells = Callable[[pl.Series, str], None]  # Table.refuse_cells, bound to a column

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH, _DAY = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?", r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"((?:1[6-9]|2[0-2])\d\d(?:[-/.]\d\d?[-/.]\d\d?|-(?:0\d|1[0-2])$)"
    rf"|(?:\d\d?[-/.]\d\d?[-/.]|{_DAY}[ -]{MONTH},?[ -])(?:\d{{4}}|\d\d)"
    rf"|{MONTH} (?:{_DAY},? )?\d{{4}})"
)
DATE = _DATE + r"(?:\D|$)"
_TIMESTAMP = _DATE + (
    r"\.?(?:(?:t|,? |_| at | - )([01]?\d|2[0-4])(?:[:h]?([0-5]\d))?(?::?([0-6]\d(?:[.,]\d+)?))?"
    r" ?(?:([ap])\.?m\.?)?)? ?([a-z]{1,5})? ?"
    r"(?:([+-](?:1[0-4]|0?\d)):?([0-5]\d)?(?: [a-z]{3,5}| [+-]\d+)?)?(?: \(.*\))?$"
)
CLOCK = r"(?i)^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([ap])m)?$"
# Hours east of UTC. Names with several meanings, such as CST, IST and BST, are absent.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9, "kst": 9}


def _parse_field(text: pl.Series) -> pl.Series:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_null(0)


def _compute_seconds(clock: list[pl.Series]) -> pl.Series:
    hour, minute, second, half = clock
    hours = _parse_field(hour)
    hours = (hours % 12 + 12 * (half.str.to_lowercase() == "p").cast(int)).fill_null(hours)
    return hours * 3600 + _parse_field(minute) * 60 + _parse_field(second)


def parse_durations(text: pl.Series, fitted: str | None, refuse: RefuseCells) -> tuple:
    """Return times such as 13:05 and 26:00:30 in days, and their format: "h:mm" or "h:mm:ss"."""
    days, *clock = text.str.extract_groups(CLOCK).struct.unnest()
    refuse(~text.str.contains(CLOCK), f"is not a time like the rest. {CELL_ADVICE}")
    style = fitted or ("h:mm:ss" if clock[2].count() else "h:mm")
    is_mismatch = text.is_not_null() & (clock[2].is_null() == (style == "h:mm:ss"))
    refuse(is_mismatch, f"is not in the format {style}. Write all times as h:mm:ss, or use --drop.")
    days = _parse_field(days) + _compute_seconds(clock) / 86_400
    return days.set(text.is_null(), None), style


def _parse_date(text: str, order: str) -> int | None:
    """Return days since 1970. `order` applies only if the spelling does not show one."""
    fields = re.findall(r"\d+|[a-z]{3,}", text)
    if len(fields[0]) > 2:
        order = "mdy" if fields[0].isalpha() else "ymd"
    elif fields[1].isalpha() and (order != "ymd" or len(fields[2]) == 4):
        order = "dmy"
    parts = dict(zip(order if len(fields) == 3 else order.replace("d", ""), fields, strict=True))
    month = _MONTHS.index(parts["m"][:3]) + 1 if parts["m"].isalpha() else int(parts["m"])
    year, pivot = int(parts["y"]), datetime.date.today().year - 50
    year = pivot + (year - pivot) % 100 if len(parts["y"]) == 2 else year
    try:
        date = datetime.date(year, month, int(parts.get("d", 1)))
    except ValueError:
        return None
    return None if len(parts["y"]) == 1 else (date - datetime.date(1970, 1, 1)).days


def _select_order(
    text: pl.Series, given: str | None, fitted: str | None, refuse: RefuseCells
) -> tuple[pl.Series, str | None]:
    """Return the days under the only order that fits every cell, and that order."""
    spellings, days = text.drop_nulls().unique(), {}
    # With /, . or a month name the year is last by convention, if the first field looks like a day.
    first = spellings.str.extract(r"^(\d\d)(?:[/.]|.[a-z]{3})").cast(pl.Int32, strict=False)
    has_month_names = spellings.str.contains("[a-z]{3}").all()
    is_day = (first <= 12).any() and (first >= 28).any() and (first <= 31).all()
    is_day |= has_month_names and first.is_in([1, 28, 29, 30, 31]).all()  # month starts or ends
    orders = ["dmy"] if has_month_names else ["dmy", "mdy"]
    for order in [given] if given else orders if is_day and fitted != "ymd" else [*orders, "ymd"]:
        values = {spelling: _parse_date(spelling, order) for spelling in spellings}
        days[order] = text.replace_strict(values, default=None, return_dtype=pl.Float64)
    best = max(days, key=lambda order: days[order].count())
    reason = f"is not a date in the order {best}. Give --dates if that is wrong. {CELL_ADVICE}"
    refuse(days[best].is_null() & text.is_not_null(), reason)
    valid = [order for order in days if days[order].count() == text.count()]
    if fitted in valid:
        return days[fitted], fitted
    reason = f"fits several orders. Give --dates {' or '.join(valid)}."
    for order in valid:
        refuse(days[order] != days[best], reason)
    return days[best], best if len(valid) == 1 else None


def parse_dates(
    text: pl.Series, given: str | None, fitted: str | None, refuse: RefuseCells
) -> tuple[pl.Series, str | None, str]:
    """Return days since 1970 in UTC, the order of the fields, and "naive", "utc" or "offset"."""
    fields = text.str.to_lowercase().str.extract_groups(_TIMESTAMP).struct.unnest()
    date, *clock, zone, offset_hour, offset_minute = fields
    refuse(date.is_null() & text.is_not_null(), f"is not a date like the rest. {CELL_ADVICE}")
    days, order = _select_order(date, given, fitted, refuse)
    # A span of over 80 years suggests that the century pivot falls inside the data.
    is_distant = (days - days.min() > 80 * 365) & ~date.str.contains(r"\d{4}")
    refuse(is_distant, "could be in either century. Write four-digit years, or --drop the column.")
    sign = 1 - 2 * offset_hour.str.starts_with("-").cast(pl.Float64)
    offset = _parse_field(offset_hour) + sign * _parse_field(offset_minute) / 60
    offset = offset.fill_null(zone.replace_strict(_ZONES, default=None, return_dtype=pl.Float64))
    has_offset = (offset != 0).any()
    is_unknown = offset.is_null() & (date if has_offset else zone).is_not_null()
    refuse(is_unknown, "has no unambiguous time zone. Write one like +05:30, or --drop the column.")
    seconds = _compute_seconds(clock) - 3600 * offset.fill_null(0)
    zone_kind = "offset" if has_offset else "utc" if offset.count() else "naive"
    return days + seconds / 86_400, order, zone_kind
