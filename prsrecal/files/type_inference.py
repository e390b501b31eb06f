"""Infer the type of a column, and convert its cells to exact values.

The type depends on the whole column. A `ColumnParser` therefore scans every block, then infers the
type, and only then converts, so that a streamed file and a fully loaded one give equal values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.exceptions import InputError
from prsrecal._core.messages import Setting, Text, make_unquoted_setting
from prsrecal.files.cell_parsing import (
    ARROW_PROBE_SIZE,
    INTEGER_PATTERN,
    MAX_QUOTED_LENGTH,
    MISSING_TOKENS,
    NUMBER_PATTERNS,
    NUMERIC_MISSING_TOKENS,
    cast_to_string,
    convert_to_numpy,
    find_first_true,
    match_all_cells,
    normalize_numbers,
    remove_formula_escapes,
    trim_and_mask,
    try_cast,
)

type DeclaredType = Literal["any", "id", "text", "number"]
"""The type that the caller, the file or the column's name requires. "any" means infer it."""
type _ExampleKey = Literal["non_numeric", "decimal_comma", "ambiguous_mark", "percent", "above_one"]

_ONE = pa.scalar(1.0)
# PLINK has four case-control codes, so this many distinct values identify a quantitative trait.
_MAX_PHENOTYPE_CODES = 10


class _ParsedBlock(NamedTuple):
    """The `numbers` that were parsed from `cells` with `decimal_mark` during a scan."""

    cells: pa.Array
    decimal_mark: str
    numbers: pa.Array


@dataclass
class ColumnParser:
    """The type inference and conversion of one column.

    Call `scan_block` on every block, then `infer_dtype` once, then `convert_block` on every block.
    """

    name: str
    declared_type: DeclaredType = "any"
    position_noun: str = "line"  # "line" or "row", for messages
    has_formula_escapes: bool = False
    is_plink_phenotype: bool = False

    # `scan_block` accumulates these.
    # The decimal marks under which every cell is a number.
    candidate_marks: set[str] = field(default_factory=lambda: {".", ","})
    is_integer: bool = True
    is_boolean: bool = True
    has_missing: bool = False
    numeric_count: int = 0
    non_numeric_count: int = 0
    phenotype_codes: set[float] = field(default_factory=set)
    # The first cell of each category, with its position, as a message quotes it.
    examples: dict[_ExampleKey, str] = field(default_factory=dict)
    _last_parsed: _ParsedBlock | None = None  # Avoids parsing one block twice.

    # `infer_dtype` sets these.
    inferred_type: Literal["text", "boolean", "number"] = "text"
    decimal_mark: str = "."

    def scan_block(self, cells: pa.Array, line_numbers: np.ndarray) -> None:
        """Accumulate the evidence for the column's type from `cells`, one batch of its rows.

        This counts numeric and non-numeric cells, and records missing values and possible decimal
        marks. `cells` holds strings, or numbers from a file such as Parquet. `line_numbers` are
        their positions in the file, for the example cells that messages quote.
        """
        if self.declared_type in ("id", "text"):
            return
        if not pa.types.is_string(cells.type):
            self.candidate_marks &= {"."}
            self.is_integer &= pa.types.is_integer(cells.type)
            self._record_numbers(cells)
            return
        trimmed, floats, mark = _parse_plain_floats(cells)
        if floats is None:
            self._scan_with_regexes(trimmed, line_numbers)
            return
        integers = try_cast(trimmed, pa.int64())
        self._last_parsed = _ParsedBlock(cells, mark, floats if integers is None else integers)
        self._record_numbers(floats)
        if integers is None:
            self.is_integer &= match_all_cells(trimmed, INTEGER_PATTERN)
            self._update_candidate_marks(trimmed, mark, line_numbers)
        if "above_one" not in self.examples:
            self._record_example("above_one", trimmed, pc.greater(floats, _ONE), line_numbers)

    def _update_candidate_marks(self, cells: pa.Array, mark: str, line_numbers: np.ndarray) -> None:
        """Rule out the decimal mark other than `mark`, unless `cells` are numbers under both.

        `mark` is the "." or "," with which `cells` were parsed. An ambiguous cell such as 1,234,
        and one with a decimal comma, are recorded with their `line_numbers` for error messages.
        """
        other_mark = "," if mark == "." else "."
        is_ambiguous = other_mark in self.candidate_marks and match_all_cells(
            cells, NUMBER_PATTERNS[other_mark]
        )
        if is_ambiguous:
            has_mark = pc.match_substring(cells, mark)
            self._record_example("ambiguous_mark", cells, has_mark, line_numbers)
        else:
            self.candidate_marks.discard(other_mark)
        if mark == "," and "decimal_comma" not in self.examples:
            has_comma = pc.match_substring(cells, ",")
            self._record_example("decimal_comma", cells, has_comma, line_numbers)

    def _record_numbers(self, numbers: pa.Array) -> None:
        """Record for type inference how many `numbers` are present, and whether any is null.

        Any number rules out a boolean column. A PLINK phenotype's distinct values are also kept.
        """
        self.has_missing |= numbers.null_count > 0
        self.numeric_count += len(numbers) - numbers.null_count
        self.is_boolean &= numbers.null_count == len(numbers)
        self._record_phenotype_codes(numbers)

    def _record_phenotype_codes(self, numbers: pa.Array) -> None:
        """Add distinct `numbers` to `phenotype_codes`, if the column is a PLINK phenotype.

        The distinct values later distinguish case-control coding from a quantitative trait.
        """
        if self.is_plink_phenotype and len(self.phenotype_codes) < _MAX_PHENOTYPE_CODES:
            codes = pc.unique(numbers.drop_null())[:_MAX_PHENOTYPE_CODES].to_pylist()
            self.phenotype_codes |= {code for code in codes if not np.isnan(code)}

    def _scan_with_regexes(self, cells: pa.Array, line_numbers: np.ndarray) -> None:
        """Accumulate the evidence for the column's type from `cells` that are not plain numbers.

        These may be text, percentages or numbers with thousands separators. Each regex is applied
        to the distinct values only. `line_numbers` locates the example cells that messages quote.
        """
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary

        def record_example(key: _ExampleKey, distinct_mask: pa.Array) -> None:
            """Keep, for messages, the first cell of the kind `key`, such as "percent".

            `distinct_mask` marks the distinct values that are of that kind.
            """
            if key not in self.examples and pc.any(distinct_mask).as_py():
                self._record_example(key, cells, distinct_mask.take(encoded.indices), line_numbers)

        matches = {
            mark: pc.match_substring_regex(distinct, pattern)
            for mark, pattern in NUMBER_PATTERNS.items()
        }
        is_numeric = pc.or_(matches["."], matches[","])
        numeric_count = pc.sum(is_numeric.take(encoded.indices), min_count=0).as_py()
        self.numeric_count += numeric_count
        self.non_numeric_count += len(cells) - cells.null_count - numeric_count
        self.has_missing |= cells.null_count > 0
        self.is_boolean &= match_all_cells(distinct, "(?i)^(true|false)$")
        self.is_integer &= match_all_cells(distinct, INTEGER_PATTERN)
        self.candidate_marks &= {mark for mark in matches if pc.all(matches[mark]).as_py()}
        record_example("non_numeric", pc.invert(is_numeric))
        record_example("decimal_comma", pc.and_not(matches[","], matches["."]))
        if len(self.candidate_marks) == 2:
            record_example("ambiguous_mark", pc.match_substring_regex(distinct, "[.,]"))
        if self.candidate_marks:
            numbers = normalize_numbers(distinct, self._preferred_mark).cast(pa.float64())
            is_percent = pc.ends_with(distinct, "%")
            record_example("percent", is_percent)
            record_example("above_one", pc.and_not(pc.greater(numbers, _ONE), is_percent))
            self._record_phenotype_codes(numbers)

    @property
    def _preferred_mark(self) -> str:
        """The decimal mark to use: "." if every cell so far is a number under it, or else ","."""
        return "." if "." in self.candidate_marks else ","

    def _record_example(
        self, key: _ExampleKey, cells: pa.Array, mask: pa.Array, line_numbers: np.ndarray
    ) -> None:
        """Keep the first of `cells` that `mask` selects, with its line number, for messages.

        `key` is the kind of cell, such as "non_numeric". An earlier example of that kind is kept.
        """
        if key not in self.examples and (index := find_first_true(mask)) is not None:
            cell = cells[index].as_py()[:MAX_QUOTED_LENGTH]
            self.examples[key] = f"{cell!r} on {self.position_noun} {line_numbers[index]}"

    def infer_dtype(self, resolve_mark: Callable[[str], str | None]) -> Text | None:
        """Set `inferred_type` and `decimal_mark` from the scans, and return a warning or None.

        `resolve_mark` is called only if every value is ambiguous, like 1,234. It receives the
        punctuation in those values, and returns the file's decimal mark, or None if it is unknown.
        """
        if self.declared_type in ("id", "text"):
            return None
        if self.is_boolean and self.non_numeric_count:
            self.inferred_type = "boolean"
            return None
        if not self.candidate_marks:
            return self._check_non_numeric_cells()
        if "percent" in self.examples and "above_one" in self.examples:
            raise InputError(
                f"column {self.name!r} holds {self.examples['percent']} but "
                f"{self.examples['above_one']}. Write every value with a % sign, or none."
            )
        self.decimal_mark = self._choose_decimal_mark(resolve_mark)
        self.inferred_type = "number"
        return None

    def _check_non_numeric_cells(self) -> str | None:
        """Return a warning if a text column is mostly numeric. Raise if it was declared numeric."""
        if self.declared_type != "number" and self.numeric_count <= self.non_numeric_count:
            return None
        example = self.examples.get("non_numeric")
        example = example or f"{self.examples.get('decimal_comma')} among decimal points"
        cause = f"column {self.name!r} holds {example}, which is not a number"
        if self.declared_type == "number":
            raise InputError(
                t"{cause}. Correct it, or declare it in {Setting('missing')} if it means that."
            )
        return f"{cause}, so the column is read as text. Correct it if you need numbers."

    def _choose_decimal_mark(self, resolve_mark: Callable[[str], str | None]) -> str:
        """Return the column's decimal mark, "." or ",".

        If its values could be read either way, like 1,234, `resolve_mark` receives their
        punctuation and returns the file's decimal mark. If that is None, `InputError` is raised.
        """
        example = self.examples.get("ambiguous_mark")
        if len(self.candidate_marks) < 2 or example is None:
            return self._preferred_mark
        mark = resolve_mark("," if "," in example else ".")
        if mark is None:
            raise InputError(
                t"column {self.name!r} holds {example}, which could have a decimal mark or a "
                t"thousands separator. Set {make_unquoted_setting('decimal')} to '.' or ','.",
            )
        return mark

    def convert_block(self, cells: pa.Array) -> np.ndarray:
        """Convert one block of `cells` to the inferred type. Every block gets the same dtype."""
        if self.inferred_type == "number":
            values = self._parse_numbers(cells).to_numpy(zero_copy_only=False, writable=True)
        elif self.inferred_type == "boolean":
            lowercase = pc.utf8_lower(trim_and_mask(cells, NUMERIC_MISSING_TOKENS))
            values = convert_to_numpy(pc.equal(lowercase, "true"))
            values = values.astype(object) if self.has_missing else values
        else:
            values = self._convert_text(cells)
        self._last_parsed = None
        return values

    def _parse_numbers(self, cells: pa.Array) -> pa.Array:
        """Parse `cells` as int64 if the column is all integers, none missing; else as float64."""
        is_int64 = self.is_integer and self.numeric_count and not self.has_missing
        target_type = pa.int64() if is_int64 else pa.float64()
        if not pa.types.is_string(cells.type):
            return cells.cast(target_type, safe=False)
        # Try the cheapest method first: the scan's result, a cast, a cast after trimming.
        parsed, numbers = self._last_parsed, None
        if parsed and parsed.cells is cells and parsed.decimal_mark == self.decimal_mark:
            if parsed.numbers.type == target_type:
                numbers = parsed.numbers
            elif not is_int64:
                numbers = parsed.numbers.cast(target_type, safe=False)
        elif self.decimal_mark == ".":
            numbers = try_cast(cells, target_type)
        if numbers is not None:
            return numbers
        trimmed = trim_and_mask(cells, NUMERIC_MISSING_TOKENS)
        if self.decimal_mark == "." and (numbers := try_cast(trimmed, target_type)) is not None:
            return numbers
        return normalize_numbers(trimmed, self.decimal_mark).cast(target_type)

    def parse_ids(self, cells: pa.Array) -> pa.Array:
        """Return `cells` as trimmed ID strings. Only an empty cell is null; ``NA`` is an ID."""
        cells = trim_and_mask(cast_to_string(cells), [""])
        return remove_formula_escapes(cells) if self.has_formula_escapes else cells

    def _convert_text(self, cells: pa.Array) -> np.ndarray:
        """Convert ID or text `cells` to an object array of strings, with NaN where missing."""
        if self.declared_type == "id":
            return convert_to_numpy(self.parse_ids(cells))
        encoded = cast_to_string(cells).dictionary_encode(null_encoding="encode")
        labels = pc.replace_substring(encoded.dictionary, "\u00a0", " ")
        labels = trim_and_mask(labels, MISSING_TOKENS)
        if self.has_formula_escapes:
            labels = remove_formula_escapes(labels)
        return convert_to_numpy(labels)[encoded.indices.to_numpy()]


def _parse_plain_floats(cells: pa.Array) -> tuple[pa.Array, pa.Array | None, str]:
    """Cast string `cells` to floats, allowing missing tokens and decimal commas.

    Return the cells (trimmed and masked, if that was necessary), the floats (None if the cast
    fails), and the decimal mark that was used.
    """
    floats = try_cast(cells, pa.float64())
    if floats is None or pc.any(pc.is_nan(floats)).as_py():
        cells = trim_and_mask(cells, NUMERIC_MISSING_TOKENS)
        floats = try_cast(cells, pa.float64())
    if (
        floats is None
        and match_all_cells(cells[:ARROW_PROBE_SIZE], NUMBER_PATTERNS[","])
        and match_all_cells(cells, "^[^.]*$")
    ):
        return cells, try_cast(pc.replace_substring(cells, ",", "."), pa.float64()), ","
    return cells, floats, "."
