"""A class's leaderboard and a comparison of runs, as the page and the terminal word them."""

from typing import NamedTuple

from normaleq.study.cells import Row
from normaleq.text import about, counted, duration, joined, scientific

_MOST_REASONS = 3  # for each solver
_HARD = 1e5  # κ, from which the normal equation cannot give six digits
_FACTS = {
    "cpu": "processor",
    "blas": "BLAS",
    "code": "the digest of normaleq's code",
    "memory_gb": "memory in GB",
}


class Note(NamedTuple):
    solver: str
    text: str
    example: str = ""  # Python that gives the problem


class Lead(NamedTuple):
    title: str
    answer: str
    table: list[dict[str, str]]  # the first column is the solver
    notes: list[Note]
    method: str


def _problems(count: int) -> str:
    return counted(count, "problem")


def _standing(entry: Row) -> dict[str, str]:
    top, ratio = entry["largest"], entry["time_over_fastest"]
    return {
        "solver": entry["solver"] + " (built in)" * (not entry["outside"]),
        "right": f"{entry['right']} of {entry['ran']}" if entry["ran"] else "not run",
        "time ÷ fastest": f"{about(ratio)}×" if ratio else "-",
        "largest solved": f"{top['rows']:,} × {top['features']:,}" if top else "-",
        "its time": duration(top["seconds"]) if top else "-",
    }


def _failure(one: Row) -> str:
    text = f"Failed on {_problems(one['problems'])}. "
    text += f"{'On the simplest' if one['problems'] > 1 else 'There'}, {one['reason'].rstrip('.')}."
    if one["failure"] == "missed_target" and (kappa := one["condition"] or 0) >= _HARD:
        text += (
            f" Its columns nearly depend on each other (κ = {scientific(kappa)}), which defeats "
            "both gradient descent and the normal equation."
        )
    if "prediction" in one["example"]:
        text += " To try it, pass the problem's ridge as the penalty."
    return text


def _reasons(entry: Row) -> list[Note]:
    if not entry["ran"]:
        return [Note(entry["solver"], f"Not run: {entry['failures'][0]['reason'].rstrip('.')}.")]
    shown = entry["failures"][:_MOST_REASONS]
    notes = [Note(entry["solver"], _failure(one), one["example"]) for one in shown]
    if others := sum(one["problems"] for one in entry["failures"][_MOST_REASONS:]):
        notes.append(Note(entry["solver"], f"It failed in other ways on {_problems(others)}."))
    return notes


def _leaderboard(entries: list[Row]) -> Lead:
    own = [entry for entry in entries if entry["outside"]]
    best, flawless = own[0], sum(0 < entry["right"] == entry["ran"] for entry in own)
    record = f"right on {best['right']} of {_problems(best['ran'])}"
    if ratio := best["time_over_fastest"]:
        record += " and the fastest" if ratio < 1.05 else f", in {about(ratio)} times the best time"
    level = [one for one in own if one["right"] * best["ran"] == best["right"] * one["ran"] > 0]
    if len(own) == 1:
        answer = f"{best['solver']} was {record}."
    elif not best["right"]:
        answer = f"None of the {len(own)} solvers gave a right answer."
    elif level[1:] and not all(one["time_over_fastest"] for one in level):
        answer = f"{len(level)} solvers are level, with too few undisturbed times to part them."
    else:
        answer = f"{best['solver']} leads: it was {record}. {flawless} of the {len(own)} solvers "
        answer += f"{'was' if flawless == 1 else 'were'} always right."
    method = (
        "An answer is right if it meets the problem's target for accuracy. Solvers are ranked by "
        "their share of right answers, and then by time. A time is the typical multiple (the "
        "geometric mean) of the fastest right answer to the same problem."
    )
    if len({entry["ran"] for entry in entries if entry["ran"]}) > 1:
        method += " The totals differ, as a solver is not run where it would take too long."
    if unreached := min(entry["out_of_time"] for entry in own if entry["ran"] or not best["ran"]):
        method += f" Time ran out before {_problems(unreached)}; a larger --budget would help."
    notes = [note for entry in own for note in _reasons(entry)]
    return Lead(
        "Who was right, and how fast?", answer, list(map(_standing, entries)), notes, method
    )


def _name(one: Row) -> str:
    return " against ".join(dict.fromkeys((one["solver"], one["against"])))


def _speedup(one: Row) -> dict[str, str]:
    row = {"solver": _name(one), "speed-up": "-", "95% interval": "-", "on the largest": "-"}
    if problems := one["problems"]:
        largest = problems[-1]["before"] / problems[-1]["after"]
        row |= {"speed-up": f"{one['speedup']:.2f}×", "on the largest": f"{largest:.2f}×"}
        row["95% interval"] = f"{one['low']:.2f} to {one['high']:.2f}"
    return row | {"problems": f"{len(problems):,}"}


def _verdict(solvers: list[Row], run: str, base: str) -> str:
    timed = [one for one in solvers if one["speedup"]]
    if not timed:
        return f"{run} and {base} solved no problem in common, so their times cannot be compared."
    sides = {
        "faster": [one for one in timed if one["low"] > 1],
        "slower": [one for one in reversed(timed) if one["high"] < 1],
    }
    parts = []
    for word, some in sides.items():
        named = [f"{_name(one)} ({one['speedup']:.2f}×)" for one in some]
        named = named if len(named) <= 4 else [*named[:3], f"{len(named) - 3} others"]
        parts += [f"{word} for {joined(named)}"] if named else []
    if not parts:
        return f"No solver is clearly faster or slower in {run} than in {base}."
    rest = len(timed) - sum(map(len, sides.values()))
    unchanged = f" {rest} of {len(timed)} showed no clear change." * bool(rest)
    return f"Against {base}, {run} is {'; and '.join(parts)}.{unchanged}"


def _comparison(comparison: Row) -> Lead:
    labels, solvers = (comparison["run"], comparison["against"]), comparison["solvers"]
    run, base = (label if len(label) == 1 else f"“{label}”" for label in labels)
    notes = [
        Note(_name(one), f"Solved {_problems(one[key])} only in {label}.")
        for one in solvers
        for key, label in (("only_before", base), ("only_after", run))
        if one[key]
    ]
    facts = [
        f"{_FACTS.get(one['fact'], one['fact'])} "
        f"({one['before']} in {base}, {one['after']} in {run})"
        for one in comparison["differences"]
    ]
    method = f"They differ in {joined(facts)}." if facts else "No recorded fact differs."
    method += " Runs are lettered in the order that they were given." * (1 in map(len, labels))
    if solvers:
        method += (
            f" A speed-up is the time in {base} divided by that in {run}: the typical one (the "
            "geometric mean) over the problems that both solved. Its interval also allows for a "
            "machine's drift between runs."
        )
    table, answer = list(map(_speedup, solvers)), _verdict(solvers, run, base)
    if comparison["busy"]:
        busy = f"Other work disturbed the timings of {run}; measure it again on a quiet machine."
        answer = f"{busy} {answer}" if any(one["speedup"] for one in solvers) else busy
    return Lead(f"{run} against {base}", answer, table, notes, method)


def of(found: Row) -> dict[str, list[Lead]]:
    """By the name of the plots that go with them."""
    return {
        "speedups": list(map(_comparison, found["comparisons"])),
        "race": [_leaderboard(found["leaderboard"])] if found["leaderboard"] else [],
    }
