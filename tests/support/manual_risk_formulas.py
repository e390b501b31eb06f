"""Compute a saved model's risk from the formulas in docs/saved-models.md, without prsrecal."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import dist, exp, inf, log, nan, prod


def evaluate_term(term, person, t=0.0):
    """Return the value of the saved `term` for `person` at time `t`."""

    def evaluate_inner(inner):
        """Evaluate the nested term `inner` for the same person and time."""
        return evaluate_term(inner, person, t)

    kind = term["kind"]
    x = evaluate_inner(term["term"]) if "term" in term else None
    lower = -inf if term.get("lower") is None else term["lower"]
    upper = inf if term.get("upper") is None else term["upper"]
    match kind:
        case "column":
            return person[term["column"]]
        case "indicator":
            return float(str(person[term["column"]]) == term["level"])
        case "linear":
            pairs = zip(term["coefficients"], term["terms"], strict=True)
            return term["intercept"] + sum(b * evaluate_inner(inner) for b, inner in pairs)
        case "between":
            return float(lower <= x < upper if term["includes"] == "lower" else lower < x <= upper)
        case "limited":
            return x if lower <= x < upper else nan
        case "clip":
            return min(max(x, lower), upper)
        case "power":
            return x ** term["power"] if term["power"] else log(x)
        case "product":
            return prod(map(evaluate_inner, term["terms"]))
        case "spline":
            k = term["knots"][term["index"]]
            (a, b) = term["knots"][-2:]
            cubes = [max(x - knot, 0) ** 3 for knot in (k, a, b)]
            total = cubes[0] - cubes[1] * (b - k) / (b - a) + cubes[2] * (a - k) / (b - a)
            return total / (b - term["knots"][0]) ** 2
        case "link":
            clip = term["clip"] or 0
            p = {
                "risk": min(max(x, clip), 1 - clip),
                "logit": 1 / (1 + exp(-x)),
                "cloglog": 1 - exp(-exp(x)),
            }[term["source"]]
            return log(p / (1 - p)) if term["target"] == "logit" else log(-log(1 - p))
        case "adjusted":
            return (evaluate_inner(term["score"]) - evaluate_inner(term["mean"])) / exp(
                evaluate_inner(term["log_variance"]) / 2
            )
        case "distance":
            return dist([evaluate_inner(inner) for inner in term["terms"]], term["centre"])
        case "switch":
            return evaluate_inner(term["terms"][term["levels"].index(str(person[term["column"]]))])
        case "during":
            return x * (term["start"] < t <= (term["end"] or inf))
    raise AssertionError(f"unknown term kind {kind!r}")


def compute_cumulative_hazard(baseline, person, t):
    """Return the cumulative hazard of the saved `baseline` for `person` at time `t`."""
    times = [baseline.get("begin"), *baseline.get("times", ())]
    cumulative_hazards = [0, *baseline.get("cumulative_hazard", ())]
    match baseline["kind"]:
        case "weibull":
            return baseline["rate"] * t ** baseline["shape"]
        case "horizon":
            return t / baseline["horizon"]
        case "power":
            return compute_cumulative_hazard(baseline["base"], person, t) ** baseline["shape"]
        case "stratified":
            stratum_index = baseline["levels"].index(str(person[baseline["column"]]))
            return compute_cumulative_hazard(baseline["baselines"][stratum_index], person, t)
        case "step":
            return cumulative_hazards[bisect_right(times, t) - 1]
        case "smooth" if len(times) > 2 and t > times[0]:
            u = [log(time - times[0]) for time in times[1:]]
            return exp(
                interpolate_monotone_cubic(
                    u, [log(h) for h in cumulative_hazards[1:]], log(t - times[0])
                )
            )
        case "piecewise" | "smooth":
            j = max(bisect_left(times, t), 1)
            fraction = (t - times[j - 1]) / (times[j] - times[j - 1])
            return cumulative_hazards[j - 1] + fraction * (
                cumulative_hazards[j] - cumulative_hazards[j - 1]
            )
    raise AssertionError(f"unknown baseline kind {baseline['kind']!r}")


def interpolate_monotone_cubic(u, y, position):
    """Return the monotone cubic Hermite interpolant of the points (`u`, `y`) at `position`.

    ``w`` and ``d`` are the intervals' widths and secant slopes. An interior knot's slope is a
    weighted harmonic mean of the adjacent secants. Below the first knot, the curve is linear.
    """
    if position <= u[0]:
        m = min(3, len(u) - 1)
        return y[0] + (position - u[0]) * (y[m] - y[0]) / (u[m] - u[0])
    w = [b - a for a, b in pairwise(u)]
    d = [(b - a) / width for (a, b), width in zip(pairwise(y), w, strict=True)]
    interior_slopes = [
        3 * (w[j - 1] + w[j]) / ((2 * w[j] + w[j - 1]) / d[j - 1] + (w[j] + 2 * w[j - 1]) / d[j])
        for j in range(1, len(d))
    ]
    slopes = [d[0], *interior_slopes, d[-1]]
    j = min(bisect_left(u, position), len(u) - 1) - 1
    s = (position - u[j]) / w[j]
    cubic_term = (1 - s) * (slopes[j] - d[j]) - s * (slopes[j + 1] - d[j])
    return y[j] + w[j] * s * (d[j] + (1 - s) * cubic_term)


def compute_manual_risk(model, person, start=0, end=None, step_count=2000):
    """Return the risk of `person` under the saved `model`; for survival, from `start` to `end`.

    Each of `step_count` steps adds ``S * (h1 / h) * (1 - exp(-h))``, where S is the event-free
    survival so far, and h1 and h are the cumulative-hazard increments of the event and all causes.
    """
    if model["kind"] == "binary":
        return 1 / (1 + exp(-evaluate_term(model["lp"], person)))
    causes = [cause for cause in (model, model["competing"]) if cause]
    cumulative_incidence, survival = 0.0, 1.0
    for s, t in pairwise(start + (end - start) * k / step_count for k in range(step_count + 1)):
        hazard_increments = [
            exp(evaluate_term(cause["lp"], person, t))
            * (
                compute_cumulative_hazard(cause["baseline"], person, t)
                - compute_cumulative_hazard(cause["baseline"], person, s)
            )
            for cause in causes
        ]
        total_increment = sum(hazard_increments)
        if total_increment:
            cumulative_incidence += (
                survival * hazard_increments[0] / total_increment * (1 - exp(-total_increment))
            )
            survival *= exp(-total_increment)
    return cumulative_incidence
