"""Load a model from a saved file, or from a table of published coefficients."""

import os
from contextlib import suppress
from pathlib import Path

from prsrecal._core.atomic_writes import as_path
from prsrecal.models import Model
from prsrecal.models.storage import read_saved_model

_TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")


def load(
    path: str | os.PathLike[str], *, survival: bool = False, decimal: str | None = None
) -> Model:
    """Read a model written by `save`, or a table of published coefficients.

    A saved model gives the same risks and intervals, bit for bit.

    Parameters
    ----------
    path : str or path
        A saved model of at most 256 MiB, nested at most 100 deep. Or a table with the columns
        ``term`` and ``coefficient``, ``hazard_ratio`` or ``odds_ratio``, with the extension .csv,
        .tsv, .txt, .xlsx or .parquet.
    survival : bool
        A table with no intercept or baseline only ranks people. This makes it a `SurvivalModel`.
    decimal : {".", ","}, optional
        A table's decimal mark, where it is unclear.

    Returns
    -------
    BinaryModel or SurvivalModel

    Raises
    ------
    InputError
        If the file is damaged, was edited, or comes from a newer release.

    Examples
    --------
    >>> import prsrecal as pr
    >>> directory = getfixture("tmp_path")
    >>> pr.save(pr.BinaryModel.from_risk("published"), directory / "model.json")
    >>> pr.load(directory / "model.json")
    BinaryModel: logit(risk) = logit(published)
    >>> _ = (directory / "paper.csv").write_text("term,coefficient\\nintercept,-6\\nage,0.05\\n")
    >>> pr.load(directory / "paper.csv")
    BinaryModel: logit(risk) = -6 + 0.05 * age
    """
    file = as_path(path)
    if file.suffix.lower() not in _TABLE_EXTENSIONS or _is_json_object(file):
        return read_saved_model(path)
    from prsrecal.files.coefficient_tables import read_published_model

    return read_published_model(file, survival, decimal)


def _is_json_object(file: Path) -> bool:
    """Return whether `file` starts with "{". `save` accepts any name, including ``model.txt``."""
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(1) == b"{"
    return False
