"""Build the Pooled Cohort Equations and Framingham's equation, which have the same form."""

from collections.abc import Mapping, Sequence
from typing import Any

from prsrecal import terms
from prsrecal.equations.equation_builders import (
    attach_citations,
    build_binary_term,
    build_cholesterol_terms,
    build_eligibility_term,
    build_measurement_term,
    resolve_sex_levels,
    select_group_coefficients,
)
from prsrecal.models import SurvivalModel
from prsrecal.models.measurements import SYSTOLIC_PRESSURE
from prsrecal.models.term_classes import Term

_HORIZON_YEARS = 10
# The upper bounds are exclusive.
_PCE_AGE_RANGE = (40, 80)
_FRAMINGHAM_AGE_RANGE = (30, 75)

# Each tuple is for white women, black women, white men and black men.
_PCE_COEFFICIENTS = {
    "age": (-29.799, 17.114, 12.344, 2.469),
    "age * age": (4.884, 0, 0, 0),
    "tc": (13.540, 0.940, 11.853, 0.302),
    "age * tc": (-3.114, 0, -2.664, 0),
    "hdl": (-13.578, -18.920, -7.990, -0.307),
    "age * hdl": (3.149, 4.475, 1.769, 0),
    "sbp * treated": (2.019, 29.291, 1.797, 1.916),
    "age * sbp * treated": (0, -6.432, 0, 0),
    "sbp * untreated": (1.957, 27.820, 1.764, 1.809),
    "age * sbp * untreated": (0, -6.087, 0, 0),
    "smoker": (7.574, 0.691, 7.837, 0.549),
    "age * smoker": (-1.665, 0, -1.795, 0),
    "diabetes": (0.661, 0.874, 0.658, 0.645),
}
_PCE_MEAN_LINEAR_PREDICTORS = (-29.18, 86.61, 61.18, 19.54)
_PCE_BASELINE_SURVIVAL = (0.9665, 0.9533, 0.9144, 0.8954)

# Each tuple is for women and men.
_FRAMINGHAM_COEFFICIENTS = {
    "age": (2.32888, 3.06117),
    "tc": (1.20904, 1.12370),
    "hdl": (-0.70833, -0.93263),
    "sbp * untreated": (2.76157, 1.93303),
    "sbp * treated": (2.82263, 1.99881),
    "smoker": (0.52873, 0.65451),
    "diabetes": (0.69154, 0.57367),
}
_FRAMINGHAM_MEAN_LINEAR_PREDICTORS = (26.1931, 23.9802)
_FRAMINGHAM_BASELINE_SURVIVAL = (0.95012, 0.88936)


def pce(
    *,
    age: str = "age",
    sex: str = "sex",
    black: str = "black",
    total_cholesterol: str = "total_cholesterol",
    hdl: str = "hdl",
    sbp: str = "sbp",
    treated: str = "treated",
    smoker: str = "smoker",
    diabetes: str = "diabetes",
    unit: str = "mg/dL",
    female: Any = "female",
    male: Any = "male",
    check_medians: bool = True,
) -> SurvivalModel:
    """Build the Pooled Cohort Equations, the ten-year risk of a first hard atherosclerotic event.

    ``risk = 1 - S0 ** exp(sum - mean)``, by sex and race, for ages 40 to 79. Age, cholesterol and
    blood pressure enter as logarithms. From Goff et al., Circulation 2014;129:S49. The
    coefficients agree with the R package CVrisk 1.2.0.

    Parameters
    ----------
    age, sex, total_cholesterol, hdl, sbp : str
        Columns. Systolic blood pressure is in mmHg.
    black, treated, smoker, diabetes : str
        Yes-or-no columns. `treated` is for blood pressure, and `smoker` is current smoking.
    unit : {"mg/dL", "mmol/L"}
        The unit of total and HDL cholesterol.
    female, male
        The codes of `sex`, if they are not F and M, or female and male.
    check_medians : bool
        Refuse a batch in which a measurement's median is implausible in its unit.

    Examples
    --------
    >>> man = {"age": [55], "sex": ["M"], "total_cholesterol": [213], "hdl": [50], "sbp": [120]}
    >>> man |= {"black": [0], "treated": [0], "smoker": [0], "diabetes": [0]}
    >>> pce().predict(man).round(4).tolist()
    [0.0538]
    """
    age_term = build_eligibility_term(age, *_PCE_AGE_RANGE)
    cholesterol_terms = build_cholesterol_terms(
        total_cholesterol, hdl, unit, "mg/dL", check_medians
    )
    sbp_term = build_measurement_term(sbp, SYSTOLIC_PRESSURE, check_medians)
    inputs = _build_inputs(age_term, cholesterol_terms, sbp_term, treated, smoker, diabetes)
    white_women, black_women, white_men, black_men = _build_group_models(
        _PCE_COEFFICIENTS, _PCE_MEAN_LINEAR_PREDICTORS, _PCE_BASELINE_SURVIVAL, inputs
    )
    female_level, male_level = resolve_sex_levels(female, male)
    models_by_sex = {
        female_level: SurvivalModel.by(black, {0: white_women, 1: black_women}),
        male_level: SurvivalModel.by(black, {0: white_men, 1: black_men}),
    }
    citation = "Pooled Cohort Equations, Goff et al., Circulation 2014;129:S49"
    return attach_citations(SurvivalModel.by(sex, models_by_sex), citation)


def framingham(
    *,
    age: str = "age",
    sex: str = "sex",
    total_cholesterol: str = "total_cholesterol",
    hdl: str = "hdl",
    sbp: str = "sbp",
    treated: str = "treated",
    smoker: str = "smoker",
    diabetes: str = "diabetes",
    unit: str = "mg/dL",
    female: Any = "female",
    male: Any = "male",
    check_medians: bool = True,
) -> SurvivalModel:
    """Build Framingham's equation for the ten-year risk of general cardiovascular disease.

    ``risk = 1 - S0 ** exp(sum - mean)``, by sex, for ages 30 to 74. From D'Agostino et al.,
    Circulation 2008;117:743. The coefficients agree with the study's web table and CVrisk.

    Parameters
    ----------
    age, sex, total_cholesterol, hdl, sbp, treated, smoker, diabetes
        Columns, as in `pce`.
    unit, female, male, check_medians
        As in `pce`.

    Examples
    --------
    >>> man = {"age": [55], "sex": ["M"], "total_cholesterol": [213], "hdl": [50], "sbp": [140]}
    >>> framingham().predict(man | {"treated": [0], "smoker": [0], "diabetes": [0]}).round(4).item()
    0.1353
    """
    age_term = build_eligibility_term(age, *_FRAMINGHAM_AGE_RANGE)
    cholesterol_terms = build_cholesterol_terms(
        total_cholesterol, hdl, unit, "mg/dL", check_medians
    )
    sbp_term = build_measurement_term(sbp, SYSTOLIC_PRESSURE, check_medians)
    inputs = _build_inputs(age_term, cholesterol_terms, sbp_term, treated, smoker, diabetes)
    women, men = _build_group_models(
        _FRAMINGHAM_COEFFICIENTS,
        _FRAMINGHAM_MEAN_LINEAR_PREDICTORS,
        _FRAMINGHAM_BASELINE_SURVIVAL,
        inputs,
    )
    female_level, male_level = resolve_sex_levels(female, male)
    model = SurvivalModel.by(sex, {female_level: women, male_level: men})
    return attach_citations(model, "Framingham, D'Agostino et al., Circulation 2008;117:743")


def _build_inputs(
    age_term: Term,
    cholesterol_terms: tuple[Term, Term],
    sbp_term: Term,
    treated: str,
    smoker: str,
    diabetes: str,
) -> dict[str, Term]:
    """Return the term for each name in the coefficient tables. Continuous inputs are logged.

    `cholesterol_terms` are total and HDL cholesterol. The last three parameters are column names.
    """
    total_term, hdl_term = cholesterol_terms
    return {
        "age": terms.log(age_term),
        "tc": terms.log(total_term),
        "hdl": terms.log(hdl_term),
        "sbp": terms.log(sbp_term),
        "treated": build_binary_term(treated),
        "untreated": build_binary_term(treated, "0"),
        "smoker": build_binary_term(smoker),
        "diabetes": build_binary_term(diabetes),
    }


def _build_group_models(
    table: Mapping[str, Sequence[float]],
    means: Sequence[float],
    baseline_survivals: Sequence[float],
    inputs: dict[str, Term],
) -> list[SurvivalModel]:
    """Build ``risk = 1 - S0 ** exp(sum - mean)`` for each group, that is, each column of `table`.

    `means` and `baseline_survivals` (S0) have a value for each group. `inputs` maps the names in
    `table` to terms.
    """
    return [
        SurvivalModel.from_coefficients(
            select_group_coefficients(table, group_index, inputs),
            baseline_survival={_HORIZON_YEARS: survival},
            centre=mean,
        )
        for group_index, (mean, survival) in enumerate(zip(means, baseline_survivals, strict=True))
    ]
