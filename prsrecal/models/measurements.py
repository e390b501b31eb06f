"""The possible values and plausible medians of the published equations' measurements."""

from dataclasses import dataclass

CONFIRMED_SUFFIX = " (confirmed)"
"""Follows a term's unit if the user has disabled the median check, so that it is saved too."""


@dataclass(frozen=True)
class Measurement:
    """A clinical measurement in one `unit`."""

    unit: str
    value_range: tuple[float, float]
    """The possible values; the upper bound is exclusive. Saved models are matched by this range."""
    median_range: tuple[float, float]
    """The plausible medians of a cohort, from intensively treated to selected for high values."""
    zero_substitute: float | None = None
    """The value used for an exact 0, if laboratories report 0 below their detection limit."""


TOTAL_CHOLESTEROL = {
    "mg/dL": Measurement("mg/dL", (30, 1500), (100, 425)),
    "mmol/L": Measurement("mmol/L", (0.8, 30), (2.6, 11)),
}
HDL_CHOLESTEROL = {
    "mg/dL": Measurement("mg/dL", (5, 300), (28, 110)),
    "mmol/L": Measurement("mmol/L", (0.1, 7), (0.72, 2.85)),
}
ALBUMIN_CREATININE_RATIO = {
    "mg/g": Measurement("mg/g", (0.1, 50_000), (3, 5000), zero_substitute=1.0),
    "mg/mmol": Measurement("mg/mmol", (0.01, 5000), (0.34, 565), zero_substitute=1 / 8.84),
}
SYSTOLIC_PRESSURE = Measurement("mmHg", (50, 320), (95, 200))
EGFR = Measurement("mL/min/1.73 m2", (1.5, 300), (4, 140))

_MEASUREMENT_BY_UNIT_AND_RANGE = {
    (measurement.unit, measurement.value_range): measurement
    for measurement in (
        *TOTAL_CHOLESTEROL.values(),
        *HDL_CHOLESTEROL.values(),
        *ALBUMIN_CREATININE_RATIO.values(),
        SYSTOLIC_PRESSURE,
        EGFR,
    )
}


def find_measurement(unit: str, value_range: tuple[float, float]) -> Measurement | None:
    """Return the measurement that has `unit` and `value_range`, or None if there is none."""
    return _MEASUREMENT_BY_UNIT_AND_RANGE.get((unit.removesuffix(CONFIRMED_SUFFIX), value_range))
