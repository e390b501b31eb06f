"""Read many scores from their files in batches, so that they need not all fit in memory."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from prsrecal._core.column_names import ColumnNames, list_distinct_names
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting
from prsrecal.files.formats.genetics import score_columns
from prsrecal.files.raw_tables import FilePath
from prsrecal.files.table_joins import Joined, join_tables, other_columns

MAX_BATCH_CELLS = 50_000_000
"""The maximum number of score values in memory at once: 400 MB as float64."""


class ScoreFiles:
    """A cohort whose scores are read from their files on demand. Pass it to `screen` as the data.

    Parameters
    ----------
    paths : path or list of paths
        The files that hold the cohort and its scores.
    joined : Joined
        The result of `join_tables` for these files, with the outcome, covariates and groups.
    scores : list of str, optional
        Names, or patterns such as ``PGS*``. The default is every column that `score_columns`
        recognises by its name.
    **options
        The options that were passed to `join_tables`.

    Attributes
    ----------
    scores : list of str
        The names of the chosen scores.

    Examples
    --------
    >>> import prsrecal as pr
    >>> path = getfixture("tmp_path") / "cohort.csv"
    >>> pr.datasets.simulated_cohort(2000).to_csv(path, index=False)
    >>> data = ScoreFiles(path, pr.join_tables(path, ["disease"]), ["pgs", "*_risk"])
    >>> sorted(pr.screen(data.scores, data, "disease").index)
    ['clinical_risk', 'pgs', 'published_risk', 'true_risk']
    """

    def __init__(
        self,
        paths: FilePath | Sequence[FilePath],
        joined: Joined,
        scores: ColumnNames | None = None,
        **options: Any,
    ) -> None:
        """Resolve `scores` among the unread columns of `paths`, and read the first batch."""
        self._cohort, self._paths, self._options = joined.table, paths, options
        self._id_names = joined.ids
        max_file_rows = max(step.remaining + step.unused for step in joined.flow)
        self._scores_per_batch = max(MAX_BATCH_CELLS // max_file_rows, 1)
        self._batch = self._cohort[[]]
        header_options = {name: options[name] for name in ("id", "sheet") if name in options}
        unread_columns = other_columns(paths, list(self._cohort.columns), **header_options)
        if scores is None:
            self.scores = score_columns(pd.DataFrame(columns=unread_columns, dtype=float))
        else:
            matches = []
            for pattern in list_distinct_names(scores):
                matches += _expand_pattern(pattern, unread_columns)
            self.scores = list_distinct_names(matches)
        require(
            self.scores,
            t"No column is named like a score, as PGS000018 and CAD_SUM are. Name the scores in "
            t"{Setting('scores')}, where '*' selects every column that has no other use.",
        )
        # Read one score, so that a faulty file raises here and is not reported as a score's error.
        self[self.scores[0]]

    @property
    def columns(self) -> list[str]:
        """The names of the cohort's columns, without the scores."""
        return list(self._cohort.columns)

    def __getitem__(self, name: str) -> pd.Series:
        """Return the cohort's column `name`, or else read the score of that name."""
        return self._cohort[name] if name in self._cohort else self._read_score(name)

    def _read_score(self, name: str) -> pd.Series:
        """Return the column of the polygenic score `name`, with one value per cohort row.

        If it is not in memory, it and the next scores are read, replacing the cached batch.
        """
        if name not in self._batch:
            self._batch = self._cohort[[]]  # Release the previous batch first.
            start = self.scores.index(name)
            names = self.scores[start : start + self._scores_per_batch]
            joined = join_tables(self._paths, names, **self._options)
            self._batch = self._align_to_cohort(joined.table)
        return self._batch[name]

    def _align_to_cohort(self, batch: pd.DataFrame) -> pd.DataFrame:
        """Return the score table `batch` with the cohort's rows, matched by ID; NaN if absent.

        In a file with one row per person and score, different scores can cover different people.
        """
        cohort_ids, batch_ids = self._cohort[self._id_names], batch[self._id_names]
        if not self._id_names or cohort_ids.equals(batch_ids):
            return batch
        unique_rows = batch[~batch_ids.duplicated()]
        aligned = cohort_ids.merge(unique_rows, how="left", on=self._id_names)
        return aligned.set_axis(cohort_ids.index)


def _expand_pattern(pattern: str, names: list[str]) -> list[str]:
    """Return the `names` that match the glob `pattern`, ignoring case; no match is an error.

    A pattern without ``*`` or ``?`` is returned as the only element, unchecked.
    """
    if not set(pattern) & set("*?"):
        return [pattern]
    matches = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
    require(matches, t"No column matches {pattern!r}. Check {Setting('scores')}.")
    return matches
