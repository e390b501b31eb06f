"""The sums at each event time from which Cox's partial likelihood and baseline are computed."""

from dataclasses import dataclass

from prsrecal._core.arrays import Array


@dataclass(frozen=True)
class EfronSums:
    """The sums at each event time for one value of the coefficients (Efron, JASA 1977).

    A row's risk score r is its weight times ``exp(theta @ x)``. At a time with d tied events of
    mean weight w, event j = 0, ..., d - 1 has the tie fraction ``f = j / d`` and the denominator::

        D = (sum of r over the risk set) - f * (sum of r over the tied events)
    """

    theta: Array
    """The coefficients, with shape (column_count,)."""
    event_x: Array
    """The columns of `x` that belong to events, with shape (column_count, event_count)."""
    loglik: float
    """The sum over events of ``weight * theta @ x - w * ln(D)``."""
    increments: Array
    """Row m sums ``w * f**m / D``, with shape (2, time_count). Row 0 is the hazard increment, and
    row 1 is the tie correction that is subtracted from it for the events at that time."""
    variances: Array
    """Row m sums ``w * f**m / D**2``, with shape (3, time_count). Row 0 is the variance of the
    hazard increment."""
    risk_set_sums: Array
    """The sum of ``r * x`` over each risk set, with shape (column_count, time_count)."""
    event_sums: Array
    """The sum of ``r * x`` over the events at each time, with the same shape."""
    second_moment: Array
    """The sum over rows of ``x**2`` times the expected events if `x` has one column, else empty.
    It lets the information be computed without a second pass over the rows."""

    @property
    def gradients(self) -> tuple[Array, Array]:
        """Minus the derivative by `theta` of each row of `increments`, shaped as `event_sums`.

        The result is (hazard gradient, tie correction gradient): for the baseline hazard increment
        and Efron's correction to it, by coefficient and event time.
        """
        variances = self.variances
        hazard_gradient = variances[0] * self.risk_set_sums - variances[1] * self.event_sums
        correction_gradient = variances[1] * self.risk_set_sums - variances[2] * self.event_sums
        return hazard_gradient, correction_gradient
