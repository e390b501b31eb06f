"""Read a table at once or in chunks. Both use `TableReader`, so they give the same values."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from prsrecal._core.column_names import ColumnNames, find_column, id_columns
from prsrecal.files.raw_tables import FilePath
from prsrecal.files.table_reader import TableReader
from prsrecal.files.value_codes import MissingCodes

__all__ = ["find_column", "id_columns", "read_chunks", "read_table"]


def read_table(
    path: FilePath,
    columns: ColumnNames | None = None,
    *,
    id: ColumnNames | None = None,
    text: ColumnNames = (),
    numeric: ColumnNames = (),
    reference: bool = False,
    decimal: str | None = None,
    sheet: str | None = None,
    missing: MissingCodes = (),
    codes: ColumnNames = (),
) -> pd.DataFrame:
    """Read a table of people from a scoring tool, a statistics package or a spreadsheet.

    The format is recognised from the contents: delimited or space-aligned text (also gzip, zstd,
    xz and zip), xlsx, Feather or Parquet, also as a directory. Files of Stata, SPSS, SAS and R are
    recognised by their extensions, and need the extra ``formats``.

    Numbers are exact and IDs stay text. Case-control phenotypes in PLINK's
    own files become 0, 1 and NaN. A long pgsc_calc file becomes a row for each person, with each
    score's sum under the score's name and its other measures as ``<score>_AVG`` and so on.

    Parameters
    ----------
    path : str or path
        The file.
    columns : list of str, optional
        Read only these and the IDs. Names are matched as by `find_column`, and the result uses
        the spellings given here.
    id : str, optional
        The sample ID's column, if its name is unusual.
    text : list of str
        Columns to keep as text, such as centres ``01`` and ``02``. ``NA`` is still missing.
    numeric : list of str
        Columns in which anything but a number, true, false or a missing value is an error.
    reference : bool
        Return pgsc_calc's reference panel, which is otherwise left out, instead of the cohort.
    decimal : {".", ","}, optional
        The decimal mark, for columns that could be read either way, such as ``1,234``.
    sheet : str, optional
        The sheet of a workbook that holds several tables.
    missing : list or dict
        Further values that mean missing, such as ``[-3, "Prefer not to answer"]``, in every
        column but the IDs. A dict gives them by column.
    codes : list of str
        Columns of a Stata, SPSS or R file to read as their numeric codes. Otherwise a code that
        has a value label is read as that label.

    Returns
    -------
    DataFrame

    Raises
    ------
    InputError
        If the file is unreadable, ambiguous or over a limit.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "cohort.csv"
    >>> _ = path.write_text("My cohort\\n\\nID;risk;age\\n001;12,5%;61\\nNA;n/a;58\\n")
    >>> read_table(path)
        ID   risk  age
    0  001  0.125   61
    1   NA    NaN   58
    """
    reader = TableReader(
        path, id=id, reference=reference, decimal=decimal, sheet=sheet, missing=missing, codes=codes
    )
    return reader.select_columns(columns, text, numeric).read_all()


def read_chunks(
    path: FilePath,
    columns: ColumnNames | None = None,
    *,
    text: ColumnNames = (),
    numeric: ColumnNames = (),
    **options: Any,
) -> Iterator[pd.DataFrame]:
    """Read a table a few megabytes at a time.

    The file is checked to its end before the first chunk, so every chunk has the same types and
    together they equal `read_table`'s result. Memory does not grow with the file, with one
    exception: several scores from a long pgsc_calc file are held in memory, because one person's
    rows are in different chunks.

    Parameters
    ----------
    path, columns, text, numeric, **options
        As for `read_table`.

    Yields
    ------
    DataFrame
        At least one chunk, indexed by row position in the complete table.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "scores.tsv"
    >>> _ = path.write_text("IID\\tPRS\\tage\\n007\\t0.5\\t61\\n")
    >>> [chunk.to_dict("list") for chunk in read_chunks(path, ["prs"])]
    [{'IID': ['007'], 'prs': [0.5]}]
    """
    return TableReader(path, **options).select_columns(columns, text, numeric).iterate_chunks()
