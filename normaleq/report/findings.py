"""findings.json: every number and sentence of the report, computed from the table."""

import statistics
from collections import defaultdict

from normaleq.report import hardware, headline
from normaleq.report.claims import CLAIMS
from normaleq.report.claims.verdict import UNDECIDED, Verdict
from normaleq.report.evidence import CASE, Evidence
from normaleq.study import results
from normaleq.study.analysis import costs, law, speedups
from normaleq.study.cells import COEFFICIENTS, PREDICTION, Case, Cell, Row
from normaleq.study.rows import FORMAT, current, was_busy

_LARGE_BYTES = 150e6
_BUSY = Verdict(UNDECIDED, "The machine was busy for too many of the measurements.")


def exponents(evidence: Evidence) -> list[Row]:
    """Measured growth beside the theory, over features at a fixed n/p and over samples."""
    found = []

    def add(solver: str, over: str, theory: object, sizes: object, seconds: object) -> None:
        if slope := costs.exponent(sizes, seconds):
            found.append({"solver": solver, "over": over, "theory": theory} | slope)

    if (lead := evidence.headline) and lead.series.goal == COEFFICIENTS:
        table = evidence.ran(lead.series)
        table = table[(table["status"] == "ok") & (table["sweep"] != "search")]
        over = f"features, n = {lead.series.rows_per_feature:g}p"
        for solver, own in table.groupby("solver") if lead.series.family != "sparse" else ():
            theory = (
                "2 to 3" if solver == "auto" else 2 if own["kind"].iloc[0] == "iterative" else 3
            )
            add(solver, over, theory, own["features"], own["seconds"])
    samples = evidence.sweep("samples")
    for solver, own in samples[samples["status"] == "ok"].groupby("solver"):
        add(solver, "samples", 1, own["rows"], own["seconds"])
    return found


def _summary(shapes: list[Row]) -> Row:
    speedups = [shape["speedup"] for shape in shapes]
    shares = [shape["share_of_limit"] for shape in shapes if shape["share_of_limit"] > 0]
    return {
        "problems": len(shapes),
        "geometric_mean": statistics.geometric_mean(speedups),
        "worst": min(speedups),
        "share_of_limit": statistics.geometric_mean(shares) if shares else None,
    }


def peers(evidence: Evidence) -> Row | None:
    """`auto` against the fastest peer that met the target, problem by problem."""
    table, shapes = evidence.sweep("peers"), list[Row]()
    for _, own in table[table["status"] == "ok"].groupby(CASE):
        times = own.groupby("solver")["seconds"].median()
        if "auto" in times and len(times) > 1:
            ours, rivals, first = times["auto"], times.drop("auto"), own.iloc[0]
            shapes.append(
                {key: first[key] for key in ("family", "problem", "order")}
                | {"rows": int(first["rows"]), "features": int(first["features"]), "seconds": ours}
                | {"fastest_peer": rivals.idxmin(), "speedup": rivals.min() / ours}
                | {"over_sklearn": rivals["sklearn"] / ours if "sklearn" in rivals else None}
                | {"limit_seconds": (limit := own["limit_seconds"].max())}
                | {"share_of_limit": limit / ours}
            )
    if not shapes:
        return None
    over_sklearn = [shape["over_sklearn"] for shape in shapes if shape["over_sklearn"]]
    groups = defaultdict(list)
    for shape in shapes:
        large = 8 * shape["rows"] * shape["features"] > _LARGE_BYTES
        groups["real" if shape["problem"] else "large" if large else "small"].append(shape)
    return {
        "groups": {name: _summary(some) for name, some in groups.items()},
        "shapes": sorted(shapes, key=lambda shape: (shape["features"], shape["family"])),
        "geometric_mean": statistics.geometric_mean(shape["speedup"] for shape in shapes),
        "worst": min(shape["speedup"] for shape in shapes),
        "over_sklearn": statistics.geometric_mean(over_sklearn) if over_sklearn else None,
    }


def the_law(evidence: Evidence) -> Row | None:
    if not (rates := evidence.rates) or evidence.busy:
        return None
    against_cholesky = [one for one in evidence.checks if one["against"] == "cholesky"]
    return {
        "flops_per_second": rates.flops,
        "bytes_per_second": rates.bytes,
        "features_per_pass": rates.features_per_pass,
        "median_miss": law.median_miss(evidence.checks),
        "median_miss_against_cholesky": law.median_miss(against_cholesky),
        "too_early": sum(one["predicted"] < one["measured"] for one in evidence.checks),
        "checks": evidence.checks,
        "typical": law.typical_passes(evidence.rows),
    }


def probe_share(evidence: Evidence) -> Row | None:
    """How many of gradient descent's passes serve only its probe."""
    table = evidence.table[(evidence.table["solver"] == "gd") & (evidence.table["status"] == "ok")]
    shares = (table["probe_passes"] / table["passes"]).dropna()
    return shares.agg(["min", "median", "max"]).to_dict() if len(shares) else None


def real_problems(evidence: Evidence) -> list[Row]:
    """Each real problem, with its winner under each goal."""
    found: dict[Case, Row] = {}
    for row in evidence.rows:
        if row["design"] and row["sweep"] != "search":
            facts = found.setdefault(Case.of(row), {"condition": None, "collinear": None})
            facts |= {key: row[key] for key in ("problem", "design", "rows", "features", "credit")}
            if row["goal"] == COEFFICIENTS:
                facts["condition"] = facts["condition"] or row["condition_found"]
                facts["collinear"] = row["collinear"]
    for (real, goal), standings in evidence.standings.items():
        for case in filter(found.__contains__, standings.times if real else ()):
            found[case][goal] = standings.winner(case), standings.winner(case, "auto")
    raced = [facts for facts in found.values() if {COEFFICIENTS, PREDICTION} & set(facts)]
    return sorted(raced, key=lambda facts: (facts["design"], facts["features"]))


def tuning(evidence: Evidence) -> list[Row]:
    """Under prediction, the time of the searches as a multiple of each entrant's own tuned run."""
    table = evidence.table[evidence.table["goal"] == PREDICTION]
    table = table[(table["status"] == "ok") & (table["sweep"] != "search")]
    return [
        {"solver": solver, "runs": len(own)}
        | {key: (own[f"{key}_seconds"] / own["seconds"]).median() for key in ("tuning", "penalty")}
        for solver, own in table.groupby("solver")
    ]


def of_machine(evidence: Evidence) -> Row:
    claims = [
        {"claim": words} | (_BUSY if evidence.busy else claim.judge(evidence))._asdict()
        for words, claim in CLAIMS.items()
    ]
    standings = [
        {"real": real, "goal": goal, "problems": len(found.times), "entrants": found.table()}
        for (real, goal), found in evidence.standings.items()
    ]
    against_peers = peers(evidence)
    return {
        "headline": headline.sentences(evidence, against_peers),
        "busy": evidence.busy,
        "notes": headline.missing(evidence) + headline.describe_unknown_noise(evidence),
        "machine": evidence.machine,
        "main_crossover": evidence.headline and evidence.headline.as_json(),
        "leaderboard": evidence.leaderboard,
        "crossovers": [one.as_json() for one in evidence.crossovers],
        "law": the_law(evidence),
        "standings": standings,
        "real_problems": real_problems(evidence),
        "tuning": tuning(evidence),
        "probe_share": probe_share(evidence),
        "claims": claims,
        "exponents": exponents(evidence),
        "held_out_errors": costs.held_out_errors(evidence.rows),
        "models": costs.to_json(evidence.models),
        "peers": against_peers,
        "copying": hardware.copying(evidence),
        "measured_again": len(
            {Cell.of(row) for row in evidence.all_rows if row["noisy"]}
            & set(map(Cell.of, evidence.rows))
        ),
        "stayed_noisy": len(evidence.listed) - len(evidence.rows),
    }


def _facts(rows: list[Row]) -> Row:
    asked = {key: sorted({row[key] for row in rows}) for key in ("goal", "target")}
    words = {key: ", ".join(map(str, values)) for key, values in asked.items()}
    return dict(
        {"device": "NumPy"} | rows[0]["machine"] | rows[0]["machine"].get("versions", {}) | words
    )


def _differences(first: list[Row], second: list[Row]) -> list[Row]:
    """The recorded facts in which two runs differ."""
    before, after = _facts(first), _facts(second)
    return [
        {"fact": key, "before": before[key], "after": after[key]}
        for key in before
        if key != "versions" and before[key] and after.get(key) not in (None, before[key])
    ]


def comparisons(runs: dict[str, list[Row]]) -> list[Row]:
    """Each later run against the first."""
    (base, first), *later = runs.items()
    return [
        {"run": label, "against": base, "solvers": speedups.of(first, rows)}
        | {"differences": _differences(first, rows), "busy": was_busy(current(rows))}
        for label, rows in later
    ]


def compute(machines: dict[str, Evidence], runs: dict[str, list[Row]]) -> Row:
    """The first machine's findings, with any others' under `other_machines`."""
    first, *others = map(of_machine, machines.values())
    threads = hardware.thread_speedups(machines)
    compared = [  # the table of threads stands in for the comparisons along that axis
        one
        for one in comparisons(runs)
        if not threads
        or "threads" not in (facts := {f["fact"] for f in one["differences"]})
        or facts - {"threads", "goal", "target"}
    ]
    more = {"comparisons": compared, "other_machines": others}
    more |= {"across_runs": hardware.crossovers(machines), "threads": threads}
    return dict(results.plain({"format": FORMAT} | first | more))
