"""Provide example data and published models. Each states whether it is real or simulated."""

from importlib.metadata import distribution

import numpy as np
import pandas as pd

from prsrecal import equations, terms
from prsrecal._core.arrays import Array
from prsrecal._numerics.links import expit
from prsrecal.models import SurvivalModel
from prsrecal.models.baseline_curves import PiecewiseBaseline

__all__ = [
    "gbsg",
    "ipi_table",
    "rotterdam_model",
    "simulated_biobank",
    "simulated_cohort",
    "simulated_heart_cohort",
    "simulated_rates",
]

_DAYS_PER_YEAR = 365.25
# Invented values: each ancestry's proportion, log odds at the mean, and odds ratio per SD of score.
_ANCESTRIES = pd.DataFrame(
    {
        "proportion": [0.12, 0.03, 0.08, 0.65, 0.12],
        "intercept": [-2.45, -2.9, -3.45, -3.05, -2.35],
        "odds_ratio": [1.25, 1.55, 1.5, 1.8, 1.6],
    },
    index=["AFR", "AMR", "EAS", "EUR", "SAS"],
)
# Each ancestry's mean of the four principal components.
_PC_MEANS = np.array([[8, 0, 0, 0], [1, 2, 0, 4], [0, 7, 0, 0], [0, 0, 0, 0], [0, 2, 4, 0]])


def gbsg() -> pd.DataFrame:
    """Load real data on 686 women with node-positive breast cancer.

    They are from a German Breast Study Group trial (Schumacher et al., J Clin Oncol 1994), as
    distributed with lifelines.

    Returns
    -------
    DataFrame
        ``years`` to recurrence, death or censoring; ``event``; tumour ``size`` in mm, ``grade``
        (I, II, III) and positive ``nodes``; ``age``, ``menopause``, ``hormone_therapy``, and the
        receptor levels ``progesterone`` and ``oestrogen``.

    Examples
    --------
    >>> gbsg().shape
    (686, 10)
    """
    path = distribution("lifelines").locate_file("lifelines/datasets/gbsg2.csv")
    names = {
        "time": "years",
        "cens": "event",
        "tsize": "size",
        "tgrade": "grade",
        "pnodes": "nodes",
        "age": "age",
        "menostat": "menopause",
        "horTh": "hormone_therapy",
        "progrec": "progesterone",
        "estrec": "oestrogen",
    }
    data = pd.read_csv(str(path))[list(names)].rename(columns=names)
    return data.assign(years=data["years"] / _DAYS_PER_YEAR)


def rotterdam_model() -> SurvivalModel:
    """Build a published Cox model of recurrence or death within 5 years of breast cancer surgery.

    From McLernon et al., Ann Intern Med 2023, fitted to the Rotterdam tumour bank. It reads the
    columns of `gbsg`.

    Examples
    --------
    >>> patient = {"size": [15], "grade": ["II"], "nodes": [0]}
    >>> rotterdam_model().predict(patient, horizon=5).round(3).tolist()
    [0.196]
    """
    return SurvivalModel.from_coefficients(
        {
            terms.between("size", 20, 50): 0.34184,
            terms.between("size", 50): 0.57355,
            terms.indicator("grade", "III", levels=["I", "II", "III"]): 0.36171,
            terms.spline(terms.clip("nodes", upper=19), knots=[0, 1, 9]): [0.30397, -0.81117],
        },
        PiecewiseBaseline((1, 2, 3, 4, 5), (0.0318, 0.0869, 0.1371, 0.1798, 0.2184)),
    )


def ipi_table() -> pd.DataFrame:
    """Return published lymphoma survival in the International Prognostic Index's four groups.

    As used by van Houwelingen, Stat Med 2000.

    Examples
    --------
    >>> ipi_table().head(2)
       ipi  years  survival
    0    1      2      0.84
    1    2      2      0.66
    """
    survival = [0.84, 0.66, 0.54, 0.34, 0.73, 0.51, 0.43, 0.26]
    return pd.DataFrame({"ipi": [1, 2, 3, 4] * 2, "years": [2] * 4 + [5] * 4, "survival": survival})


def simulated_cohort(n: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Simulate a polygenic cohort of five ancestries, with known true risks. No one is real.

    The raw score's mean and SD drift along the principal components. Its effect, and the level
    of risk, differ by ancestry, by amounts that are invented. The clinical risk, from age and
    sex, is right for Europeans only. The "published" model has the score too. It was made for a
    European population at higher risk, with an effect that is too strong.

    Parameters
    ----------
    n : int
        The number of people.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    DataFrame
        ``IID``, ``ancestry``, ``PC1`` to ``PC4``, ``age``, ``sex``, the raw score ``pgs``,
        ``clinical_risk``, ``published_risk``, ``true_risk``, and the outcome ``disease``.

    Examples
    --------
    >>> simulated_cohort(1000).attrs["simulated"]
    True
    """
    rng = np.random.default_rng(seed)
    ancestry_indices = rng.choice(len(_ANCESTRIES), n, p=_ANCESTRIES["proportion"])
    ancestry = _ANCESTRIES.iloc[ancestry_indices]
    pcs = _PC_MEANS[ancestry_indices] + rng.normal(0, 0.6, (n, 4))
    z_score = rng.normal(size=n)
    age = rng.integers(40, 70, n)
    is_male = rng.random(n) < 0.5
    score_mean = pcs @ [0.11, -0.06, 0.05, 0.03]
    score_sd = np.exp(pcs @ [-0.02, -0.01, 0.0, 0.01])
    score = score_mean + z_score * score_sd
    clinical_log_odds = 0.045 * (age - 55) + 0.4 * (is_male - 0.5)
    genetic_log_odds = np.log(ancestry["odds_ratio"].to_numpy()) * z_score
    true_risk = expit(ancestry["intercept"].to_numpy() + genetic_log_odds + clinical_log_odds)
    cohort = pd.DataFrame(
        {
            "IID": [f"SIM{i:07d}" for i in range(1, n + 1)],
            "ancestry": ancestry.index,
            **{f"PC{k + 1}": pcs[:, k] for k in range(4)},
            "age": age,
            "sex": np.where(is_male, "male", "female"),
            "pgs": 12 + 0.4 * score,
            "clinical_risk": expit(-2.9 + clinical_log_odds),
            "published_risk": expit(-2.6 + 0.75 * score + 1.15 * clinical_log_odds),
            "true_risk": true_risk,
            "disease": (rng.random(n) < true_risk).astype(int),
        }
    )
    cohort.attrs["simulated"] = True
    return cohort


def simulated_biobank(n: int = 30_000, seed: int = 0) -> pd.DataFrame:
    """Simulate a biobank extract, with dates and missing values. No one is real.

    The people, their scores and their clinical risks are those of `simulated_cohort`. Here each
    risk is that of coronary disease within ten years, if no one died of anything else. Some people
    had the disease before recruitment, and records end on 31 December 2023.

    Parameters
    ----------
    n : int
        The number of people.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    DataFrame
        ``IID``, ``ancestry``, ``PC1`` to ``PC4``, ``age``, ``sex``, ``pgs`` and ``clinical_risk``;
        ``centre``, and ``smoking`` and ``bmi`` with missing values, which affect no outcome;
        the dates ``recruited``, ``cad_date`` and ``death_date``; and ``true_risk``, which allows
        for death.

    Examples
    --------
    >>> simulated_biobank(1000).shape
    (1000, 17)
    """
    people = simulated_cohort(n, seed).drop(columns=["published_risk", "disease"])
    rng = np.random.default_rng([seed, 1])
    hazard = -np.log1p(-people.pop("true_risk")) / 10
    mortality = 0.004 * np.exp(0.09 * (people["age"] - 55))
    onset_years = rng.exponential(size=n) / hazard
    death_years = rng.exponential(size=n) / mortality
    is_prevalent = rng.random(n) < 3 * hazard
    onset_years = onset_years.mask(is_prevalent, -rng.uniform(0.1, 10, n))
    recruitment_days = rng.integers(2557, size=n)  # Recruitment lasts seven years.
    recruited = pd.Series(pd.Timestamp("2009-01-01") + pd.to_timedelta(recruitment_days, "D"))
    censoring_years = (pd.Timestamp("2023-12-31") - recruited).dt.days / _DAYS_PER_YEAR

    def convert_to_date(years: pd.Series, is_observed: pd.Series) -> pd.Series:
        """Return the date `years` after recruitment, or NaT where `is_observed` is false."""
        return recruited + pd.to_timedelta((years.where(is_observed) * _DAYS_PER_YEAR).round(), "D")

    smoking = rng.choice(["never", "former", "current"], n, p=[0.55, 0.33, 0.12])
    people = people.assign(
        centre=rng.choice(list("ABCDEFGH"), n),
        smoking=pd.Series(smoking).mask(rng.random(n) < 0.02),
        bmi=pd.Series(rng.lognormal(3.29, 0.16, n).round(1)).mask(rng.random(n) < 0.05),
        recruited=recruited,
        cad_date=convert_to_date(
            onset_years, onset_years < np.minimum(death_years, censoring_years)
        ),
        death_date=convert_to_date(death_years, death_years < censoring_years),
        true_risk=-np.expm1(-10 * (hazard + mortality)) * hazard / (hazard + mortality),
    )
    people.attrs["simulated"] = True
    return people


def simulated_heart_cohort(n: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Simulate risk factors, a polygenic score and cardiovascular events. No one is real.

    The true risks are about two thirds of the Pooled Cohort Equations', and the score has a hazard
    ratio of 1.5 per SD. Those figures, and the risk factors, are invented.

    Parameters
    ----------
    n : int
        The number of people.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    DataFrame
        The columns of `prsrecal.equations.pce`, the standardised score ``pgs``, the ten-year
        ``true_risk``, and the ``years`` to an ``event`` or to censoring.

    Examples
    --------
    >>> simulated_heart_cohort(1000).shape
    (1000, 13)
    """
    rng = np.random.default_rng(seed)
    age = rng.integers(40, 80, n)
    is_male = rng.random(n) < 0.5
    sbp = rng.normal(100 + 0.55 * age, 15).clip(90, 200).round()
    prevalences: dict[str, float | Array] = {
        "black": 0.2,
        "treated": expit((age - 70) / 12),
        "smoker": 0.15,
        "diabetes": 0.1,
    }
    cohort = pd.DataFrame(
        {
            "age": age,
            "sex": np.where(is_male, "male", "female"),
            "total_cholesterol": rng.normal(205, 35, n).clip(130, 320).round(),
            "hdl": rng.lognormal(4.05 - 0.2 * is_male, 0.22).clip(20, 100).round(),
            "sbp": sbp,
            **{
                name: (rng.random(n) < prevalence).astype(int)
                for name, prevalence in prevalences.items()
            },
            "pgs": rng.normal(size=n),
        }
    )
    pce_log_hazard = equations.pce().lp.evaluate(cohort)
    ten_year_hazard = np.exp(-0.8 + 0.85 * pce_log_hazard + np.log(1.5) * cohort["pgs"])
    # Onset is Weibull with shape 1 / 0.85, and has that cumulative hazard at ten years.
    onset_years = 10 * (rng.exponential(size=n) / ten_year_hazard) ** 0.85
    censoring_years = rng.uniform(6, 18, n)
    cohort = cohort.assign(
        true_risk=-np.expm1(-ten_year_hazard),
        years=np.minimum(onset_years, censoring_years),
        event=(onset_years <= censoring_years).astype(int),
    )
    cohort.attrs["simulated"] = True
    return cohort


def simulated_rates() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return simulated incidence and other-cause mortality per person-year, in five-year bands.

    Both rise exponentially with age, from 30 to 90. They describe no real registry.

    Examples
    --------
    >>> incidence, mortality = simulated_rates()
    >>> list(incidence.columns)
    ['age', 'rate']
    """
    age = np.arange(30, 90, 5)
    incidence = pd.DataFrame({"age": age, "rate": 0.0004 * np.exp(0.065 * (age - 30))})
    return incidence, incidence.assign(rate=0.0005 * np.exp(0.09 * (age - 30)))
