"""One model for all groups, from partially pooled coefficients and a common baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from prsrecal._core.exceptions import FitError
from prsrecal._core.messages import Setting
from prsrecal.data import Cohort
from prsrecal.fitting.calibration import fit_level
from prsrecal.fitting.families import Family
from prsrecal.fitting.matrix import ModelMatrix
from prsrecal.models import Model, SurvivalModel
from prsrecal.models.record import Uncertainty, as_nested_tuples
from prsrecal.models.term_classes import Term
from prsrecal.updating.decomposition import Decomposition
from prsrecal.updating.hierarchical.group_fits import GroupFits

_MAX_BASELINE_ITERATIONS = 100
"""The number of alternations of the baseline and the groups after which the fit is refused."""
_BASELINE_TOLERANCE = 1e-4
"""The largest change in a coefficient, in standard errors, at which the alternation stops."""


def fit_grouped_model(
    overall: Model,
    decomposition: Decomposition,
    family: Family,
    cohort: Cohort,
    column: str,
    fixed_sds: Mapping[str, float],
) -> tuple[Model, GroupFits]:
    """Return `overall` with partially pooled coefficients for each group, and the groups' fits.

    Groups share a Cox baseline or a Weibull shape, according to `family`. Their differences bias
    the overall estimate of it, so it is estimated alternately with them until convergence. The
    other parameters are those of `GroupFits`.
    """
    model: Model = replace(overall, fit=None)
    fits = GroupFits(model, decomposition, cohort, column, fixed_sds)
    if family.reshapes_baseline and not overall.has_one_horizon:
        for _ in range(_MAX_BASELINE_ITERATIONS):
            model = _refit_baseline(model, fits.build_linear_predictor(), family, cohort)
            previous, fits = fits, GroupFits(model, decomposition, cohort, column, fixed_sds)
            if fits.measure_change(previous) < _BASELINE_TOLERANCE:
                break
        else:
            raise FitError(
                t"The groups by {column!r} and their common baseline did not converge. Use "
                t"{Setting('family', 'exponential')}.",
            )
    varying_terms = [fits.matrix.terms[name] for name in fits.varying_columns[1:]]
    uncertainty = (
        *_compute_residual_uncertainties(overall.uncertainty, varying_terms),
        *fits.build_uncertainties(),
    )
    lp = fits.build_linear_predictor()
    return replace(model, lp=lp, uncertainty=uncertainty, typical=None), fits


def _refit_baseline(model: Model, lp: Term, family: Family, cohort: Cohort) -> Model:
    """Return `model` with its baseline estimated in `family` and `cohort`, with offset `lp`."""
    frame = family.prepare_frame(replace(model, lp=lp), cohort)
    refitted = family.build_model(frame, fit_level(ModelMatrix.from_source(frame)).predictor, None)
    assert isinstance(refitted, SurvivalModel)
    assert isinstance(model, SurvivalModel)
    return replace(model, baseline=refitted.baseline)


def _compute_residual_uncertainties(
    uncertainties: Sequence[Uncertainty], varying_terms: Sequence[Term]
) -> Iterator[Uncertainty]:
    """Yield the overall fit's `uncertainties` without the components that the groups replace.

    With a covariance V, and directions A for the level and the effects of `varying_terms`, the
    residual is ``V - A.T @ inv(A @ inv(V) @ A.T) @ A``.
    """
    for uncertainty in uncertainties:
        covariance, terms = np.array(uncertainty.covariance), uncertainty.terms
        identity = np.eye(len(covariance))
        level = identity[len(terms) :].sum(axis=0) if uncertainty.stretches else identity[0]
        indices = [
            j for j, term in enumerate(terms) if set(term.get_children()) & set(varying_terms)
        ]
        directions = np.vstack([level, identity[indices]])
        if len(covariance) > len(directions):
            information = directions @ np.linalg.pinv(covariance, hermitian=True) @ directions.T
            residual = covariance - directions.T @ np.linalg.pinv(information) @ directions
            yield replace(uncertainty, covariance=as_nested_tuples(residual))
