"""The declaration of every measure that an assessment reports.

To add a measure, write its function in `measure_functions` and add one `MeasureDefinition` here.
The tables, the summary, the report, the forest plot and the JSON output all read this registry.
"""

from collections.abc import Callable
from dataclasses import dataclass

from prsrecal._numerics.rubins_rules import PoolingScale
from prsrecal.assessment import measure_functions
from prsrecal.assessment.influence_statistics import Statistic
from prsrecal.assessment.measure_inputs import MeasureInputs
from prsrecal.inference.estimates import Estimate


@dataclass(frozen=True, kw_only=True)
class MeasureDefinition:
    """How one measure is computed, pooled and displayed.

    Attributes
    ----------
    name, label : str
        The row name in tables and JSON, and the text in reports and plots.
    is_applicable : callable
        Whether this kind of model and outcome has the measure.
    compute : callable
        Returns a `Statistic`, from which the interval follows, or a finished `Estimate`. If it
        raises `FitError` or `InputError`, the measure is NaN and the summary quotes the message.
    has_influence : bool
        Whether `compute` returns a `Statistic`.
    scale : {"plain", "log", "logit"}
        The scale for pooling over imputed copies. On ``logit`` the interval is Wilson's.
    is_compared : bool
        Whether `Assessment.differences` has the measure. This requires `has_influence`.
    has_bootstrap_interval : bool
        Whether the interval comes from the `replicates` of `assess`.
    is_optimism_corrected, is_non_negative : bool
        Whether `bootstrap` corrects the measure, and whether the corrected value stops at 0.
    is_individual : bool
        Whether the value belongs to one person, and so is suppressed with small counts.
    is_percent : bool
        Whether reports multiply the value by 100.
    decimals : int or None
        The decimal places in reports. None gives three significant digits.
    reference_value : float or None
        The value for perfect calibration, or for ranking by chance, which plots mark with a line.
    """

    name: str
    label: str
    is_applicable: Callable[[MeasureInputs], bool] = lambda inputs: inputs.has_risks
    compute: Callable[[MeasureInputs], Statistic | Estimate]
    has_influence: bool = True
    scale: PoolingScale = "plain"
    is_compared: bool = False
    has_bootstrap_interval: bool = False
    is_optimism_corrected: bool = True
    is_non_negative: bool = False
    is_individual: bool = False
    is_percent: bool = False
    decimals: int | None = 3
    reference_value: float | None = None


def _define_calibration_error(
    name: str, label: str, summary: str, is_individual: bool = False
) -> MeasureDefinition:
    """Define a measure of the absolute difference between smoothed observed and predicted risk.

    `summary` is ``mean``, ``median``, ``p90`` or ``max``. `is_individual` marks a value that
    belongs to one person, and so is withheld when small counts are suppressed.
    """
    return MeasureDefinition(
        name=name,
        label=label,
        compute=lambda inputs: Estimate(inputs.calibration_errors[summary]),
        has_influence=False,
        has_bootstrap_interval=True,
        is_non_negative=True,
        is_individual=is_individual,
        is_percent=True,
        decimals=None,
    )


def _define_concordance(name: str, label: str) -> MeasureDefinition:
    """Define the C statistic `name` (``harrell_c`` or ``uno_c``), shown in reports as `label`."""
    return MeasureDefinition(
        name=name,
        label=label,
        is_applicable=lambda inputs: inputs.has_follow_up,
        compute=lambda inputs: inputs.concordance[name],
        scale="logit",
        is_compared=True,
        is_non_negative=True,
        reference_value=0.5,
    )


_DEFINITIONS = (
    MeasureDefinition(
        name="observed",
        label="Observed risk",
        is_applicable=lambda inputs: inputs.has_binary_outcome,
        compute=lambda inputs: inputs.observed_risk,
        scale="logit",
        is_optimism_corrected=False,
        is_percent=True,
        decimals=None,
    ),
    MeasureDefinition(
        name="expected",
        label="Mean predicted risk",
        compute=measure_functions.measure_expected_risk,
        scale="logit",
        is_optimism_corrected=False,
        is_percent=True,
        decimals=None,
    ),
    MeasureDefinition(
        name="oe_ratio",
        label="Observed / expected",
        compute=measure_functions.measure_oe_ratio,
        has_influence=False,
        scale="log",
        decimals=2,
        reference_value=1,
    ),
    MeasureDefinition(
        name="citl",
        label="Calibration-in-the-large",
        compute=measure_functions.measure_calibration_intercept,
        has_influence=False,
        decimals=2,
        reference_value=0,
    ),
    MeasureDefinition(
        name="slope",
        label="Calibration slope",
        is_applicable=lambda inputs: inputs.has_risks or inputs.uses_cox_regression,
        compute=measure_functions.measure_calibration_slope,
        has_influence=False,
        decimals=2,
        reference_value=1,
    ),
    _define_calibration_error("ici", "Mean calibration error (ICI)", "mean"),
    _define_calibration_error("e50", "Median calibration error", "median"),
    _define_calibration_error("e90", "90th percentile of calibration error", "p90"),
    _define_calibration_error("emax", "Largest calibration error", "max", is_individual=True),
    MeasureDefinition(
        name="auc",
        label="AUC",
        is_applicable=lambda inputs: inputs.has_binary_outcome,
        compute=measure_functions.measure_auc,
        scale="logit",
        is_compared=True,
        is_non_negative=True,
        reference_value=0.5,
    ),
    MeasureDefinition(
        name="brier",
        label="Brier score",
        compute=lambda inputs: inputs.brier_score,
        is_compared=True,
        is_non_negative=True,
        decimals=None,
    ),
    MeasureDefinition(
        name="scaled_brier",
        label="Scaled Brier score",
        compute=measure_functions.measure_scaled_brier,
        is_compared=True,
    ),
    MeasureDefinition(
        name="r2_nagelkerke",
        label="Nagelkerke's R²",
        is_applicable=lambda inputs: inputs.has_binary_outcome,
        compute=measure_functions.measure_nagelkerke_r2,
        is_compared=True,
    ),
    MeasureDefinition(
        name="r2_liability",
        label="Liability R²",
        is_applicable=lambda inputs: bool(inputs.cohort.sample.case_control),
        compute=measure_functions.measure_liability_r2,
        is_compared=True,
    ),
    _define_concordance("harrell_c", "Harrell's C"),
    _define_concordance("uno_c", "Uno's C"),
)
MEASURES = {definition.name: definition for definition in _DEFINITIONS}
"""Every measure by name, in display order."""
COMPARED_MEASURES = tuple(name for name, definition in MEASURES.items() if definition.is_compared)
