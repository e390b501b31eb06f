"""One model from the saved fits of several sites, which share no rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from prsrecal._core.arguments import check_choice
from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import Setting
from prsrecal.fitting.families.family import ONE
from prsrecal.inference.estimates import Z
from prsrecal.inference.random_effects import RandomEffects
from prsrecal.models import Model, ModelLike, SurvivalModel, as_model
from prsrecal.models.input_scales import merge_input_scales
from prsrecal.models.record import FitRecord, Origin, Uncertainty, as_nested_tuples
from prsrecal.models.term_algebra import combine_terms, flatten_term
from prsrecal.models.term_classes import Linear, Term

_OFFSET_TOLERANCE = 1e-9
"""The rounding error allowed between the source coefficients recovered from two sites."""


class _Site(NamedTuple):
    """A fit as ``offset + the sum of coefficient * term``, with the intercept first."""

    record: FitRecord
    offset: Linear
    terms: tuple[Term, ...]


def combine(
    models: Mapping[str, ModelLike] | Sequence[ModelLike],
    interval: Literal["new site", "mean"] = "new site",
) -> Model:
    """Combine the same update fitted at several sites, by random-effects meta-analysis.

    The coefficients are first made uncorrelated: the level at the sites' mean predictors, the
    slope, and so on. Each is pooled with its own variance between sites (REML). The result is the
    equation of a typical site, from the coefficients before any shrinkage.

    Parameters
    ----------
    models : dict or list
        Two or more results or loaded models. They must have the same source, method (``intercept``
        or ``slope``) and added predictors, in the logistic, one-horizon or exponential family.
    interval : {"new site", "mean"}
        What the intervals of `predict` are for: the risk at a site that was not among these, or
        at the typical site. They use Student's t, so with few sites they are wide.

    Returns
    -------
    model

    Examples
    --------
    >>> import prsrecal as pr
    >>> update = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    >>> sites = pr.datasets.simulated_cohort().groupby("ancestry")
    >>> model = pr.combine({name: update.fit(own, "disease") for name, own in sites})
    >>> model.fit.method, model.fit.n
    ('slope, combined over 5 sites', 20000)
    """
    check_choice("interval", interval, ("new site", "mean"))
    require(
        isinstance(models, Mapping | list | tuple) and len(models) > 1,
        "`models` must be a list or dict of two or more fits.",
    )
    pairs = models.items() if isinstance(models, Mapping) else enumerate(models, 1)
    models_by_site = {str(name): as_model(model) for name, model in pairs}
    sites = {name: _decompose_fit(name, model) for name, model in models_by_site.items()}
    _require_same_update(models_by_site, sites)
    records = [site.record for site in sites.values()]
    first_site = next(iter(sites.values()))

    basis, effects = _pool_decorrelated_coefficients(records)
    coefficients = basis @ [effect.mean for effect in effects]
    mean_variances = np.array(
        [max(effect.variance, effect.known_tau2_variance) for effect in effects]
    )
    interval_variances = mean_variances
    if interval == "new site":
        interval_variances = mean_variances + np.array([effect.tau2 for effect in effects])
    # `predict` uses normal quantiles, so the variances absorb Student's 95% critical value.
    interval_variances = interval_variances * (stdtrit(len(sites) - 1, 0.975) / Z) ** 2

    record = replace(
        first_site.record,
        method=f"{first_site.record.method}, combined over {len(sites)} sites",
        n=_sum_known_counts([record.n for record in records]),
        events=_sum_known_counts([record.events for record in records]),
        coefficients=tuple(coefficients.tolist()),
        covariance=as_nested_tuples(basis * mean_variances @ basis.T),
        shrinkage=1.0,
        data_digests=(),
    )
    site_models = list(models_by_site.values())
    weighted_terms = zip(coefficients, first_site.terms, strict=True)
    combined = replace(
        site_models[0],
        lp=combine_terms(0.0, [(1.0, first_site.offset), *weighted_terms]),
        fit=record,
        uncertainty=(_build_uncertainty(basis, interval_variances, first_site.terms),),
        typical=None,
        origin=Origin.from_origins(model.origin for model in site_models),
        inputs=merge_input_scales(column for model in site_models for column in model.inputs),
    )
    if isinstance(combined, SurvivalModel):
        ends = [getattr(model, "follow_up", None) for model in site_models]
        entry = min(getattr(model, "first_entry", 0.0) for model in site_models)
        follow_up = max(filter(None, ends)) if all(ends) else None
        return replace(combined, follow_up=follow_up, first_entry=entry)
    return combined


def _pool_decorrelated_coefficients(
    records: Sequence[FitRecord],
) -> tuple[Array, list[RandomEffects]]:
    """Meta-analyse the coefficients of `records` in coordinates in which they are uncorrelated.

    With ``L L'`` the sites' mean information matrix, the coordinates of coefficients b are
    ``L' b``. Return the basis ``inv(L')``, which maps coordinates back to coefficients, and a
    random-effects fit for each coordinate.
    """
    covariances = np.array([record.covariance for record in records])
    root = np.linalg.cholesky(np.linalg.inv(covariances).mean(axis=0))
    # The shapes are (site_count, coefficient_count).
    values = np.array([record.coefficients for record in records]) @ root
    variances = np.einsum("ik,sij,jk->sk", root, covariances, root)
    effects = [
        RandomEffects.from_estimates(*column) for column in zip(values.T, variances.T, strict=True)
    ]
    return np.linalg.inv(root.T), effects


def _sum_known_counts(counts: Sequence[int | None]) -> int | None:
    """Return the sum of `counts`, or None if any of them is None or 0."""
    return sum(filter(None, counts)) if all(counts) else None


def _build_uncertainty(basis: Array, variances: Array, terms: Sequence[Term]) -> Uncertainty:
    """Return the uncertainty of independent combinations of `terms`, with these `variances`.

    Each column of `basis` defines one combination. A diagonal covariance loses no precision to
    cancellation, as that of the correlated `terms` would.
    """
    combinations = tuple(combine_terms(0.0, zip(column, terms, strict=True)) for column in basis.T)
    return Uncertainty(combinations, as_nested_tuples(np.diag(variances)))


def _decompose_fit(name: str, model: Model) -> _Site:
    """Split `model`, the fit of site `name`, into its fixed offset and its estimated terms.

    Raise `InputError` if its family or method cannot be combined.
    """
    record = model.fit
    if record is None or not model.uncertainty:
        raise InputError(f"{name} is not a fitted update, so it has nothing to combine.")
    require(
        record.family in ("logistic", "cloglog", "exponential")
        and not getattr(model, "competing", None),
        t"{name} has a baseline or a competing hazard of its own site, which cannot be combined. "
        t"At every site, fit the risk at one horizon with "
        t"{Setting('family', 'logistic', 'LogisticRecalibration')}.",
    )
    slope_terms = model.uncertainty[0].terms[1:]
    terms = (ONE, *(term.terms[0] if isinstance(term, Linear) else term for term in slope_terms))
    require(
        record.method in ("intercept", "slope")
        and len(terms) == len(record.names)
        and not model.lp.cuts,
        f"{name} was fitted by {record.method!r}, or with selection or periods. Only the methods "
        "intercept and slope can be combined, with any predictors in `add`.",
    )
    offset = Linear()
    if record.method == "intercept":  # The source is the equation minus the fitted intercept.
        require(
            len(terms) == 1,
            f"{name} has added predictors and method 'intercept', so its source cannot be "
            "separated from them. Fit the slope too.",
        )
        lp = flatten_term(model.lp)
        offset = replace(lp, intercept=lp.intercept - record.coefficients[0])
    return _Site(record, offset, terms)


def _require_same_update(models: Mapping[str, Model], sites: Mapping[str, _Site]) -> None:
    """Raise `InputError` unless each site fitted the same update as the first, to other data.

    `models` and their decompositions `sites` are keyed by site name.
    """
    (first_name, first_site), *other_sites = sites.items()
    for name, site in other_sites:
        first_model, model = models[first_name], models[name]
        aspects = {
            "family or method": (first_site.record.family, first_site.record.method)
            == (site.record.family, site.record.method),
            "horizon or baseline": (first_model.horizon, getattr(first_model, "baseline", None))
            == (model.horizon, getattr(model, "baseline", None)),
            "source or added predictors": first_site.terms == site.terms
            and _is_same_offset(first_site.offset, site.offset),
        }
        for aspect, is_same in aspects.items():
            require(
                is_same,
                f"{first_name} and {name} differ in their {aspect}. Every site must fit the same "
                "update, with any score standardised on one reference panel.",
            )
        shared_digests = set(first_site.record.data_digests) & set(site.record.data_digests)
        require(
            not shared_digests,
            f"{first_name} and {name} were fitted to the same data. Give each site once.",
        )


def _is_same_offset(first: Linear, second: Linear) -> bool:
    """Return whether `first` and `second` have equal terms and, up to rounding, coefficients."""
    if first.terms != second.terms:
        return False
    first_values = [first.intercept, *first.coefficients]
    second_values = [second.intercept, *second.coefficients]
    return bool(
        np.allclose(first_values, second_values, rtol=_OFFSET_TOLERANCE, atol=_OFFSET_TOLERANCE)
    )
