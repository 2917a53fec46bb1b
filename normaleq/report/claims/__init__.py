"""The usual advice, claim by claim: what judges each from the table, and which plots show it."""

from collections.abc import Callable
from typing import NamedTuple

from normaleq.report.claims import behaviour, rule, speed
from normaleq.report.claims.verdict import Verdict
from normaleq.report.evidence import Evidence


class Claim(NamedTuple):
    judge: Callable[[Evidence], Verdict]
    plots: str = ""


CLAIMS = {
    "The inverse costs O(p³).": Claim(speed.cubic_inverse, "phases"),
    "The inverse is what makes the normal equation slow.": Claim(speed.inverse_dominates),
    "Past 10,000 features, gradient descent is the better choice.": Claim(
        rule.descent_past_ten_thousand
    ),
    "Below 10,000 features, the normal equation is the better choice.": Claim(rule.direct_below),
    "Both take time in proportion to the number of samples.": Claim(
        speed.linear_in_samples, "samples"
    ),
    "The normal equation needs no feature scaling; gradient descent does.": Claim(
        behaviour.feature_scaling, "scaling"
    ),
    "Gradient descent needs a learning rate.": Claim(behaviour.learning_rate, "rates"),
    "QR is more stable than the normal equation.": Claim(behaviour.qr_is_stabler, "conditioning"),
    "QR is more efficient than the normal equation.": Claim(speed.qr_is_faster, "qr"),
}
