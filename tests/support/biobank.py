"""A simulated biobank extract, with the follow-up times that its dates imply."""

import numpy as np
import pandas as pd

END_DATE_BY_COUNTRY = {"England": "2022-10-31", "Scotland": "2022-08-31", "Wales": "2018-02-28"}
DAY, MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
NO_DATE = np.datetime64("NaT", "D")


def simulate_biobank_extract(row_count=4000, seed=1):
    """Simulate the dated records of `row_count` people from `seed`.

    ``years``, ``status``, ``age`` and ``prevalent`` are the values expected from the dates, and
    ``true`` is the true ten-year risk.
    """
    rng = np.random.default_rng(seed)
    start = np.datetime64("2006-06-01") + rng.integers(0, 1500, row_count) * DAY
    birth_month = np.datetime64("1940-01") + rng.integers(0, 360, row_count) * MONTH
    age = (start - (birth_month.astype("datetime64[D]") + 14 * DAY)).astype(float) / 365.25
    z = rng.normal(size=row_count)
    bmi = np.round(rng.lognormal(3.3, 0.15, row_count), 1)
    disease_hazard = 0.008 * np.exp(0.05 * (age - 55) + 0.06 * (bmi - 27) + 0.45 * z)
    death_hazard = 0.006 * np.exp(0.09 * (age - 55))
    country = rng.choice(list(END_DATE_BY_COUNTRY), row_count, p=[0.8, 0.12, 0.08])
    end = pd.Series(country).map(END_DATE_BY_COUNTRY).to_numpy("datetime64[D]")
    onset, death, lost = (
        start
        + (np.minimum(rng.exponential(365.25 / rate, row_count), 30_000).astype(int) + 1) * DAY
        for rate in (disease_hazard, death_hazard, 0.003)
    )
    exit_dates = np.array([onset, death, np.minimum(lost, end)])
    prevalent = rng.random(row_count) < 0.03
    diagnosis_date = np.where(onset <= np.minimum(death, end + 90 * DAY), onset, NO_DATE)
    columns = {
        "eid": [str(1_000_001 + 7 * i) for i in range(row_count)],
        "seen": start,
        "chd": np.where(prevalent, start - rng.integers(1, 3000, row_count) * DAY, diagnosis_date),
        "died": np.where(death <= end + 90 * DAY, death, NO_DATE),
        "lost": np.where(lost <= end, lost, NO_DATE),
        "end": end,
        "country": country,
        "birth_year": birth_month.astype(int) // 12 + 1970,
        "birth_month": birth_month.astype(int) % 12 + 1,
        "born": birth_month.astype("datetime64[D]") + 14 * DAY,
        "z": z,
        "bmi": bmi,
        "age": age,
        "years": (exit_dates.min(axis=0) - start).astype(float) / 365.25,
        "status": (exit_dates.argmin(axis=0) + 1) % 3,
        "prevalent": prevalent,
        "true": disease_hazard
        / (disease_hazard + death_hazard)
        * -np.expm1(-10 * (disease_hazard + death_hazard)),
    }
    return pd.DataFrame(columns)
