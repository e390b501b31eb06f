"""Recalibrate to a population's published figures, with no individual outcomes."""

from dataclasses import replace

import numpy as np

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table, TableLike
from prsrecal._core.exceptions import require, warn
from prsrecal._numerics.descriptive_statistics import compute_mean_and_sd
from prsrecal._numerics.normal import solve_intercept_shift
from prsrecal.display.disclosure import MIN_COUNT
from prsrecal.models import Model, ModelLike, as_model, restrict_to_horizon
from prsrecal.models.coefficients import Coefficients, linear
from prsrecal.models.eligibility import iter_limit_violations
from prsrecal.models.imputed_copies import read_reference_sample
from prsrecal.models.input_validation import estimate_input_scales
from prsrecal.models.record import LinearPredictorDistribution
from prsrecal.models.term_algebra import combine_terms

_CONSTANT_TOLERANCE = 1e-12
"""A linear predictor is constant if its SD is below this fraction of its mean."""
_MIN_RISK = 1e-300
"""Added to risks, so that their sum has a logarithm even if all of them underflow."""
_GRADIENT_TOLERANCE = 1e-13
"""The stopping rule of the solver in `add_score`."""
_RESIDUAL_TOLERANCE = 1e-8
"""The largest residual at which `add_score` accepts its calibration equations as solved."""


def match_prevalence(
    model: ModelLike,
    prevalence: float,
    reference: TableLike,
    horizon: float | None = None,
    start: float | str | None = None,
) -> Model:
    """Shift a model's linear predictor until its mean risk in a population is the prevalence.

    The shift `a` solves ``mean of risk(lp + a) = prevalence`` over the population's own spread
    of predictions. It is not ``logit(prevalence) - logit(mean risk)``, which falls short.

    Parameters
    ----------
    model : model or result
    prevalence : float
        The known mean risk; for a survival model, over the window of `horizon` and `start`.
    reference : table
        A sample of the target population. It needs no outcomes.
    horizon, start
        As in `SurvivalModel.predict`.

    Returns
    -------
    model

    Examples
    --------
    >>> import prsrecal as pr
    >>> people = {"risk": [0.05, 0.2, 0.6]}
    >>> local = pr.match_prevalence(pr.BinaryModel.from_risk("risk"), 0.1, people)
    >>> print(local.predict(people).mean().round(9))
    0.1
    """
    source, target = (
        restrict_to_horizon(as_model(model), horizon),
        validate_float("prevalence", prevalence, 0, 1),
    )
    table = _read_complete_rows(reference, source, start)

    source.predict(table, horizon, start)  # Validates the inputs.

    def build_shifted_model(shift: float) -> Model:
        """Return the source with `shift` added to its linear predictor."""
        lp = combine_terms(shift, [(1.0, source.lp)])
        return replace(source, lp=lp, fit=None, uncertainty=(), typical=None)

    shift = solve_intercept_shift(
        target,
        lambda shift: _predict_risks(build_shifted_model(shift), table, horizon, start).mean(),
    )
    return _record_predictor_distribution(build_shifted_model(shift), table)


def add_score(
    model: ModelLike,
    coefs: Coefficients,
    reference: TableLike,
    horizon: float | None = None,
    start: float | str | None = None,
) -> Model:
    """Add a score to a clinical model by its published effect, and keep its calibration.

    The result is ``a + b * lp + sum of coefficient * score``. The clinical index already carries
    whatever part of the score is correlated with it. So `a` and `b` are set to keep the clinical
    model's calibration in `reference`: the mean risk, and the mean of risk times `lp`. With local
    outcomes, use `add` in a recalibration instead.

    Parameters
    ----------
    model : model or result
        The clinical risk, such as QRISK, SCORE2 or Gail.
    coefs : mapping
        The score, to its log odds or hazard ratio, adjusted for the clinical risk.
    reference : table
        A sample of the population, with the model's columns and the score.
    horizon, start
        As in `SurvivalModel.predict`.

    Returns
    -------
    model

    Examples
    --------
    >>> import prsrecal as pr
    >>> people = {"qrisk": [0.1, 0.1, 0.1], "z": [-1, 0, 1]}
    >>> both = pr.add_score(pr.SurvivalModel.from_risk("qrisk", horizon=10), {"z": 0.4}, people)
    >>> both.predict(people).round(3).tolist()
    [0.065, 0.096, 0.139]
    """
    from scipy.optimize import least_squares

    source, score = restrict_to_horizon(as_model(model), horizon), linear(coefs)

    def build_joint_model(shift: float, slope: float) -> Model:
        """Return the model whose linear predictor is ``shift + slope * source.lp + score``."""
        lp = combine_terms(shift, [(slope, source.lp), (1.0, score)])
        origin = replace(source.origin, lone_score=False)
        return replace(source, lp=lp, fit=None, uncertainty=(), typical=None, origin=origin)

    table = _read_complete_rows(reference, build_joint_model(0, 1), start)
    source.predict(table, horizon, start)  # Validates the inputs.
    source_risks, source_lp = _predict_risks(source, table, horizon, start), source.lp.values(table)
    centre, sd = compute_mean_and_sd(source_lp, source_risks)
    if not sd > _CONSTANT_TOLERANCE * abs(centre):
        return match_prevalence(build_joint_model(0, 1), source_risks.mean(), table, horizon, start)

    offset = -float(score.values(table).mean())

    def build_model_at(point: Array) -> Model:
        """Return the joint model at `point`, which is a centred and scaled (shift, slope).

        `point` holds the change in the linear predictor at `centre`, and the change per `sd`.
        """
        return build_joint_model(offset + point[0] - point[1] * centre / sd, 1 + point[1] / sd)

    def compute_residuals(point: Array) -> list[float]:
        """Return the changes at `point` in log mean risk and in the risk-weighted mean of lp."""
        new_risks = _predict_risks(build_model_at(point), table, horizon, start) + _MIN_RISK
        return [
            np.log(new_risks.sum() / source_risks.sum()),
            (source_lp - centre) @ new_risks / (sd * new_risks.sum()),
        ]

    solution = least_squares(
        compute_residuals, np.zeros(2), ftol=None, xtol=None, gtol=_GRADIENT_TOLERANCE
    )
    require(
        np.abs(solution.fun).max() < _RESIDUAL_TOLERANCE and solution.x[1] > -sd,
        "In this reference sample the score would explain all of the clinical risk. Check that "
        "its effect is per unit of its column, and that the sample is of some hundreds of people.",
    )
    inputs = estimate_input_scales(build_joint_model(0, 1), table)
    return _record_predictor_distribution(replace(build_model_at(solution.x), inputs=inputs), table)


def _record_predictor_distribution(model: Model, table: Table) -> Model:
    """Return `model` with the distribution of its linear predictor in `table`, for `explain`.

    Nothing is recorded for time-varying effects, or for fewer than `MIN_COUNT` rows.
    """
    if model.lp.cuts or table.n < MIN_COUNT:
        return model
    return replace(
        model, typical=LinearPredictorDistribution.from_values(model.lp.values(table), None)
    )


def _predict_risks(
    model: Model, table: Table, horizon: float | None, start: float | str | None
) -> Array:
    """Predict risks from `model` for `table`, over `horizon` from `start`, without input checks."""
    return model.predict(table, horizon, start, check_inputs=False).to_numpy()


def _read_complete_rows(reference: TableLike, model: Model, start: float | str | None) -> Table:
    """Return the rows of `reference` that are complete and eligible for `model`.

    `start` is required too if it names a column. Dropped rows are counted in a warning.
    """
    table = read_reference_sample(
        reference, [*model.columns, *([start] if isinstance(start, str) else [])]
    )
    missing_masks = [
        mask for name in table.columns if (mask := table.find_missing(name)) is not None
    ]
    ineligible_masks = dict(iter_limit_violations([model.lp], table))
    if missing_masks or ineligible_masks:
        usable_rows = np.flatnonzero(~np.any([*missing_masks, *ineligible_masks.values()], axis=0))
        reasons = ["missing values"] if missing_masks else []
        reasons += ineligible_masks
        dropped_count = table.n - len(usable_rows)
        warn(
            f"Left out {dropped_count:,} of {table.n:,} reference rows with {' or '.join(reasons)}."
        )
        table = table.take(usable_rows)
    require(table.n, "The reference sample has no usable row.")
    return table
