"""Build the terms, coefficients and citations that the published equations have in common."""

from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

from prsrecal._core.arguments import check_choice, validate_bool
from prsrecal._core.categorical import format_level, normalize_synonym
from prsrecal._core.exceptions import require
from prsrecal.models import SurvivalModel
from prsrecal.models.measurements import (
    CONFIRMED_SUFFIX,
    HDL_CHOLESTEROL,
    TOTAL_CHOLESTEROL,
    Measurement,
)
from prsrecal.models.record import Origin
from prsrecal.models.term_algebra import as_term, combine_terms, multiply_terms
from prsrecal.models.term_classes import Indicator, Limited, Term

_CHOLESTEROL_UNIT_IN_MG_DL = {"mg/dL": 1.0, "mmol/L": 38.67}


def build_eligibility_term(column: str, lower: float | None, upper: float | None) -> Term:
    """Return `column` as a term that gives no risk outside `lower` ≤ value < `upper`."""
    return Limited(as_term(column), lower, upper)


def build_measurement_term(column: str, measurement: Measurement, check_medians: bool) -> Term:
    """Return `column` as a term that is limited to the possible values of `measurement`.

    Unless `check_medians` is True, the unit is marked as confirmed and any median is accepted. The
    median check detects a column in the wrong unit. Values outside the range evaluate to NaN.
    """
    suffix = "" if validate_bool("check_medians", check_medians) else CONFIRMED_SUFFIX
    return Limited(as_term(column), *measurement.value_range, measurement.unit + suffix)


def standardize_term(term: Term, centre: float = 0.0, scale: float = 1.0) -> Term:
    """Return the term (`term` - `centre`) / `scale`."""
    if (centre, scale) == (0, 1):
        return term
    # Subtracting from 0 avoids a negative zero in the saved model.
    return combine_terms(0 - centre / scale, [(1 / scale, term)])


def resolve_choice(parameter: str, value: object, choices: Sequence[str]) -> str:
    """Return the one of `choices` that equals `value`, ignoring letter case and punctuation.

    If there is none, raise an `InputError` that names `parameter`.
    """

    def normalize_text(text: object) -> str:
        """Return the letters and digits of `text`, in lowercase."""
        return "".join(filter(str.isalnum, str(text).casefold()))

    matches = (choice for choice in choices if normalize_text(choice) == normalize_text(value))
    resolved = next(matches, value)
    check_choice(parameter, resolved, choices)
    return str(resolved)


def build_cholesterol_terms(
    total_column: str, hdl_column: str, data_unit: str, equation_unit: str, check_medians: bool
) -> tuple[Term, Term]:
    """Return terms for total and HDL cholesterol, converted from `data_unit` to `equation_unit`.

    `check_medians` is as in `build_measurement_term`.
    """
    unit = resolve_choice("unit", data_unit, tuple(_CHOLESTEROL_UNIT_IN_MG_DL))
    divisor = _CHOLESTEROL_UNIT_IN_MG_DL[equation_unit] / _CHOLESTEROL_UNIT_IN_MG_DL[unit]
    total = build_measurement_term(total_column, TOTAL_CHOLESTEROL[unit], check_medians)
    hdl = build_measurement_term(hdl_column, HDL_CHOLESTEROL[unit], check_medians)
    return standardize_term(total, scale=divisor), standardize_term(hdl, scale=divisor)


def build_binary_term(column: str, level: str = "1") -> Term:
    """Return the indicator that the yes-or-no `column` equals `level`: "1" (yes) or "0" (no)."""
    return Indicator(column, level, ("0", "1"))


def resolve_sex_levels(female: Any, male: Any) -> tuple[str, str]:
    """Return the data's codes `female` and `male` as two distinct category labels, in that order.

    Raise `InputError` if they are equivalent, or if only one differs from its default, "female" or
    "male".
    """
    female_level, male_level = format_level(female), format_level(male)
    both_or_neither_default = (female_level == "female") == (male_level == "male")
    require(
        both_or_neither_default
        and normalize_synonym(female_level) != normalize_synonym(male_level),
        f"Give both codes of sex, as in female=0, male=1; got female={female!r}, male={male!r}.",
    )
    return female_level, male_level


def select_group_coefficients(
    table: Mapping[str, Sequence[float]], group_index: int, inputs: Mapping[str, Term]
) -> dict[Term, float]:
    """Return the non-zero coefficients in column `group_index` of `table`, by term.

    Each key of `table` is a product of names in `inputs`, such as ``age * smoker``. Its values have
    one coefficient per demographic group, such as women and men.
    """
    return {
        multiply_terms(inputs[name] for name in product.split(" * ")): coefficients[group_index]
        for product, coefficients in table.items()
        if coefficients[group_index]
    }


def attach_citations(model: SurvivalModel, *citations: str) -> SurvivalModel:
    """Return a copy of `model` whose origin lists `citations`."""
    return replace(model, origin=Origin(citations=citations))
