"""Apply the file conventions of PLINK, pgsc_calc, PRSice and Hail."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.column_names import (
    HAIL_ID,
    ColumnNames,
    id_columns,
    is_id,
    is_identifier_name,
    list_distinct_names,
    match_column_name,
    normalize_column_name,
)
from prsrecal.files.cell_parsing import is_data_value
from prsrecal.files.raw_tables import RawTable

PEDIGREE_COLUMNS = ("SID", "PAT", "MAT")
PLINK_MISSING_CODE = -9
_CASE_CONTROL_CODES = {PLINK_MISSING_CODE, 0, 1, 2}
_SAMPLE_EXTENSIONS = (".fam", ".psam")
_PHENOTYPE_EXTENSIONS = (".pheno", ".phe")
_ALLELE_COUNT_COLUMNS = (
    *("ALLELE_CT", "NMISS_ALLELE_CT", "DENOM", "NAMED_ALLELE_DOSAGE_SUM", "CNT", "CNT2"),
)
_SCORE_SUFFIXES = ("_AVG", "_SUM")
# PRSice names a score by its p-value threshold, as Pt_0.05, or in older versions as 0.05 or 5e-08.
_SCORE_NAME_PATTERN = re.compile(r"(?i)score|pgs|prs|grs|polygenic|^pt_|^(1|0\.\d+|[\d.]+e-\d+)$")
# The counts and percentiles that scoring tools write beside a score, under a name like a score's.
_NON_SCORE_PATTERN = re.compile(r".*(denom|allelect|namedalleledosagesum|percentilemostsimilarpop)")
# Group 1 is the score's name, and group 2 is the suffix of its measure.
_MEASURE_PATTERN = re.compile(r"(.+?)(_SUM|_AVG|_Z_MostSimilarPop|_Z_norm[12])?", re.DOTALL)
_SUFFIX_RANKS = {None: 0, "_SUM": 1, "_AVG": 2}  # The lowest rank is preferred; others come last.


def _get_extension(path: Path) -> str:
    """Return the lowercase extension of `path`, ignoring a compression extension."""
    return Path(re.sub(r"\.(gz|bgz|zst|bz2|xz)$", "", path.name.lower())).suffix


def infer_plink_header(path: Path, first_row: list[str]) -> list[str] | None:
    """Return the column names that the extension of a headerless PLINK file `path` implies.

    Return None if `first_row`, the fields of its first line, is a header, or for any other file.
    """
    if not first_row or first_row[0].startswith("#") or any(map(is_id, first_row[:2])):
        return None
    extension, field_count = _get_extension(path), len(first_row)
    if extension in _SAMPLE_EXTENSIONS:
        required_names = ["FID", "IID", "PAT", "MAT", "SEX"]
        phenotype_numbers = range(1, field_count - len(required_names) + 1)
        return required_names + ["PHENO" if n == 1 else f"PHENO{n}" for n in phenotype_numbers]
    has_only_values = field_count > 2 and all(map(is_data_value, first_row[2:]))
    if extension == ".eigenvec":
        prefix = "PC"
    elif extension == ".cov" and has_only_values:
        prefix = "COV"
    elif extension in _PHENOTYPE_EXTENSIONS and has_only_values:
        prefix = "PHENO"
    else:
        return None
    return ["FID", "IID", *(f"{prefix}{number}" for number in range(1, field_count - 1))]


def find_hail_id(table: RawTable) -> list[str]:
    """Return ``["s"]`` if the first column of `table` is Hail's sample ID, and otherwise ``[]``.

    A column of that name with decimals or duplicates is taken for a score, unless the file
    declares it to be a string.
    """
    if table.column_names[0] != HAIL_ID:
        return []
    cells = [row[0] for row in table.preview_rows if any(row)]
    is_unique = bool(cells) and len(set(cells)) == len(cells)
    has_decimals = any(re.search("[.,]", cell) for cell in cells)
    return [HAIL_ID] if (is_unique and not has_decimals) or HAIL_ID in table.string_columns else []


def get_plink_missing_codes(path: Path, column_name: str) -> list[str]:
    """Return PLINK's numeric missing codes for `column_name`, if `path` is a PLINK file."""
    extension = _get_extension(path)
    if extension in _SAMPLE_EXTENSIONS:
        return ["0", "-9"] if column_name.upper() == "SEX" else []
    return ["-9"] if extension in (".cov", *_PHENOTYPE_EXTENSIONS) else []


def find_plink_categories(path: Path, names: list[str], has_hash_header: bool) -> list[str]:
    """Return the columns among `names` in which PLINK's category ``NONE`` means missing.

    These are all columns if `path` is a PLINK sample, covariate or phenotype file, and otherwise
    the phenotypes of a PLINK score file. `has_hash_header` is whether the header starts with "#".
    """
    if _get_extension(path) in (".cov", *_SAMPLE_EXTENSIONS, *_PHENOTYPE_EXTENSIONS):
        return names
    return find_plink_phenotypes(path, names, has_hash_header)


def mask_missing_category(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace PLINK's missing category ``NONE`` in `cells` with "". Only upper case matches."""
    if not pa.types.is_string(cells.type):
        return cells
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(cells), "NONE"), "", cells)


def find_plink_phenotypes(path: Path, names: list[str], has_hash_header: bool) -> list[str]:
    """Return the columns among `names` that PLINK's format for `path` defines as phenotypes.

    `has_hash_header` is whether the header starts with "#", which identifies a PLINK 2 score file
    that was renamed. The result is empty for a file that is not PLINK's.
    """
    extension = _get_extension(path)
    if extension in (*_SAMPLE_EXTENSIONS, *_PHENOTYPE_EXTENSIONS):
        candidates = names
    elif [name.upper() for name in names[:5]] == ["FID", "IID", "PHENO", "CNT", "CNT2"]:
        candidates = names[:3]  # PLINK 1.9's .profile
    elif has_hash_header or extension == ".sscore":
        candidates = _find_sscore_phenotypes(names, extension == ".sscore")
    else:
        candidates = []
    excluded = (*PEDIGREE_COLUMNS, "SEX")
    return [name for name in candidates if not is_id(name) and name.upper() not in excluded]


def _find_sscore_phenotypes(names: list[str], has_sscore_extension: bool) -> list[str]:
    """Return the columns among `names` that may be phenotypes in a PLINK 2 ``.sscore`` file.

    These are the columns before the allele counts, including IDs, and any named PHENO1, PHENO2 and
    so on. With no allele counts, the first polygenic score column is the boundary if
    `has_sscore_extension` is true; otherwise the result is empty.
    """
    upper_names = [name.upper() for name in names]
    boundary = next((i for i, name in enumerate(upper_names) if name in _ALLELE_COUNT_COLUMNS), 0)
    if not boundary:
        if not has_sscore_extension:
            return []
        score_indices = (i for i, name in enumerate(upper_names) if name.endswith(_SCORE_SUFFIXES))
        boundary = next(score_indices, 0)
    leading = [name for name in names[:boundary] if not name.upper().endswith(_SCORE_SUFFIXES)]
    return leading + [name for name in names if re.fullmatch(r"(?i)PHENO\d+", name)]


def is_generic_phenotype_file(path: Path) -> bool:
    """Return whether `path` is a .pheno or .phe file, which may not use PLINK's 1/2 coding.

    Other tools use these extensions too, with 0 for a control and 1 for a case.
    """
    return _get_extension(path) in _PHENOTYPE_EXTENSIONS


def decode_plink_phenotype(values: np.ndarray, codes: set[float]) -> np.ndarray:
    """Recode phenotype `values` by PLINK's rule, given the column's distinct `codes`.

    If all codes are in {-9, 0, 1, 2}, 1 becomes 0 (control), 2 becomes 1 (case), and the others
    become NaN. Otherwise the column is a quantitative trait, in which only -9 becomes NaN.
    """
    if codes <= _CASE_CONTROL_CODES:
        return np.select([values == 1, values == 2], [0.0, 1.0], np.nan)
    return np.where(values == PLINK_MISSING_CODE, np.nan, values)


def is_prsice_best_file(path: Path, names: list[str]) -> bool:
    """Return whether `path` or its column `names` identify PRSice's best-fitting score."""
    return _get_extension(path) == ".best" or "inregression" in map(normalize_column_name, names)


def find_sampleset_column(names: list[str]) -> str | None:
    """Return the column in `names` by which pgsc_calc marks the reference panel, or None."""
    return (
        match_column_name("sampleset", names)
        if "iid" in map(normalize_column_name, names)
        else None
    )


def find_score_name_column(names: list[str]) -> str | None:
    """Return the column in `names` that identifies each row's polygenic score, or None.

    Only pgsc_calc's long format, with a row for each person and score, has one.
    """
    keys = set(map(normalize_column_name, names))
    is_long_format = {"iid", "sum"} <= keys and keys & {"sampleset", "denom", "avg"}
    return match_column_name("PGS", names) if is_long_format else None


def format_wide_name(score: str, measure: str) -> str:
    """Return the column name for one `measure` of a polygenic `score`, with a row per person.

    It is `score` if the measure is pgsc_calc's ``SUM``, and otherwise as in ``<score>_AVG``.
    """
    return score if normalize_column_name(measure) == "sum" else f"{score}_{measure}"


def score_columns(
    table: pd.DataFrame, exclude: Sequence[str] = (), id: ColumnNames | None = None
) -> list[str]:
    """List the columns of `table` that are scores, with one column for each score.

    A numeric column is a score only if its name says so: it contains ``score``, ``PGS``, ``PRS``
    or ``GRS``, has a scoring tool's suffix such as ``_SUM``, or is one of PRSice's thresholds.
    Values cannot distinguish a score from a covariate. A score's sum is preferred to its average
    and to pgsc_calc's adjusted values.

    Parameters
    ----------
    table : DataFrame
        As `read_table` returns it.
    exclude : list of str
        Columns with another use, such as the outcome and covariates.
    id : str or list of str, optional
        The sample ID's name, if it is unusual.

    Returns
    -------
    list of str

    Examples
    --------
    >>> names = ["IID", "PHENO1", "NAMED_ALLELE_DOSAGE_SUM", "CAD_AVG", "CAD_SUM", "T2D_AVG"]
    >>> score_columns(pd.DataFrame([["a", 1, 264, 0.1, 57.8, 0.3]], columns=names))
    ['CAD_SUM', 'T2D_AVG']
    """
    names = list(table.columns)
    excluded = {match_column_name(name, names) for name in list_distinct_names(exclude)} | set(
        id_columns(table, id)
    )
    # The (rank, column) of each measure, by (file, score).
    ranked_columns: dict[tuple[str, str], list[tuple[int, str]]] = {}
    for name, dtype in table.dtypes.items():
        # `join_tables` prefixes a name that is in several files with "file:".
        file_label, _, base_name = str(name).rpartition(":")
        if name in excluded or dtype.kind not in "iuf" or is_identifier_name(base_name):
            continue
        measure_match = _MEASURE_PATTERN.fullmatch(base_name)
        if _NON_SCORE_PATTERN.fullmatch(normalize_column_name(base_name)) or not measure_match:
            continue
        score, suffix = measure_match.groups()
        if not suffix and not _SCORE_NAME_PATTERN.search(base_name):
            continue
        rank = _SUFFIX_RANKS.get(suffix, len(_SUFFIX_RANKS))
        ranked_columns.setdefault((file_label, score), []).append((rank, name))
    return [min(candidates)[1] for candidates in ranked_columns.values()]
