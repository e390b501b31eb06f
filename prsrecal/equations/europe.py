"""Build SCORE2, with SCORE2-OP for older people."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from prsrecal.equations.equation_builders import (
    attach_citations,
    build_binary_term,
    build_cholesterol_terms,
    build_eligibility_term,
    build_measurement_term,
    resolve_choice,
    resolve_sex_levels,
    select_group_coefficients,
    standardize_term,
)
from prsrecal.models import SurvivalModel
from prsrecal.models.baseline_curves import HorizonBaseline
from prsrecal.models.measurements import SYSTOLIC_PRESSURE
from prsrecal.models.term_algebra import combine_terms, flatten_term, multiply_terms
from prsrecal.models.term_classes import Between, Linear, Term
from prsrecal.updating.population.scale_factors import rescale

type _Pair = tuple[float, float]

_HORIZON_YEARS = 10.0
_AGE_RANGE = (40, 90)  # The upper bound is exclusive.
_SCORE2_OP_MIN_AGE = 70


class _Score2Constants(NamedTuple):
    """The published constants of SCORE2 or SCORE2-OP."""

    standardization: Mapping[str, _Pair]  # (centre, scale), by input
    coefficients: Mapping[str, _Pair]  # (women, men), by term
    mean_linear_predictor: _Pair  # (women, men)
    baseline_survival: _Pair  # (women, men), at ten years
    scale_factors: Mapping[str, tuple[_Pair, _Pair]]  # (scale1, scale2) for (women, men), by region


_SCORE2 = _Score2Constants(
    standardization={"age": (60, 5), "sbp": (120, 20), "tc": (6, 1), "hdl": (1.3, 0.5)},
    coefficients={
        "age": (0.4648, 0.3742),
        "smoker": (0.7744, 0.6012),
        "sbp": (0.3131, 0.2777),
        "tc": (0.1002, 0.1458),
        "hdl": (-0.2606, -0.2698),
        "diabetes": (0.8096, 0.6457),
        "age * smoker": (-0.1088, -0.0755),
        "age * sbp": (-0.0277, -0.0255),
        "age * tc": (-0.0226, -0.0281),
        "age * hdl": (0.0613, 0.0426),
        "age * diabetes": (-0.1272, -0.0983),
    },
    mean_linear_predictor=(0, 0),
    baseline_survival=(0.9776, 0.9605),
    scale_factors={
        "low": ((-0.7380, 0.7019), (-0.5699, 0.7476)),
        "moderate": ((-0.3143, 0.7701), (-0.1565, 0.8009)),
        "high": ((0.5710, 0.9369), (0.3207, 0.9360)),
        "very high": ((0.9412, 0.8329), (0.5836, 0.8294)),
    },
)
_SCORE2_OP = _Score2Constants(
    standardization={"age": (73, 1), "sbp": (150, 1), "tc": (6, 1), "hdl": (1.4, 1)},
    coefficients={
        "age": (0.0789, 0.0634),
        "smoker": (0.4921, 0.3524),
        "sbp": (0.0102, 0.0094),
        "tc": (0.0605, 0.0850),
        "hdl": (-0.3040, -0.3564),
        "diabetes": (0.6010, 0.4245),
        "age * smoker": (-0.0255, -0.0247),
        "age * sbp": (-0.0004, -0.0005),
        "age * tc": (-0.0009, 0.0073),
        "age * hdl": (0.0154, 0.0091),
        "age * diabetes": (-0.0107, -0.0174),
    },
    mean_linear_predictor=(0.229, 0.0929),
    baseline_survival=(0.8082, 0.7576),
    scale_factors={
        "low": ((-0.52, 1.01), (-0.34, 1.19)),
        "moderate": ((-0.10, 1.10), (0.01, 1.25)),
        "high": ((0.38, 1.09), (0.08, 1.15)),
        "very high": ((0.38, 0.69), (0.05, 0.70)),
    },
)


def score2(
    region: str,
    *,
    age: str = "age",
    sex: str = "sex",
    total_cholesterol: str = "total_cholesterol",
    hdl: str = "hdl",
    sbp: str = "sbp",
    smoker: str = "smoker",
    diabetes: str | None = "diabetes",
    unit: str = "mmol/L",
    female: Any = "female",
    male: Any = "male",
    check_medians: bool = True,
) -> SurvivalModel:
    """Build SCORE2, the ten-year risk of fatal or non-fatal cardiovascular disease.

    ``u = 1 - S0 ** exp(sum - mean)``, by sex, and then, with the region's scale factors,
    ``ln(-ln(1 - risk)) = scale1 + scale2 * ln(-ln(1 - u))``. Ages 40 to 69 take SCORE2 (Eur Heart
    J 2021;42:2439), and 70 to 89 SCORE2-OP (Eur Heart J 2021;42:2455). The coefficients agree with
    the authors' Stata programs and RiskScorescvd 0.3.1.

    The risk is a cumulative incidence, with death from other causes as a competing event, so an
    outcome must distinguish those deaths from censoring.

    Parameters
    ----------
    region : {"low", "moderate", "high", "very high"}
        The risk region.
    age, sex, total_cholesterol, hdl, sbp, smoker, female, male, check_medians
        As in `pce`.
    diabetes : str or None
        None if no one has it. Under 70, SCORE2 is meant for people without diabetes; the others
        get its published coefficient, as in the authors' program.
    unit : {"mmol/L", "mg/dL"}
        The unit of total and HDL cholesterol.

    Examples
    --------
    >>> man = {"age": [50], "sex": ["M"], "total_cholesterol": [6.3], "hdl": [1.4], "sbp": [140]}
    >>> score2("low").predict(man | {"smoker": [1], "diabetes": [0]}).round(3).tolist()
    [0.063]
    """
    region = resolve_choice("region", region, tuple(_SCORE2.scale_factors))
    age_term = build_eligibility_term(age, *_AGE_RANGE)
    total_term, hdl_term = build_cholesterol_terms(
        total_cholesterol, hdl, unit, "mmol/L", check_medians
    )
    inputs = {
        "age": age_term,
        "sbp": build_measurement_term(sbp, SYSTOLIC_PRESSURE, check_medians),
        "tc": total_term,
        "hdl": hdl_term,
        "smoker": build_binary_term(smoker),
    }
    if diabetes:
        inputs["diabetes"] = build_binary_term(diabetes)
    is_younger = Between(age_term, None, _SCORE2_OP_MIN_AGE, includes="lower")
    is_older = Between(age_term, _SCORE2_OP_MIN_AGE, None, includes="lower")
    models_by_sex = {}
    for sex_index, level in enumerate(resolve_sex_levels(female, male)):
        younger = _build_linear_predictor(_SCORE2, sex_index, region, inputs)
        older = _build_linear_predictor(_SCORE2_OP, sex_index, region, inputs)
        weighted_terms = [
            (older.intercept - younger.intercept, is_older),
            *_restrict_terms(younger, is_younger),
            *_restrict_terms(older, is_older),
        ]
        models_by_sex[level] = SurvivalModel(
            combine_terms(younger.intercept, weighted_terms),
            HorizonBaseline(_HORIZON_YEARS),
            horizon=_HORIZON_YEARS,
            subdistribution=True,
        )
    return attach_citations(
        SurvivalModel.by(sex, models_by_sex),
        f"SCORE2 for the {region} risk region, Eur Heart J 2021;42:2439",
        "SCORE2-OP, Eur Heart J 2021;42:2455",
    )


def _build_linear_predictor(
    constants: _Score2Constants, sex_index: int, region: str, inputs: dict[str, Term]
) -> Linear:
    """Return ln(-ln(1 - risk)) from `constants`, for `region` and `sex_index` (0 women, 1 men).

    `inputs` has the unstandardised terms. A coefficient whose input is absent is omitted.
    """
    standardized = {
        name: standardize_term(inputs[name], centre, scale)
        for name, (centre, scale) in constants.standardization.items()
    }
    table = {
        product: coefficients
        for product, coefficients in constants.coefficients.items()
        if all(name in inputs for name in product.split(" * "))
    }
    model = SurvivalModel.from_coefficients(
        select_group_coefficients(table, sex_index, inputs | standardized),
        baseline_survival={_HORIZON_YEARS: constants.baseline_survival[sex_index]},
        centre=constants.mean_linear_predictor[sex_index],
    )
    return flatten_term(rescale(model, constants.scale_factors[region][sex_index]).lp)


def _restrict_terms(linear_predictor: Linear, indicator: Term) -> list[tuple[float, Term]]:
    """Return (coefficient, `indicator` × term) for each term of `linear_predictor`.

    The 0/1 `indicator` limits the terms to one age group. The intercept is omitted.
    """
    pairs = zip(linear_predictor.coefficients, linear_predictor.terms, strict=True)
    return [(coefficient, multiply_terms([indicator, term])) for coefficient, term in pairs]
