"""Build the Kidney Failure Risk Equation."""

from copy import replace
from math import log
from typing import Any

from prsrecal import terms
from prsrecal._core.exceptions import require
from prsrecal.equations.equation_builders import (
    attach_citations,
    build_eligibility_term,
    build_measurement_term,
    resolve_choice,
    resolve_sex_levels,
    standardize_term,
)
from prsrecal.models import SurvivalModel
from prsrecal.models.baseline_curves import HorizonBaseline
from prsrecal.models.measurements import ALBUMIN_CREATININE_RATIO, EGFR
from prsrecal.models.term_classes import Indicator, Limited

# By region, and then by horizon in years.
_BASELINE_SURVIVAL = {"North America": {2: 0.9750, 5: 0.9240}, "elsewhere": {2: 0.9832, 5: 0.9365}}
_ACR_UNIT_IN_MG_G = {"mg/g": 1.0, "mg/mmol": 8.84}
# The people to whom the equation applies. The upper bounds are exclusive.
_AGE_RANGE = (18, 120)
_MAX_ELIGIBLE_EGFR = 60


def kfre(
    region: str,
    *,
    age: str = "age",
    sex: str = "sex",
    egfr: str = "egfr",
    acr: str = "acr",
    unit: str | None = None,
    horizon: float = 5,
    female: Any = "female",
    male: Any = "male",
    check_medians: bool = True,
) -> SurvivalModel:
    """Build the four-variable Kidney Failure Risk Equation, for two and five years.

    ``risk = 1 - S0 ** exp(sum)``, for adults with an eGFR under 60. From Tangri et al., JAMA
    2011;305:1553 and 2016;315:164. The coefficients agree with the Python package kfre 0.1.18.

    Parameters
    ----------
    region : {"North America", "elsewhere"}
        The region whose baseline survival is used.
    age, sex, egfr, acr : str
        Columns. eGFR is in mL/min/1.73 m², and `acr` is urine albumin over creatinine. An
        `acr` of 0 means below the detection limit, and is taken as 1 mg/g.
    unit : {"mg/g", "mg/mmol"}
        The unit of `acr`. It is required outside North America, where both are in use and most
        values are plausible in either. In North America the default is mg/g.
    horizon : {5, 2}
        The default horizon of predictions, in years.
    female, male
        The codes of `sex`, if they are not F and M, or female and male.
    check_medians : bool
        Refuse a batch in which a measurement's median is implausible in its unit.

    Examples
    --------
    >>> woman = {"age": [57.28], "sex": ["F"], "egfr": [15], "acr": [1762.00184]}
    >>> kfre("elsewhere", unit="mg/g").predict(woman, horizon=2).round(4).tolist()
    [0.4466]
    """
    region = resolve_choice("region", region, tuple(_BASELINE_SURVIVAL))
    require(
        unit is not None or region == "North America",
        "Outside North America, kfre needs the `unit` of the albumin-to-creatinine ratio: "
        "'mg/mmol' or 'mg/g'. On the command line, write kfre:elsewhere,unit=mg/mmol or "
        "kfre:elsewhere,unit=mg/g.",
    )
    unit = resolve_choice("unit", "mg/g" if unit is None else unit, tuple(_ACR_UNIT_IN_MG_G))
    survival_by_horizon = _BASELINE_SURVIVAL[region]
    require(
        horizon in survival_by_horizon,
        f"The Kidney Failure Risk Equation's `horizon` is 2 or 5; got {horizon!r}.",
    )
    female_level, male_level = resolve_sex_levels(female, male)
    age_term = build_eligibility_term(age, *_AGE_RANGE)
    is_male = Indicator(sex, male_level, (female_level, male_level))
    egfr_measurement = build_measurement_term(egfr, EGFR, check_medians)
    egfr_term = Limited(egfr_measurement, None, _MAX_ELIGIBLE_EGFR)
    acr_measurement = build_measurement_term(acr, ALBUMIN_CREATININE_RATIO[unit], check_medians)
    acr_in_mg_g = standardize_term(acr_measurement, scale=1 / _ACR_UNIT_IN_MG_G[unit])
    coefficients = {  # The published centres, scales and log hazard ratios.
        standardize_term(age_term, centre=70.36, scale=10): -0.2201,
        standardize_term(is_male, centre=0.5642): 0.2467,
        standardize_term(egfr_term, centre=36.11, scale=5): -0.5567,
        standardize_term(terms.log(acr_in_mg_g), centre=5.137): 0.4510,
    }
    default_survival = survival_by_horizon[int(horizon)]
    model = SurvivalModel.from_coefficients(
        coefficients, baseline_survival={horizon: default_survival}
    )
    # The cumulative hazard at the other horizon, relative to that at the default one.
    relative_hazards = tuple(
        (float(time), log(survival) / log(default_survival))
        for time, survival in survival_by_horizon.items()
        if time != horizon
    )
    return attach_citations(
        replace(model, baseline=HorizonBaseline(float(horizon), other=relative_hazards)),
        f"Kidney Failure Risk Equation ({region}), Tangri et al., JAMA 2016;315:164",
    )
