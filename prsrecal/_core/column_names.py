"""Match typed names to columns, and recognise ID columns by their names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import suggest_closest_name

type ColumnNames = str | Sequence[str]
"""One column name or several."""

_AMBIGUOUS_IDS = ("sample", "participant", "individual", "subject", "patient")
"""The normalized names that may denote either a sample ID or an indicator."""
SAMPLE_IDS = (
    *("iid", "sampleid", "eid", "feid", "participantid", "individualid", "personid", "subjectid"),
    *("patientid", "researchid", "participanteid", "finngenid", "id", ".id"),
    *_AMBIGUOUS_IDS,
    *("usubjid", "seqn", "recordid", "miid"),  # CDISC, NHANES, REDCap and Stata's mi
)
"""The normalized names of sample ID columns, in order of preference."""
FAMILY_IDS = ("fid", "familyid", "famid")
"""The normalized names of family ID columns, in order of preference."""
HAIL_ID = "s"
"""Hail's name for the sample ID. It counts only as a first column of text, with no other ID."""
_IMPUTATION_COLUMNS = (".imp", "imp", "imputation", "mim", "mj")
"""The normalized names that mice, SAS, SPSS and Stata give to the imputation number."""


def list_distinct_names(names: ColumnNames | None) -> list[str]:
    """Convert `names` (one name, several or None) to a list without duplicates, in order."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


@lru_cache(maxsize=2**17)
def normalize_column_name(name: str) -> str:
    """Case-fold `name` and remove its word separators and any leading ``#``."""
    name = unicodedata.normalize("NFKC", str(name)).casefold().lstrip("#")
    return re.sub(r"[\s_]+|(?<=[a-z])[.-](?=[a-z])", "", name)


def _normalize_score_name(name: str) -> str:
    """Normalize `name`, and remove pgsc_calc's genome-build and ``_SUM`` suffixes from a PGS ID."""
    name = normalize_column_name(name)
    return re.sub(r"hmposgrch3[78]|sum$", "", name) if re.match(r"pgs\d", name) else name


def match_column_name(name: str, names: Sequence[str]) -> str | None:
    """Return the element of `names` that matches `name`, or None.

    An exact match takes precedence over a normalized one. Several matches raise an `InputError`.
    """
    if name in names:
        return name
    for normalize in normalize_column_name, _normalize_score_name:
        normalized_name = normalize(name)
        matches = [candidate for candidate in names if normalize(candidate) == normalized_name]
        if len(matches) > 1:
            raise InputError(
                f"{name!r} could be the column {matches[0]!r} or {matches[1]!r}. Spell it exactly."
            )
        if matches:
            return matches[0]
    return None


def find_column(table: Iterable[str], name: str) -> str:
    """Return the column of `table` that matches `name`.

    An exact match takes precedence. Otherwise letter case, spaces and underscores are ignored, as
    are the suffixes ``_hmPOS_GRCh38`` and ``_SUM`` of a PGS Catalog score.

    Parameters
    ----------
    table : DataFrame or list of str
        The table, or its column names.
    name : str
        The name as typed.

    Returns
    -------
    str
        The name as the table has it. If there is none, an `InputError` suggests the nearest.

    Examples
    --------
    >>> find_column(["IID", "Age at entry"], "age_at_entry")
    'Age at entry'
    """
    names = list(table)
    if (column := match_column_name(name, names)) is None:
        raise InputError(f"There is no column {name!r}. {suggest_closest_name(name, names)}")
    return column


def id_columns(table: Iterable[str], id: ColumnNames | None = None) -> list[str]:
    """Return the columns of `table` that identify a person.

    Parameters
    ----------
    table : DataFrame or list of str
        The table, or its column names.
    id : str or list of str, optional
        Names for the sample ID, to try before the usual ones (``IID``, ``sample_id``, ``eid``...).

    Returns
    -------
    list of str
        The family ID, if there is one, then the sample ID. Empty without a sample ID.

    Examples
    --------
    >>> id_columns(["FID", "IID", "PRS"])
    ['FID', 'IID']
    """
    names = list(table)
    by_normalized_name = {normalize_column_name(name): name for name in reversed(names)}
    sample_columns = [
        column for name in list_distinct_names(id) if (column := match_column_name(name, names))
    ]
    sample_columns += [
        by_normalized_name[name] for name in SAMPLE_IDS if name in by_normalized_name
    ]
    if not sample_columns:
        dtypes = getattr(table, "dtypes", {})
        is_hail_id = names[:1] == [HAIL_ID] and HAIL_ID in dtypes and dtypes[HAIL_ID].kind == "O"
        return [HAIL_ID] if is_hail_id else []
    family_columns = [
        by_normalized_name[name]
        for name in FAMILY_IDS
        if name in by_normalized_name and by_normalized_name[name] != sample_columns[0]
    ]
    return [*family_columns[:1], sample_columns[0]]


def is_id(name: str) -> bool:
    """Return whether `name` is a conventional name for a sample or family ID column."""
    return normalize_column_name(name) in SAMPLE_IDS or normalize_column_name(name) in FAMILY_IDS


def is_identifier_name(name: str) -> bool:
    """Return whether `name` denotes a column of identifiers, such as ``centre_id``."""
    return is_id(name) or bool(re.search(r"[ _.-](?i:i?id)$|[a-z]I[dD]$", str(name)))


def get_column_names(data: object) -> list[str]:
    """Return the string column names of `data`, or an empty list if it has no columns or keys."""
    names = data.columns if hasattr(data, "columns") else getattr(data, "keys", list)()
    return [name for name in names if isinstance(name, str)]


def find_person_id_columns(names: Sequence[str]) -> list[str]:
    """Return the ID columns among `names`, ignoring those whose name is ambiguous.

    A name such as ``patient`` is ambiguous, because the column may be a yes/no indicator.
    """
    return id_columns([name for name in names if normalize_column_name(name) not in _AMBIGUOUS_IDS])


def find_imputation_column(names: Sequence[str]) -> str | None:
    """Return the first of `names` that conventionally holds the imputation number, or None."""
    return next(
        (name for name in names if normalize_column_name(name) in _IMPUTATION_COLUMNS), None
    )


def is_polygenic_score_name(name: str) -> bool:
    """Return whether `name` is typical of a polygenic score, such as ``PRS`` or ``SCORE1_SUM``."""
    return bool(re.search(r"(?i)(?<![a-z])(pgs|prs|grs|polygenic)|^score\d*_(sum|avg)$", name))
