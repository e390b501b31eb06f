"""One simulated cohort, and its renderings in many file formats, codings and date conventions.

The files are written by pandas, pyreadstat and `serialize_r_vector`, never by prsrecal.
"""

import gzip
import struct
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
import pyreadstat
from scipy.special import expit

PERSON_COUNT = 900
COPY_COUNT = 4
END_DATE = "2022-12-31"
MISSING_CODE = 99
TIME_ZONE = "Asia/Tokyo"
"""Local midnight in this time zone is on the previous day in UTC."""
DATE_COLUMNS = ("recruited", "onset", "deceased")
USUAL_ID_NAMES = ("eid", "IID", "person_id")
UNUSUAL_ID_NAMES = ("record_id", "USUBJID", "SEQN", "patnr")

BINARY_CODINGS = {
    # name: (value of a control, value of a case, value labels)
    "0/1": (0, 1, {}),
    "boolean": (False, True, {}),
    "no/yes": ("No", "Yes", {}),
    "control/case": ("control", "case", {}),
    "survived/died": ("Survived", "Died", {}),
    "plink": (1, 2, {}),
    "labelled 1=Yes": (0, 1, {0: "No", 1: "Yes"}),
    "labelled 0=Yes": (1, 0, {0: "Yes", 1: "No"}),
    "labelled 1=Yes 2=No": (2, 1, {1: "Yes", 2: "No"}),
    "labelled 0=case": (1, 0, {0: "case", 1: "control"}),
    "labelled 0=Relapse": (1, 0, {0: "Relapse", 1: "Remission"}),
}
AMBIGUOUS_BINARY_CODINGS = ("survived/died", "plink", "labelled 0=Relapse")
STATUS_CODINGS = {
    # name: (codes of censoring, stroke and death, value labels)
    "0/1/2": ((0, 1, 2), {}),
    "labelled 0=Censored": ((0, 1, 2), {0: "Censored", 1: "Stroke", 2: "Death"}),
    "labelled 0=Event-free": ((0, 1, 2), {0: "Event-free", 1: "Stroke", 2: "Death"}),
    "labelled 0=Death": ((2, 1, 0), {0: "Death", 1: "Stroke", 2: "Censored"}),
}
TEXT_DATE_FORMATS = {
    "iso": "%Y-%m-%d",
    "day first": "%d/%m/%Y",
    "month first": "%m/%d/%Y",
    "stata text": "%d%b%Y",
    "sas text": "%d%b%Y:%H:%M:%S",
    "iso with time": "%Y-%m-%d %H:%M:%S",
    "iso with offset": "%Y-%m-%dT%H:%M:%S+09:00",
}
DATE_CONVENTIONS = (*TEXT_DATE_FORMATS, "excel serial", "date", "timestamp", "zoned timestamp")
SENTINEL_DATES = ("1900-01-01", "1960-01-01", "9999-12-31")
NO_EVENT_VALUES = ("empty", *SENTINEL_DATES, "censoring date", "end date if alive")
ROW_LAYOUTS = ("unique", "duplicated", "random repeats", "repeated cases", "imputed copies")


@dataclass(frozen=True)
class Rendering:
    """A way to store the cohort, and the settings that the user declares for it."""

    outcome_type: str = "binary"
    """``binary``, ``status`` (a time and a code) or ``dates``."""
    file_format: str = "csv"
    binary_coding: str = "0/1"
    status_coding: str = "0/1/2"
    event_declaration: str = "none"
    """Whether `case` or `cause` is given as a ``code``, as a ``label``, or not at all."""
    has_missing_outcome: bool = False
    missing_coding: str = "empty"
    """How a missing `drinks` is stored: ``empty``, or a ``labelled`` or ``declared`` code."""
    date_convention: str = "iso"
    no_event_value: str = "empty"
    are_dates_declared: bool = False
    """Whether the user gives `date_origin` for serial dates and `null_date` for a sentinel."""
    id_name: str = "eid"
    row_layout: str = "unique"
    copy_name: str = "imputation"
    is_layout_declared: bool = False
    """Whether the user gives `Imputed` for imputed copies, or `cluster` for random repeats.

    For other repeats, it is whether the user gives ``--repeat-ids``, which declares no cluster.
    """
    is_shuffled: bool = False


@dataclass
class RenderedCohort:
    """The contents of a file, the settings for reading it, and the permitted causes of refusal."""

    table: pd.DataFrame
    value_labels: dict = field(default_factory=dict)
    declared_missing: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    causes: list = field(default_factory=list)
    """A refusal must name one of these columns or parameters. If empty, none is permitted."""


@cache
def simulate_cohort():
    """Return the cohort, with one row per person. In 30% of strokes, death is on the same day."""
    rng = np.random.default_rng(0)
    pgs, drinks = rng.normal(size=PERSON_COUNT).round(4), rng.poisson(5, PERSON_COUNT)
    linear_predictor = 0.6 * pgs + 0.15 * (drinks - 5)
    start_days = rng.integers(0, 900, PERSON_COUNT)
    recruited = pd.Series(np.datetime64("2008-01-01", "s") + start_days.astype("m8[D]"))
    end_days = (pd.Timestamp(END_DATE) - recruited).dt.days.to_numpy()
    onset_days = np.ceil(rng.exponential(365.25 / 0.018 / np.exp(linear_predictor)))
    death_days = np.ceil(rng.exponential(365.25 / 0.015, PERSON_COUNT))
    has_onset = onset_days <= np.minimum(death_days, end_days)
    death_days = np.where(has_onset & (rng.random(PERSON_COUNT) < 0.3), onset_days, death_days)
    has_death = death_days <= end_days
    return pd.DataFrame(
        {
            "person": 100_000 + rng.choice(900_000, PERSON_COUNT, replace=False),
            "pgs": pgs,
            "drinks": np.where(rng.random(PERSON_COUNT) < 0.04, np.nan, drinks),
            "disease": (rng.random(PERSON_COUNT) < expit(linear_predictor - 1.6)).astype(int),
            "years": np.minimum.reduce([onset_days, death_days, end_days]) / 365.25,
            "status": np.select([has_onset, has_death], [1, 2], 0),
            "recruited": recruited,
            "onset": (recruited + onset_days.astype("m8[D]")).where(has_onset),
            "deceased": (recruited + death_days.astype("m8[D]")).where(has_death),
        }
    )


def arrange_rows(row_layout, outcome_type):
    """Return the cohort in `row_layout`. Imputed copies are numbered in the column `copy`."""
    cohort, rng = simulate_cohort(), np.random.default_rng(1)
    if row_layout == "imputed copies":
        copies = [
            cohort.fillna({"drinks": pd.Series(rng.poisson(5, PERSON_COUNT))}).assign(copy=number)
            for number in range(1, COPY_COUNT + 1)
        ]
        return pd.concat(copies, ignore_index=True)
    is_case = cohort["disease" if outcome_type == "binary" else "status"] == 1
    row_counts = {
        "unique": 1,
        "duplicated": 2,
        "random repeats": rng.integers(1, 4, PERSON_COUNT),
        "repeated cases": 1 + is_case * rng.poisson(1, PERSON_COUNT),
    }
    return cohort.loc[cohort.index.repeat(row_counts[row_layout])].reset_index(drop=True)


def mark_missing_outcome(rows):
    """Return the mask of the `rows` of the one person whose outcome a rendering can omit."""
    return rows["person"] == simulate_cohort()["person"][5]


def render_cohort(rendering):
    """Return the `RenderedCohort` that `rendering` describes."""
    rows = arrange_rows(rendering.row_layout, rendering.outcome_type)
    if rendering.is_shuffled:
        rows = rows.sample(frac=1, random_state=2, ignore_index=True)
    rendered = RenderedCohort(pd.DataFrame({rendering.id_name: rows["person"], "pgs": rows["pgs"]}))
    is_missing = mark_missing_outcome(rows) & rendering.has_missing_outcome
    render_outcome = {"binary": render_binary, "status": render_status, "dates": render_dates}
    render_outcome[rendering.outcome_type](rendered, rendering, rows, is_missing)
    render_drinks(rendered, rendering, rows)
    render_row_layout(rendered, rendering, rows)
    return rendered


def render_codes(rendered, rendering, name, codes, labels):
    """Add the column `name`: `codes` with `labels` if the format stores both, else the labels."""
    if rendering.file_format in LABELLED_FORMATS:
        rendered.table[name], rendered.value_labels[name] = codes.astype(float), labels
    else:
        rendered.table[name] = pd.Categorical(codes.map(labels), list(labels.values()))


def select_event_value(rendering, code, labels):
    """Return the `code` or its label, whichever the user declares and the file contains."""
    uses_code = rendering.event_declaration != "label" and rendering.file_format in LABELLED_FORMATS
    return code if uses_code or not labels else labels[code]


def render_binary(rendered, rendering, rows, is_missing):
    """Add the column `disease` and the setting `case` to `rendered`."""
    control, case, labels = BINARY_CODINGS[rendering.binary_coding]
    values = rows["disease"].map({0: control, 1: case}).convert_dtypes().mask(is_missing)
    if labels:
        render_codes(rendered, rendering, "disease", values, labels)
    else:
        rendered.table["disease"] = values
    if rendering.event_declaration != "none" and rendering.binary_coding != "boolean":
        rendered.settings["case"] = select_event_value(rendering, case, labels)
    elif rendering.binary_coding in AMBIGUOUS_BINARY_CODINGS:
        rendered.causes += ["disease"]


def render_status(rendered, rendering, rows, is_missing):
    """Add the columns `years` and `status` and the setting `cause` to `rendered`."""
    status_codes, labels = STATUS_CODINGS[rendering.status_coding]
    codes = rows["status"].map(dict(enumerate(status_codes))).astype("Int64").mask(is_missing)
    rendered.table["years"], rendered.table["status"] = rows["years"], codes
    rendered.settings["cause"] = select_event_value(rendering, 1, labels)
    if labels:
        render_codes(rendered, rendering, "status", codes, labels)
    # Unless censoring has the code 0 or is stored as "Censored", it may be unidentifiable.
    has_codes = rendering.file_format in LABELLED_FORMATS
    if rendering.status_coding == ("labelled 0=Death" if has_codes else "labelled 0=Event-free"):
        rendered.causes += ["status"]


def render_dates(rendered, rendering, rows, is_missing):
    """Add the `DATE_COLUMNS` to `rendered`. Only `onset` has a time of day."""
    convention = rendering.date_convention
    dates = rows[list(DATE_COLUMNS)].assign(recruited=rows["recruited"].mask(is_missing))
    if convention != "date":
        dates["onset"] += (rows["person"].to_numpy() % 86_400).astype("m8[s]")
    dates["onset"] = dates["onset"].fillna(get_no_event_dates(rendering.no_event_value, rows))
    if rendering.are_dates_declared and rendering.no_event_value in SENTINEL_DATES:
        rendered.settings["null_date"] = rendering.no_event_value
    elif rendering.no_event_value != "empty":
        rendered.causes += ["onset"]
    for name, column in dates.items():
        if convention in TEXT_DATE_FORMATS:
            text = column.dt.strftime(TEXT_DATE_FORMATS[convention])
            column = text.str.lower() if convention == "stata text" else text.str.upper()
        elif convention == "excel serial":
            column = count_seconds(column, "1899-12-30") / 86_400
            column -= column < 61  # Excel counts a 29 February in 1900, so 1900-01-01 is 1.
        rendered.table[name] = column
    if convention == "excel serial" and rendering.are_dates_declared:
        rendered.settings["date_origin"] = "excel"
    elif convention == "excel serial":
        rendered.causes += ["date_origin", "origin"]


def get_no_event_dates(no_event_value, rows):
    """Return the date that `onset` holds in each of `rows` if there is no event."""
    end_date = np.datetime64(END_DATE, "s")
    if no_event_value == "censoring date":
        return rows["deceased"].fillna(end_date)
    if no_event_value == "end date if alive":
        return pd.Series(end_date, rows.index).where(rows["deceased"].isna())
    date = np.datetime64("NaT" if no_event_value == "empty" else no_event_value, "s")
    return pd.Series(date, rows.index)


def render_drinks(rendered, rendering, rows):
    """Add the column `drinks` to `rendered`, with its missing values in `missing_coding`."""
    if rendering.missing_coding == "empty":
        rendered.table["drinks"] = rows["drinks"]
        return
    rendered.table["drinks"] = rows["drinks"].fillna(MISSING_CODE)
    if rendering.file_format not in LABELLED_FORMATS:
        rendered.settings["missing"] = {"drinks": [MISSING_CODE]}
        return
    rendered.value_labels["drinks"] = {MISSING_CODE: "Don't know"}
    if rendering.missing_coding == "labelled":
        rendered.causes += ["drinks"]
    elif rendering.file_format in ("sav", "rds"):
        rendered.declared_missing["drinks"] = MISSING_CODE
    else:
        rendered.settings["missing"] = {"drinks": [MISSING_CODE]}


def render_row_layout(rendered, rendering, rows):
    """Add the number of each imputed copy, and the settings or causes of the `row_layout`."""
    if rendering.row_layout == "imputed copies":
        rendered.table[rendering.copy_name] = rows["copy"]
    elif rendering.row_layout != "unique":
        rendered.settings["repeat_ids"] = rendering.is_layout_declared
    if rendering.is_layout_declared and rendering.row_layout == "imputed copies":
        rendered.settings["imputations"] = rendering.copy_name
        if rendering.is_shuffled and rendering.id_name in UNUSUAL_ID_NAMES:
            rendered.causes += ["id"]  # Without the ID, the copies cannot be aligned.
    elif rendering.is_layout_declared and rendering.row_layout == "random repeats":
        rendered.settings["cluster"] = rendering.id_name
    elif rendering.row_layout != "unique":
        rendered.causes += [rendering.id_name, rendering.copy_name, "cluster"]


def count_seconds(timestamps, epoch):
    """Return the seconds from the date `epoch` to `timestamps`, with NaN for a missing one."""
    return (timestamps.to_numpy("M8[s]") - np.datetime64(epoch, "s")) / np.timedelta64(1, "s")


def list_timestamp_columns(table):
    return list(table.select_dtypes("datetime"))


def convert_to_numbers_and_text(table):
    """Return `table` with only float and text columns, besides its timestamps."""
    numeric_names = table.select_dtypes(["number", "boolean"])
    text = table.drop(columns=[*numeric_names, *list_timestamp_columns(table)])
    return table.astype(dict.fromkeys(numeric_names, float)).assign(
        **text.astype(object).fillna("")
    )


def write_delimited(path, rendered, date_convention, separator=","):
    rendered.table.to_csv(path, sep=separator, index=False)


def write_workbook(path, rendered, date_convention):
    rendered.table.to_excel(path, index=False)


def write_arrow(path, rendered, date_convention):
    table = rendered.table.copy()
    for name in list_timestamp_columns(table):
        if date_convention == "date":
            table[name] = table[name].dt.date
        elif date_convention == "zoned timestamp":
            table[name] = table[name].dt.tz_localize(TIME_ZONE)
    (table.to_parquet if path.suffix == ".parquet" else table.to_feather)(path)


def write_stata(path, rendered, date_convention):
    """Write a .dta file, in which labelled columns have Stata's type ``byte``."""
    if (rendered.table.select_dtypes("datetime") > pd.Timestamp("2262-01-01")).any(axis=None):
        write_stata_doubles(path, rendered, date_convention)  # pandas 2 cannot write such a date.
        return
    table = convert_to_numbers_and_text(rendered.table)
    table = table.astype(dict.fromkeys(rendered.value_labels, "Int8"))
    formats = dict.fromkeys(
        list_timestamp_columns(table), "td" if date_convention == "date" else "tc"
    )
    table.to_stata(
        path, write_index=False, convert_dates=formats, value_labels=rendered.value_labels
    )


def write_stata_doubles(path, rendered, date_convention):
    """Write a .dta file of doubles, in which daily dates have a custom display format."""
    table, formats = convert_to_numbers_and_text(rendered.table), {}
    for name in list_timestamp_columns(table):
        seconds = count_seconds(table[name], "1960-01-01")
        if date_convention == "date":
            table[name], formats[name] = seconds / 86_400, "%tdDD/NN/CCYY"
        else:
            table[name], formats[name] = seconds * 1000, "%tc"
    pyreadstat.write_dta(
        table, path, variable_value_labels=rendered.value_labels, variable_format=formats
    )


def write_spss(path, rendered, date_convention):
    table, formats = convert_to_numbers_and_text(rendered.table), {}
    for name in list_timestamp_columns(table):
        table[name] = count_seconds(table[name], "1582-10-14")
        formats[name] = "DATE11" if date_convention == "date" else "DATETIME20"
    pyreadstat.write_sav(
        table,
        path,
        variable_value_labels=rendered.value_labels,
        variable_format=formats,
        missing_ranges={name: [code] for name, code in rendered.declared_missing.items()},
    )


def serialize_r_vector(values, attributes=None):
    """Return R's XDR encoding of an array, a list of strings, or a tuple of encoded vectors."""
    if isinstance(values, tuple):
        type_code, payload = 19, b"".join(values)
    elif isinstance(values, list):
        type_code, payload = 16, b"".join(map(serialize_r_string, values))
    elif values.dtype.kind == "i":
        type_code, payload = 13, values.astype(">i4").tobytes()
    else:
        type_code, payload = 14, values.astype(">f8").tobytes()
    attributes = attributes or {}
    flags = type_code | 0x200 * bool(attributes) | 0x100 * ("class" in attributes)
    encoded = struct.pack(">ii", flags, len(values)) + payload
    for name, value in attributes.items():
        encoded += struct.pack(">ii", 0x402, 1) + serialize_r_string(name)
        encoded += value if isinstance(value, bytes) else serialize_r_vector(value)
    return encoded + struct.pack(">i", 254) * bool(attributes)


def serialize_r_string(text):
    """Return R's XDR encoding of the ASCII string `text`, or of NA if `text` is missing."""
    if pd.isna(text):
        return struct.pack(">ii", 9, -1)
    return struct.pack(">ii", 0x40009, len(text)) + text.encode()


def serialize_r_column(column, rendered, date_convention):
    """Return the encoding of `column` with the class that base R, haven or bit64 gives it."""
    if column.dtype.kind == "M":
        if date_convention == "date":
            days = count_seconds(column, "1970-01-01") / 86_400
            return serialize_r_vector(days, {"class": ["Date"]})
        time_zone = TIME_ZONE if date_convention == "zoned timestamp" else "UTC"
        utc_times = column.dt.tz_localize(time_zone).dt.tz_convert(None)
        attributes = {"class": ["POSIXct", "POSIXt"], "tzone": [time_zone]}
        return serialize_r_vector(count_seconds(utc_times, "1970-01-01"), attributes)
    if column.dtype.kind == "b":
        logicals = column.astype("Int32").fillna(-(2**31)).to_numpy(">i4")
        return struct.pack(">ii", 10, len(column)) + logicals.tobytes()
    if column.dtype.kind not in "if":
        return serialize_r_vector(column.tolist())
    if column.name == "person_id":
        return serialize_r_vector(column.to_numpy().view(float), {"class": ["integer64"]})
    attributes = {}
    if column.name == "pgs" and rendered.declared_missing:
        attributes["dim"] = np.array([len(column), 1])
    if labels := rendered.value_labels.get(column.name):
        codes = np.array(list(labels), float)
        attributes["labels"] = serialize_r_vector(codes, {"names": list(labels.values())})
        attributes["class"] = ["haven_labelled", "vctrs_vctr", "double"]
    if column.name in rendered.declared_missing:
        attributes["na_values"] = np.array([rendered.declared_missing[column.name]], float)
        attributes["class"].insert(0, "haven_labelled_spss")
    return serialize_r_vector(column.to_numpy(float, na_value=np.nan), attributes)


def write_rds(path, rendered, date_convention):
    """Write a data.frame as R's saveRDS does."""
    table = rendered.table
    columns = tuple(serialize_r_column(table[name], rendered, date_convention) for name in table)
    attributes = {
        "names": list(table),
        "class": ["data.frame"],
        "row.names": np.array([-(2**31), -len(table)]),
    }
    header = b"X\n" + struct.pack(">iii", 2, 0x40200, 0x20300)
    path.write_bytes(gzip.compress(header + serialize_r_vector(columns, attributes), 1))


FILE_WRITERS = {
    "csv": write_delimited,
    "tsv": partial(write_delimited, separator="\t"),
    "csv.gz": write_delimited,
    "csv.xz": write_delimited,
    "csv.zip": write_delimited,
    "xlsx": write_workbook,
    "parquet": write_arrow,
    "feather": write_arrow,
    "dta": write_stata,
    "doubles.dta": write_stata_doubles,
    "sav": write_spss,
    "rds": write_rds,
}
LABELLED_FORMATS = ("dta", "doubles.dta", "sav", "rds")


def write_rendering(directory, rendering):
    """Write `rendering` to a file in `directory`, and return its path and `RenderedCohort`."""
    path, rendered = directory / f"cohort.{rendering.file_format}", render_cohort(rendering)
    FILE_WRITERS[rendering.file_format](path, rendered, rendering.date_convention)
    return path, rendered
