"""Convert a numeric column that has value labels to its labels, or to numbers."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.categorical import format_level, normalize_synonym
from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Text
from prsrecal._core.value_labels import ValueLabel, describe_non_numeric_labels, is_yes_no
from prsrecal.files.cell_parsing import MISSING_TOKENS
from prsrecal.files.type_inference import ColumnParser


def build_value_labels(texts: Mapping[float, str]) -> dict[float, ValueLabel]:
    """Convert `texts`, a file's map from numeric code to label text, to `ValueLabel` objects.

    A text that several codes share gets the code appended, as in "Other (3)". Empty texts are
    dropped.
    """
    texts = {code: " ".join(text.split()) for code, text in texts.items()}
    counts = Counter(text for text in texts.values() if text not in MISSING_TOKENS)
    return {
        code: ValueLabel(f"{text} ({format_level(code)})" if counts[text] > 1 else text, code)
        for code, text in texts.items()
        if text
    }


def _is_redundant(label: ValueLabel) -> bool:
    """Return whether `label` only restates its code, as 1 = Yes and 5 = "5" do."""
    return normalize_synonym(label) == format_level(label.code)


@dataclass
class LabelledColumnParser(ColumnParser):
    """The conversion of a numeric column whose codes have `labels`, which never drops a label.

    The column is numeric only if its labels say nothing that the numbers do not.
    """

    labels: Mapping[float, ValueLabel] = field(default_factory=dict)
    _label_counts: Counter[ValueLabel] = field(default_factory=Counter)
    _unlabelled_count: int = 0
    # The value that replaces each code, or None if the column is converted as if it had no labels.
    _replacements: Mapping[float, float | ValueLabel] | None = None

    def scan_block(self, cells: pa.Array, line_numbers: np.ndarray) -> None:
        """Count the numeric `cells` that have each value label, and those that have none.

        `cells` is one batch of the column's rows, and is also scanned for type inference.
        `line_numbers` are their positions in the file, for messages.
        """
        super().scan_block(cells, line_numbers)
        if pa.types.is_string(cells.type):  # Dates and non-numeric strings are not codes.
            return
        self._unlabelled_count += len(cells) - cells.null_count
        is_labelled = pc.is_in(
            cells.cast(pa.float64(), safe=False), pa.array(self.labels, "double")
        )
        for entry in pc.value_counts(cells.filter(is_labelled)).to_pylist():
            self._label_counts[self.labels[entry["values"]]] += entry["counts"]
            self._unlabelled_count -= entry["counts"]

    def infer_dtype(self, resolve_mark: Callable[[str], str | None]) -> Text | None:
        """Decide whether the column is read as its value labels or as numbers.

        Return a warning if an undeclared column mixes labels with unlabelled numbers, and otherwise
        None. A column that was declared numeric raises `InputError` if it holds a label other than
        yes, no or its own code. `resolve_mark` returns the file's decimal mark for ambiguous
        numbers.
        """
        super().infer_dtype(resolve_mark)
        informative_labels = {
            label: count for label, count in self._label_counts.items() if not _is_redundant(label)
        }
        is_fully_labelled = bool(self._label_counts) and not self._unlabelled_count
        if self.declared_type == "number" and informative_labels:
            if not (is_fully_labelled and is_yes_no(self._label_counts)):
                raise InputError(describe_non_numeric_labels(self.name, informative_labels))
            self._replacements = {
                label.code: float(normalize_synonym(label)) for label in self._label_counts
            }
        elif informative_labels:
            self._replacements = self.labels
            if not is_fully_labelled and self.declared_type == "any":
                return describe_non_numeric_labels(self.name, informative_labels)
        elif is_fully_labelled and self.declared_type != "number":
            # The type does not depend on whether a label such as "Refused" occurs in this file.
            has_informative_label = not all(map(_is_redundant, self.labels.values()))
            self._replacements = self.labels if has_informative_label else None
        return None

    def convert_block(self, cells: pa.Array) -> np.ndarray:
        """Convert the numeric codes in `cells` as `infer_dtype` decided, with NaN where missing.

        Either each code that has a value label is replaced by that label, or all values are
        numbers.
        """
        if self._replacements is None:
            return super().convert_block(cells)
        indices, codes = pd.factorize(cells.to_numpy(zero_copy_only=False))
        convert_unlabelled = format_level if self.declared_type == "text" else float
        values = [self._replacements.get(code, convert_unlabelled(code)) for code in codes]
        dtype = float if self.declared_type == "number" else object
        return np.array([*values, np.nan], dtype)[indices]
