"""The study's plots, by the part of the page that shows them. None is given without data."""

from normaleq.report.evidence import Evidence
from normaleq.report.plot import Plot
from normaleq.report.plots import goals, lessons, maps, scaling


def of(evidence: Evidence) -> dict[str, list[Plot]]:
    return {
        "race": scaling.outside_solvers(evidence),
        "phases": lessons.phases(evidence),
        "samples": scaling.against_samples(evidence),
        "scaling": lessons.feature_scaling(evidence),
        "rates": lessons.learning_rates(evidence),
        "conditioning": lessons.against_conditioning(evidence),
        "qr": lessons.qr_relative(evidence),
        "profiles": goals.performance_profiles(evidence),
        "curves": goals.curves(evidence),
        "law": goals.law_against_measurement(evidence),
        "winners": maps.winners(evidence) + scaling.time_to_accuracy(evidence),
        "memory": scaling.peak_memory(evidence),
    }
