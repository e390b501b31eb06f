"""Convert a fitted statsmodels, lifelines or scikit-learn object to a model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prsrecal._core.arguments import validate_float
from prsrecal._core.arrays import Array
from prsrecal._core.categorical import format_level
from prsrecal._core.columns import GroupFilter
from prsrecal._core.exceptions import InputError, require, suppress_warnings
from prsrecal._numerics.event_times import round_interval_outward
from prsrecal._numerics.links import expit
from prsrecal.models.baseline_curves import Curve, SmoothBaseline, WeibullBaseline
from prsrecal.models.baseline_knots import select_round_knots
from prsrecal.models.baselines import build_stratified_baseline
from prsrecal.models.binary import BinaryModel
from prsrecal.models.conversion_checks import (
    build_central_probe,
    build_scaled_probe,
    call_library,
    find_mismatches,
    verify_risks,
)
from prsrecal.models.formula import parse_formula
from prsrecal.models.model_types import Model
from prsrecal.models.record import Origin
from prsrecal.models.survival import SurvivalModel
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Column, Indicator, Linear, Link, Term

_RISK_COLUMN_REMEDY = (
    "Put its predictions in a column of risks, and use BinaryModel.from_risk('risk') or "
    "SurvivalModel.from_risk('risk', horizon)."
)
_CATEGORY_PATTERN = re.compile(r"(?:C\(([\w.]+)(?:,[^][]*)?\)|([\w.]+))\[(?:T\.)?([^][]*)\]")
"""How patsy and formulaic name a level: ``C(stage)[T.2]``, or ``sex[T.M]``."""
_EQUALITY_PATTERN = re.compile(r"""I\(([\w.]+) == ['"]?([^'"()]+)['"]?\)""")
"""Matches an equality test in a formula, such as ``I(grade == 'II')``."""
_get_predictor_means = attrgetter("_norm_mean")
"""Reads the means at which a lifelines Cox model is centred, which have no public accessor."""
_get_central_values = attrgetter("_central_values")
"""Reads lifelines' median or mode of each training column, which has no public accessor."""
_MAX_VERIFIED_STRATUM_COUNT = 10
"""The number of a Cox model's strata whose risks are verified. All share one linear predictor."""


class _LogisticFit(NamedTuple):
    """A converted logistic model, before the event is identified."""

    log_odds: Term
    """The log odds of the second of `classes`."""
    classes: tuple[str, ...] | None
    """The two class labels, or None if the library has discarded them."""


def from_fitted(
    fitted: Any,
    event_label: Any = None,
    *,
    columns: Sequence[str] | None = None,
    horizon: float | None = None,
) -> Model:
    """Build a model that predicts the same risks as one fitted by another library.

    A formula may have categories, products, powers, ``np.log`` and ``I(...)``. A Cox baseline is
    the library's own at round times with ten or more events between them, and smooth in between.
    The converted risks are verified against the library's own predictions.

    Parameters
    ----------
    fitted : object
        statsmodels' ``Logit`` or binomial ``GLM`` results; lifelines' ``CoxPHFitter``,
        ``WeibullAFTFitter`` or ``WeibullFitter``; or scikit-learn's ``LogisticRegression``.
    event_label : optional
        The class of a logistic model's outcome that is the event, such as ``"Died"``. It is
        required unless the outcome was 0/1 or boolean.
    columns : list of str, optional
        The names of the predictors, if it was fitted to an array or ``remove_data()`` discarded
        them. Leave out the constant.
    horizon : float, optional
        The time that the risk refers to. A Cox baseline is exact there.

    Returns
    -------
    BinaryModel or SurvivalModel

    Raises
    ------
    InputError
        For any other object, or if the risks differ, with the way to pass its predictions as a
        column. Also if `event_label` is required and missing.

    Examples
    --------
    >>> import prsrecal as pr
    >>> from statsmodels.formula.api import logit
    >>> data = pd.DataFrame({"sex": [*"FFFFMMMM"], "y": [0, 0, 0, 1, 0, 1, 1, 0]})
    >>> pr.from_fitted(logit("y ~ sex", data).fit(disp=0))
    BinaryModel: logit(risk) = -1.09861 + 1.09861 * sex[M]
    """
    horizon = None if horizon is None else validate_float("horizon", horizon, above=0)
    class_names = _get_class_names(fitted) | _get_class_names(getattr(fitted, "model", None))
    model: SurvivalModel | _LogisticFit
    try:
        if class_names & {"statsmodels.GLM", "statsmodels.Logit"}:
            model = _convert_statsmodels(fitted, columns)
        elif "sklearn.LogisticRegression" in class_names:
            model = _convert_scikit_learn(fitted, columns)
        elif "lifelines.CoxPHFitter" in class_names:
            model = _convert_cox(_require_fitted(fitted, "params_"), horizon)
        elif "lifelines.WeibullAFTFitter" in class_names:
            model = _convert_weibull_aft(_require_fitted(fitted, "params_"))
        elif "lifelines.WeibullFitter" in class_names:
            shape = _require_fitted(fitted, "rho_").rho_
            model = SurvivalModel(
                Linear(float(-shape * np.log(fitted.lambda_))), WeibullBaseline(1, shape)
            )
            median = float(fitted.median_survival_time_)
            verify_risks(_predict_unchecked(model, pd.DataFrame(index=[0]), median), [0.5])
        else:
            raise InputError("It takes logistic, Cox and Weibull models only.")
    except InputError as error:
        raise InputError(
            t"from_fitted cannot take this {type(fitted).__name__}. {error.message} "
            t"{_RISK_COLUMN_REMEDY}"
        ) from None
    origin = Origin(fitted=True)
    if isinstance(model, _LogisticFit):
        return BinaryModel(_orient_log_odds(model, event_label), horizon=horizon, origin=origin)
    require(
        event_label is None,
        f"`event_label` applies to logistic models only; got {event_label!r}. Leave it out.",
    )
    return replace(model, horizon=horizon, origin=origin)


def _orient_log_odds(fit: _LogisticFit, event_label: Any) -> Term:
    """Return the log odds of the class `event_label` of `fit`, which defaults to 1 or True."""
    require(
        fit.classes or event_label is not None,
        "remove_data() discarded this GLM's class labels. Give event_label=1 if the event was "
        "coded 1 or was the outcome's first column, and otherwise event_label=0.",
    )
    classes = fit.classes or ("0", "1")
    labels = [_normalise_class_label(label) for label in classes]
    if event_label is None:
        require(
            sorted(labels) == ["0", "1"],
            f"The outcome has the classes {classes[0]!r} and {classes[1]!r}. Give the one that is "
            "the event in `event_label`.",
        )
    event = "1" if event_label is None else _normalise_class_label(event_label)
    require(
        event in labels,
        f"`event_label` must be {classes[0]!r} or {classes[1]!r}; got {event_label!r}.",
    )
    return fit.log_odds if event == labels[1] else combine_terms(0.0, [(-1.0, fit.log_odds)])


def _normalise_class_label(label: object) -> str:
    """Return `label` as text, with "0" for False or 0.0, and "1" for True or 1.0."""
    text = format_level(label)
    return {"False": "0", "True": "1"}.get(text) or re.sub(r"^(-?\d+)\.0$", r"\1", text)


def _predict_unchecked(model: SurvivalModel, probe: pd.DataFrame, time: float) -> Array:
    """Predict the risks of `model` by `time` for the synthetic rows `probe`, without warnings."""
    with suppress_warnings(), np.errstate(all="ignore"):
        return model.predict(probe, time, check_inputs=False).to_numpy()


def _get_class_names(instance: object) -> set[str]:
    """Return "package.Class" for every class of `instance`, without importing those packages."""
    return {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(instance).__mro__}


def _require_fitted(fitted: Any, attribute: str) -> Any:
    """Return `fitted`, or raise `InputError` if it lacks `attribute`, which fitting sets."""
    require(hasattr(fitted, attribute), "It has not been fitted.")
    return fitted


def _resolve_column_names(
    columns: Sequence[str] | None, fitted_names: Sequence[str] | None, predictor_count: int
) -> list[str]:
    """Return the names of `predictor_count` predictors: `columns`, or else `fitted_names`."""
    names = fitted_names if columns is None else columns
    require(
        names is not None and not isinstance(names, str) and len(names) == predictor_count,
        f"To name its {predictor_count} predictors, give `columns`: one name for each, in order.",
    )
    assert names is not None
    for name, fitted_name in zip(names, fitted_names or (), strict=False):
        require(
            name == fitted_name or name not in (fitted_names or ()),
            f"`columns` has {name!r} where the fit has {fitted_name!r}. Leave out `columns`.",
        )
    return list(names)


def _parse_coefficient_name(name: str, levels: Mapping[str, Sequence[Any]]) -> Term:
    """Parse the patsy or formulaic coefficient `name` into a term.

    `levels` maps each categorical column to its levels.
    """
    if name == "Intercept":
        return Linear(1.0)

    def build_indicator(column: str, level: str) -> Indicator:
        """Build the indicator for `level` of `column`, which must be one of its `levels`."""
        labels_by_text = {str(value): format_level(value) for value in levels.get(column, ())}
        require(
            level in labels_by_text,
            f"The term {name} is not a level of a column; other contrasts are unsupported.",
        )
        return Indicator(column, labels_by_text[level], tuple(labels_by_text.values()))

    text = _EQUALITY_PATTERN.sub(r"\1[\2]", re.sub(r"(I\([^()]*\))\[T\.True\]", r"\1", name))
    text = _CATEGORY_PATTERN.sub(lambda match: f"{match[1] or match[2]}[{match[3]}]", text)
    text = re.sub(r"""Q\(['"](.+?)['"]\)""", r"`\1`", re.sub(r"\b(np|numpy)\.(?=\w+\()", "", text))
    return parse_formula(f"I({text})", build_indicator)[0]


def _convert_statsmodels(fitted: Any, columns: Sequence[str] | None) -> _LogisticFit:
    """Convert the `fitted` Logit or binomial GLM results. `columns` names an array's predictors."""
    model = _require_fitted(fitted, "params").model
    link = "Logit"
    if hasattr(model, "family"):
        link = type(model.family.link).__name__
        is_binomial = type(model.family).__name__ == "Binomial"
        require(is_binomial and link in ("Logit", "CLogLog"), "It is not a logistic model.")
    offsets = (getattr(model, name, None) for name in ("offset", "exposure"))
    require(
        not any(np.any(offset) for offset in offsets if offset is not None), "It has an offset."
    )
    params = np.asarray(fitted.params, dtype=float)
    if getattr(model.data, "frame", None) is not None:
        terms, probe = _build_formula_terms(model)
        library_input: Any = probe
    else:
        terms = _build_design_terms(model, columns, len(params))
        library_input = build_scaled_probe(params)
        library_input[:, [not term.columns for term in terms]] = 1
        pairs = zip(terms, library_input.T, strict=True)
        probe = pd.DataFrame(
            {str(term): values for term, values in pairs if term.columns},
            index=range(len(library_input)),
        )
    lp = combine_terms(0.0, zip(params, terms, strict=True))
    log_odds = lp if link == "Logit" else Link(lp, "cloglog", "logit")
    risks = expit(log_odds.evaluate(probe).to_numpy())
    verify_risks(risks, call_library(fitted.predict, library_input))
    return _LogisticFit(log_odds, _read_statsmodels_classes(model))


def _build_formula_terms(model: Any) -> tuple[list[Term], pd.DataFrame]:
    """Return the terms of the statsmodels formula `model`, and training rows to verify them on."""
    frame = pd.DataFrame(model.data.frame)
    frame = frame[frame.index.isin(model.data.row_labels)]
    matches = [match for name in model.exog_names for match in _CATEGORY_PATTERN.findall(name)]
    categorical_columns = {wrapped or bare for wrapped, bare, _ in matches}
    categorical_columns |= {
        column for name in model.exog_names for column, _ in _EQUALITY_PATTERN.findall(name)
    }
    levels = {
        name: sorted(frame[name].dropna().unique()) for name in categorical_columns & set(frame)
    }
    terms = [_parse_coefficient_name(name, levels) for name in model.exog_names]
    used_columns = [name for name in frame if any(name in term.columns for term in terms)]
    return terms, frame.dropna(subset=used_columns).reset_index(drop=True)


def _build_design_terms(model: Any, columns: Sequence[str] | None, term_count: int) -> list[Term]:
    """Build the `term_count` terms of a statsmodels `model` that has no formula.

    `columns` names the predictors other than the constant.
    """
    if model.exog is None:  # remove_data() keeps only the index of the constant
        is_constant = np.arange(term_count) == model.data.const_idx
    else:
        is_constant = (np.asarray(model.exog) == 1).all(axis=0)
    fitted_names = None
    if "statsmodels.PandasData" in _get_class_names(model.data) and model.exog_names:
        fitted_names = np.array(model.exog_names, dtype=str)[~is_constant].tolist()
    names = iter(_resolve_column_names(columns, fitted_names, int((~is_constant).sum())))
    return [Linear(1.0) if is_intercept else Column(next(names)) for is_intercept in is_constant]


def _read_statsmodels_classes(model: Any) -> tuple[str, ...] | None:
    """Return the class labels of the statsmodels `model`, with the modelled class second.

    A GLM models the first column of a two-column outcome, such as a text column's first level.
    """
    try:
        names = model.endog_names
    except AttributeError:  # remove_data() discarded the outcome
        return None if "statsmodels.GLM" in _get_class_names(model) else ("0", "1")
    if not isinstance(names, list):
        require(
            model.endog is None or 0 <= model.endog.min() <= model.endog.max() <= 1,
            f"Its outcome {names!r} has values outside 0 to 1.",
        )
        return "0", "1"
    require(len(names) == 2, "It has more than two classes.")
    matches = [_CATEGORY_PATTERN.fullmatch(str(name)) for name in names]
    labels = [match[3] if match else str(name) for match, name in zip(matches, names, strict=True)]
    return labels[1], labels[0]


def _convert_scikit_learn(fitted: Any, columns: Sequence[str] | None) -> _LogisticFit:
    """Convert the `fitted` two-class LogisticRegression. `columns` names an array's predictors."""
    require(len(_require_fitted(fitted, "coef_").classes_) == 2, "It has more than two classes.")
    matrix = fitted.coef_.toarray() if hasattr(fitted.coef_, "toarray") else fitted.coef_
    coefficients = np.asarray(matrix[0], dtype=float)
    fitted_names = list(getattr(fitted, "feature_names_in_", ())) or None
    names = _resolve_column_names(columns, fitted_names, len(coefficients))
    intercept = float(np.ravel(fitted.intercept_)[0])
    lp = combine_terms(intercept, zip(coefficients, map(Column, names), strict=True))
    probe = build_scaled_probe(coefficients)
    if coefficients.any():  # cancel the intercept, so that the risks are not near 0 or 1
        index = np.abs(coefficients).argmax()
        probe[:, index] -= intercept / coefficients[index]
    library_input = pd.DataFrame(probe, columns=fitted_names) if fitted_names else probe
    library_risks = call_library(fitted.predict_proba, library_input)[:, 1]
    lp_values = lp.evaluate(dict(zip(names, probe.T, strict=True))).to_numpy()
    # Before scikit-learn 1.8, a two-class multinomial fit stored half the log odds.
    multiplier = 2.0 if find_mismatches(expit(lp_values), library_risks).any() else 1.0
    verify_risks(expit(multiplier * lp_values), library_risks)
    classes = tuple(map(format_level, fitted.classes_))
    return _LogisticFit(combine_terms(0.0, [(multiplier, lp)]), classes)


def _build_lifelines_terms(
    fitted: Any, parameter: str, names: Sequence[Any]
) -> tuple[list[Term], pd.DataFrame]:
    """Build a term for each of the coefficient `names` of `parameter` in the `fitted` model.

    Also return synthetic rows on which lifelines' design matrix is finite, to verify the terms.
    `parameter` is lifelines' name for the regression: "beta_" (Cox) or "lambda_" (Weibull).
    """
    spec = fitted.regressors.mappings[parameter]
    levels = {
        re.sub(r"^C\(([\w.]+).*", r"\1", factor): state["categories"]
        for factor, (_, state) in getattr(spec, "encoder_state", {}).items()
        if "categories" in state
    }
    terms: list[Term]
    if hasattr(spec, "encoder_state"):
        terms = [_parse_coefficient_name(name, levels) for name in names]
    else:  # there was no formula
        terms = [Linear(1.0) if name == "Intercept" else Column(str(name)) for name in names]
    central_values = _get_central_values(fitted)
    used_columns = dict.fromkeys(name for term in terms for name in term.columns)
    labels_by_name = {str(label): label for label in central_values}
    probe = build_central_probe(
        central_values, [labels_by_name.get(name, name) for name in used_columns], levels
    )
    design = call_library(fitted.regressors.transform_df, probe)[parameter]
    return terms, probe.loc[design.index[np.isfinite(design.to_numpy(float)).all(axis=1)]]


def _verify_lifelines_risks(
    model: SurvivalModel, fitted: Any, probe: pd.DataFrame, time: float
) -> None:
    """Raise `InputError` unless `model` and `fitted` predict equally for `probe` at `time`."""
    hazards = call_library(lambda: fitted.predict_cumulative_hazard(probe, times=[time]))
    library_risks = -np.expm1(-hazards.iloc[0].reindex(probe.index).to_numpy(float))
    verify_risks(_predict_unchecked(model, probe.rename(columns=str), time), library_risks)


def _convert_weibull_aft(fitted: Any) -> SurvivalModel:
    """Convert the `fitted` WeibullAFTFitter to proportional-hazards form.

    lifelines defines ``H(t) = (t / exp(x'b)) ** shape``, so ``lp = -shape * x'b`` and ``H0(t) = t
    ** shape``.
    """
    scale, log_shape = fitted.params_["lambda_"], fitted.params_["rho_"]
    require(
        list(log_shape.index) == ["Intercept"],
        "The Weibull shape parameter has covariates; `from_fitted` requires a constant shape.",
    )
    shape = float(np.exp(log_shape.item()))
    terms, probe = _build_lifelines_terms(fitted, "lambda_", scale.index)
    model = SurvivalModel(
        combine_terms(0.0, zip(-shape * scale, terms, strict=True)), WeibullBaseline(1, shape)
    )
    _verify_lifelines_risks(model, fitted, probe, float(np.median(fitted.timeline)))
    return model


def _convert_cox(fitted: Any, horizon: float | None) -> SurvivalModel:
    """Convert the `fitted` CoxPHFitter, with a smooth baseline that is exact at `horizon`.

    lifelines stores its baseline at the predictors' means, so the linear predictor is centred
    there.
    """
    require(
        fitted.baseline_estimation_method == "breslow",
        "`baseline_estimation_method` must be 'breslow'; got "
        f"{fitted.baseline_estimation_method!r}.",
    )
    require(
        fitted.entry_col is None,
        "With `entry_col`, lifelines' baseline counts people before they enter, so its risks are "
        "too low. Give its coefficients to SurvivalModel.from_coefficients, and fit a baseline.",
    )
    params = fitted.params_
    terms, probe = _build_lifelines_terms(fitted, "beta_", params.index)
    lp = combine_terms(
        -float(params @ _get_predictor_means(fitted)[params.index]), zip(params, terms, strict=True)
    )
    strata = [] if not fitted.strata else np.atleast_1d(fitted.strata).tolist()
    follow_up = fitted._predicted_partial_hazards_.rename(columns={"T": "time", "E": "event"})
    curves_by_stratum: dict[GroupFilter, Curve] = {}
    test_cases: list[tuple[dict[str, Any], float]] = []
    for stratum, hazard in fitted.baseline_cumulative_hazard_.items():
        levels = stratum if isinstance(stratum, tuple) else (stratum,)
        where = tuple(zip(strata, map(format_level, levels), strict=False))
        stratum_follow_up = follow_up[follow_up.index.isin([stratum])] if strata else follow_up
        require(stratum_follow_up["event"].any(), f"The stratum {stratum} has no events.")
        curves_by_stratum[where] = curve = _smooth_baseline(hazard, stratum_follow_up, horizon)
        test_cases.append((dict(zip(strata, levels, strict=False)), curve.span[1]))
    model = SurvivalModel(lp, build_stratified_baseline(curves_by_stratum))
    for stratum_levels, last_knot in test_cases[:_MAX_VERIFIED_STRATUM_COUNT]:
        _verify_lifelines_risks(model, fitted, probe.assign(**stratum_levels), last_knot)
    return model


def _smooth_baseline(
    hazard: pd.Series, follow_up: pd.DataFrame, horizon: float | None
) -> SmoothBaseline:
    """Build a smooth baseline through lifelines' cumulative `hazard` at round-number times.

    `follow_up` has each person's time and event, which keep enough events between these knots.
    `horizon` is the first candidate knot. Values at the knots are interpolated linearly, as
    lifelines does when it predicts.
    """
    times, event_counts = np.unique(follow_up["time"][follow_up["event"] > 0], return_counts=True)
    last_time = float(follow_up["time"].max())
    span = (0.0, last_time) if last_time == horizon else round_interval_outward(0.0, last_time)
    knots = select_round_knots(times, event_counts, span, [horizon] if horizon else [])[1:]
    return SmoothBaseline(tuple(knots), tuple(np.interp(knots, hazard.index, hazard)))
