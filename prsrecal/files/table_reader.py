"""Read one file into data frames: select its rows and columns, and convert their cells."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from prsrecal._core.arguments import check_choice
from prsrecal._core.column_names import (
    ColumnNames,
    find_column,
    id_columns,
    is_id,
    is_identifier_name,
    list_distinct_names,
    match_column_name,
)
from prsrecal._core.exceptions import InputError, warn
from prsrecal._core.messages import make_unquoted_setting
from prsrecal.files import size_limits, value_codes
from prsrecal.files.cell_parsing import MISSING_TOKENS
from prsrecal.files.formats import genetics
from prsrecal.files.formats.compression import find_zip_member_path
from prsrecal.files.formats.format_detection import open_raw_table
from prsrecal.files.formats.layout_adapters import adapt_layout
from prsrecal.files.formats.long_scores import LongScorePivot
from prsrecal.files.header_detection import ROW_NAME_COLUMN
from prsrecal.files.labelled_columns import LabelledColumnParser, build_value_labels
from prsrecal.files.raw_tables import CellBlock, FilePath
from prsrecal.files.type_inference import ColumnParser, DeclaredType

NO_PANEL_MESSAGE = "it has no reference panel: only pgsc_calc's files mark one."
_PIVOTED_CHUNK_ROWS = 100_000  # The chunk size for a long file that was pivoted in memory.
# One command opens a file several times, so a long file's score names are cached by its status.
_SCORE_NAME_CACHE: dict[tuple[int, ...], list[str]] = {}
# A smaller file could be rewritten within the resolution of its modification time.
_MIN_CACHED_FILE_BYTES = 10 * 2**20


class _ColumnOrigin(NamedTuple):
    """The file's column that supplies a result column, and its score if the file is long."""

    file_column: str
    score: str | None = None


class TableReader:
    """A reader of one file. Call `select_columns`, and then `read_all` or `iterate_chunks`.

    A long file is pgsc_calc's output with a row for each person and score. It is pivoted to a row
    for each person, so its result has different columns from its `header`.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        id: ColumnNames | None = None,
        reference: bool = False,
        decimal: str | None = None,
        sheet: str | None = None,
        missing: value_codes.MissingCodes = (),
        codes: ColumnNames = (),
        is_join_input: bool = False,
    ) -> None:
        """Open `path` and read its header. The options are those of `read_table`.

        If `is_join_input` is true, `id`, `reference`, `missing` and `codes` may be meant for
        another file, so they are ignored where they do not apply.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected the name of a file, not a {type(path).__name__}.")
        if decimal is not None:
            check_choice("decimal", decimal, ".,")
        self.path, self._reads_panel, self._decimal_mark = Path(path), reference, decimal
        with self._add_path_to_errors():
            self.path = self.path.expanduser()
            self._raw_table = adapt_layout(open_raw_table(self.path, sheet))
            self.header = header = self._raw_table.column_names
            self.id_names = id_columns(header, id) or genetics.find_hail_id(self._raw_table)
            requested_ids = [] if is_join_input else list_distinct_names(id)
            if requested_ids and not any(match_column_name(name, header) for name in requested_ids):
                find_column(header, requested_ids[0])  # This raises, and suggests a name.
            self._sampleset_column = genetics.find_sampleset_column(header)
            self._score_name_column = genetics.find_score_name_column(header)
            if reference and not self._sampleset_column and not is_join_input:
                raise InputError(NO_PANEL_MESSAGE)
            self._missing_codes = {
                name and find_column(header, name): missing_codes
                for name, missing_codes in value_codes.parse_missing_codes(missing).items()
                if name is None or not is_join_input or match_column_name(name, header)
            }
            self._code_columns = {
                find_column(header, name)
                for name in list_distinct_names(codes)
                if not is_join_input or match_column_name(name, header)
            }
            # The extension of a zip archive's member determines which conventions apply.
            self._content_path = find_zip_member_path(self.path) or self.path
        self.unreadable_columns = self._raw_table.unreadable_columns
        self._plink_category_columns = set(
            genetics.find_plink_categories(
                self._content_path, header, self._raw_table.has_hash_header
            )
        )
        self.has_panel = self._sampleset_column is not None
        self._person_columns = [
            name for name in header if name in self.id_names or name == self._sampleset_column
        ]
        # `select_columns` sets these. None selects everything.
        self._declared_types: dict[str, DeclaredType] = {}
        self._selected_columns: dict[str, str] | None = None  # The actual name, by requested name.
        self._selected_scores: list[str] | None = None
        self._columns_to_read = header

    @contextmanager
    def _add_path_to_errors(self) -> Iterator[None]:
        """Re-raise input, decoding, memory and I/O errors as an `InputError` with the path."""
        try:
            yield
        except InputError as error:
            raise InputError(t"{self.path}: {error.message}") from error.__cause__
        except UnicodeError as error:
            raise InputError(
                f"{self.path}: its text is damaged. Save it again as UTF-8."
            ) from error
        except MemoryError as error:
            raise InputError(
                f"{self.path}: it does not fit in memory. Read fewer columns."
            ) from error
        except (OSError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or truncated ({error})"
            raise InputError(f"Cannot read {self.path}: {cause}.") from error

    @property
    def names(self) -> list[str]:
        """The names of all selectable columns.

        For a pgsc_calc file with a row per person and score, these are the names after pivoting to
        a row per person.
        """
        return list(self._column_origins)

    @cached_property
    def _column_origins(self) -> dict[str, _ColumnOrigin]:
        """A map from each selectable column's name to the file's column and polygenic score.

        The score is None except for the pivoted columns of a file with a row per person and score.
        """
        if not self._score_name_column:
            return {name: _ColumnOrigin(name) for name in self.header}
        with self._add_path_to_errors():
            scores = self._read_score_names(self._score_name_column)
        measures = [name for name in self.header if not self._is_key_column(name)]
        return {name: _ColumnOrigin(name) for name in self._person_columns} | {
            genetics.format_wide_name(score, measure): _ColumnOrigin(measure, score)
            for score in scores
            for measure in measures
        }

    def _is_key_column(self, name: str) -> bool:
        """Return whether column `name` is a person ID, or pgsc_calc's sample set or score name."""
        return name in self._person_columns or name == self._score_name_column

    def _read_score_names(self, column: str) -> list[str]:
        """Return the distinct polygenic score names in `column` of a pgsc_calc file.

        The file has a row for each person and score. The result is cached for a large text file.
        """
        stat = self.path.stat()
        cache_key = stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size, self._reads_panel
        if cache_key in _SCORE_NAME_CACHE:
            return _SCORE_NAME_CACHE[cache_key]
        parser = ColumnParser(column, "id", has_formula_escapes=True)
        scores: dict[str, None] = {}  # An ordered set.
        for block in self._iterate_blocks([column]):
            block_scores = parser.convert_block(block.cells.column(0).unique())
            scores |= dict.fromkeys(score for score in block_scores if isinstance(score, str))
            size_limits.check_shape(column_count=len(scores))
        if stat.st_size > _MIN_CACHED_FILE_BYTES and self._raw_table.separator:
            _SCORE_NAME_CACHE[cache_key] = list(scores)
        return list(scores)

    def select_columns(
        self,
        columns: ColumnNames | dict[str, str] | None,
        text: ColumnNames = (),
        numeric: ColumnNames = (),
    ) -> TableReader:
        """Restrict the result to the IDs and `columns` (None for all), and return this reader.

        A dict maps each name in the result to a column of the table. The columns in `text` and
        `numeric` must have those types.
        """
        if columns is None and not list_distinct_names(text) and not list_distinct_names(numeric):
            return self
        available = self.names
        with self._add_path_to_errors():
            declarations: dict[DeclaredType, ColumnNames] = {"text": text, "number": numeric}
            for declared_type, declared_names in declarations.items():
                for name in list_distinct_names(declared_names):
                    origin = self._column_origins[find_column(available, name)]
                    self._declared_types[origin.file_column] = declared_type
            if columns is None:
                return self
            if not isinstance(columns, dict):
                columns = {name: name for name in list_distinct_names(columns)}
            self._selected_columns = {name: name for name in self.id_names} | {
                result_name: find_column(available, name) for result_name, name in columns.items()
            }
        origins = [self._column_origins[name] for name in self._selected_columns.values()]
        required = {origin.file_column for origin in origins}
        if self._score_name_column:
            required |= {*self._person_columns, self._score_name_column}
            self._selected_scores = list({score for _, score in origins if score}) or None
        # At least one column is read, to count the rows.
        first_readable = [name for name in self.header if name not in self.unreadable_columns][:1]
        self._columns_to_read = [name for name in self.header if name in required] or first_readable
        return self

    def _iterate_blocks(self, columns: list[str]) -> Iterator[CellBlock]:
        """Yield `columns` in batches of rows, with the codes for missing values blanked.

        In a pgsc_calc file, only rows of the requested sample (cohort or reference panel) and
        scores are kept. If no row is kept, `InputError` is raised.
        """
        total_count = selected_count = 0
        file_columns = list(columns)
        if self._sampleset_column and self._sampleset_column not in columns:
            file_columns.append(self._sampleset_column)
        for cells, line_numbers in self._raw_table.iterate_blocks(file_columns):
            total_count += len(line_numbers)
            size_limits.check_shape(row_count=total_count)
            if (mask := self._build_row_mask(cells)) is not None:
                cells, line_numbers = cells.filter(mask), line_numbers[mask.to_numpy()]
            if len(line_numbers):
                selected_count += len(line_numbers)
                decoded = {name: self._decode_cells(name, cells[name]) for name in columns}
                yield CellBlock(pa.table(decoded), line_numbers)
        if not total_count:
            raise InputError("it has a header but no rows. Check that it was saved completely.")
        if not selected_count and self._reads_panel:
            raise InputError("it has no reference panel. Run pgsc_calc with --run_ancestry.")
        if not selected_count:
            raise InputError(
                t"it holds only the reference panel. Set {make_unquoted_setting('reference')} to "
                t"read that."
            )

    def _build_row_mask(self, cells: pa.Table) -> pa.ChunkedArray | None:
        """Return the mask of rows of `cells` to keep from a pgsc_calc file, or None to keep all.

        A row is kept if it is in the requested sample (the cohort or the reference panel) and is
        for a selected polygenic score.
        """
        mask = None
        if self._sampleset_column:
            samplesets = pc.utf8_lower(_convert_to_trimmed_text(cells[self._sampleset_column]))
            mask = pc.equal(pc.equal(samplesets, "reference"), bool(self._reads_panel))
        if self._selected_scores:
            scores = _convert_to_trimmed_text(cells[self._score_name_column])
            is_selected = pc.is_in(scores, pa.array(self._selected_scores))
            mask = is_selected if mask is None else pc.and_(mask, is_selected)
        return mask

    def _decode_cells(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Replace missing-value codes in the `cells` of column `name` with "" or null.

        The codes come from the `missing` argument, PLINK's conventions and value labels such as
        "N/A". ID columns are unchanged.
        """
        if self._is_key_column(name) or is_id(name):
            return cells
        codes = [*self._missing_codes.get(None, ()), *self._missing_codes.get(name, ())]
        codes += genetics.get_plink_missing_codes(self._content_path, name)
        labels = self._raw_table.value_labels.get(name, {})
        # A missing code can also be given by its label, and a label such as "N/A" means missing.
        lowercase_codes = set(map(str.lower, codes))
        codes += [
            str(code)
            for code, text in labels.items()
            if text.strip().lower() in lowercase_codes
            or (text.strip() in MISSING_TOKENS and text.strip() and name not in self._code_columns)
        ]
        if name in self._plink_category_columns:
            cells = genetics.mask_missing_category(cells)
        return value_codes.mask_missing_codes(cells, codes) if codes else cells

    def _get_declared_type(self, name: str) -> DeclaredType:
        """Return how the column `name` must be read: "id", "text", "number", or "any" to infer it.

        This follows from the `text` and `numeric` arguments, the file's schema or the name itself.
        """
        if self._is_key_column(name):
            return "id"
        if name in self._declared_types:
            return self._declared_types[name]
        if name in (ROW_NAME_COLUMN, *genetics.PEDIGREE_COLUMNS) or is_id(name):
            return "id"
        is_text = is_identifier_name(name) or name in self._raw_table.string_columns
        return "text" if is_text else "any"

    def _create_parsers(self) -> list[ColumnParser]:
        """Create a parser, which infers the type and converts the cells, for each column to read.

        Warn if the file holds PRSice's best-fitting score, whose performance is optimistic.
        """
        table = self._raw_table
        if genetics.is_prsice_best_file(self._content_path, self.header):
            warn(
                f"{self.path} holds PRSice's best-fitting score, whose threshold was tuned on "
                "these people's outcomes. Its performance in them is optimistic: use other people."
            )
        phenotypes = genetics.find_plink_phenotypes(
            self._content_path, self.header, table.has_hash_header
        )
        parsers: list[ColumnParser] = []
        for name in self._columns_to_read:
            declared_type = self._get_declared_type(name)
            has_labels = name in table.value_labels and name not in self._code_columns
            if has_labels and declared_type != "id":
                labels = build_value_labels(table.value_labels[name])
                parsers.append(
                    LabelledColumnParser(name, declared_type, table.position_noun, labels=labels)
                )
                continue
            parser = ColumnParser(
                name,
                declared_type,
                table.position_noun,
                has_formula_escapes=table.separator is not None,
                is_plink_phenotype=name in phenotypes,
            )
            parsers.append(parser)
        return parsers

    def _exclude_unreadable_columns(self) -> None:
        """Raise `InputError` if an unreadable column is selected by name. Otherwise skip it."""
        for name, reason in self.unreadable_columns.items():
            if name not in self._columns_to_read:
                continue
            problem = f"column {name!r} {reason}"
            remedy = "To use it, save it as a column of numbers or text."
            if self._selected_columns is not None or self._columns_to_read == [name]:
                raise InputError(f"{problem}. {remedy}")
            warn(f"{self.path}: {problem}, so it is not read. {remedy}")
            self._columns_to_read = [other for other in self._columns_to_read if other != name]

    def _finalize_parser(self, parser: ColumnParser) -> None:
        """Infer the type of the column of `parser`, after it has scanned every row.

        Also decide whether PLINK's phenotype coding (1 control, 2 case) applies, and warn if such a
        column seems to be coded 0/1.
        """
        warning = parser.infer_dtype(
            lambda mark: self._decimal_mark or self._raw_table.infer_decimal_mark(mark)
        )
        if warning:
            warn(t"{self.path}: {warning}")
        codes = parser.phenotype_codes
        if genetics.is_generic_phenotype_file(self._content_path):
            parser.is_plink_phenotype &= 2 in codes and codes <= {1, 2}
        if parser.is_plink_phenotype and codes - {genetics.PLINK_MISSING_CODE} == {0, 1}:
            warn(
                f"{self.path}: {parser.name!r} holds 0 and 1 but no 2. In PLINK's files 0 is "
                "missing and 1 a control; if 1 is a case here, give the outcome in a plain table."
            )

    def _scan_blocks(self, parsers: list[ColumnParser]) -> Iterator[CellBlock]:
        """Yield each batch of rows after the column `parsers` have scanned it for type inference.

        After the last batch, each parser infers its column's type.
        """
        for block in self._iterate_blocks(self._columns_to_read):
            for parser in parsers:
                parser.scan_block(block.cells[parser.name].combine_chunks(), block.line_numbers)
            yield block
        for parser in parsers:
            self._finalize_parser(parser)

    def _build_frame(self, columns: dict[str, np.ndarray], row_count: int) -> pd.DataFrame:
        """Build a data frame of the selected `columns`, under the names that the caller requested.

        `row_count` sets the number of rows only if no column is selected.
        """
        # Without an explicit dtype, pandas 3 converts value labels to plain strings.
        values: dict[str, np.ndarray | pd.Series] = columns | {
            name: pd.Series(columns[name], dtype=columns[name].dtype, copy=False)
            for name in columns.keys() & self._raw_table.value_labels.keys()
        }
        if self._selected_columns is not None:
            values = {alias: values[name] for alias, name in self._selected_columns.items()}
        return pd.DataFrame(values, index=None if values else range(row_count), copy=False)

    def _pivot_blocks(
        self,
        parsers: list[ColumnParser],
        first_pass: Iterable[CellBlock],
        second_pass: Iterable[CellBlock],
    ) -> pd.DataFrame:
        """Pivot pgsc_calc's rows, one for each person and polygenic score, to a row per person.

        `first_pass` and `second_pass` must yield the same batches of rows: the first identifies the
        people and scores, and the second supplies the values, which `parsers` convert.
        """
        parser_by_name = {parser.name: parser for parser in parsers}
        person_parsers = [parser_by_name.pop(name) for name in self._person_columns]
        pivot = LongScorePivot(person_parsers, parser_by_name.pop(str(self._score_name_column)))
        for block in first_pass:
            pivot.index_block(block)
        converters = {
            name: partial(_convert_cells, parser) for name, parser in parser_by_name.items()
        }
        return self._build_frame(pivot.build_columns(second_pass, converters), row_count=0)

    def read_all(self) -> pd.DataFrame:
        """Read every row of the selected columns into one data frame."""
        with self._add_path_to_errors():
            self._exclude_unreadable_columns()
            blocks = self._iterate_blocks(self._columns_to_read)
            if self._score_name_column:
                parsers = self._create_parsers()
                return self._pivot_blocks(parsers, self._scan_blocks(parsers), blocks)
            arrays: dict[str, list[pa.Array]] = {name: [] for name in self._columns_to_read}
            line_number_arrays = []
            for block in blocks:
                line_number_arrays.append(block.line_numbers)
                for name, cells in zip(self._columns_to_read, block.cells.columns, strict=True):
                    arrays[name] += cells.chunks
            line_numbers, columns = np.concatenate(line_number_arrays), {}
            for parser in self._create_parsers():
                cells = pa.concat_arrays(arrays.pop(parser.name))
                parser.scan_block(cells, line_numbers)
                self._finalize_parser(parser)
                columns[parser.name] = _convert_cells(parser, cells)
            return self._build_frame(columns, len(line_numbers))

    def _has_several_scores(self) -> bool:
        """Return whether the file has a row per person and score, and several scores are read."""
        if not self._score_name_column:
            return False
        scores = self._selected_scores or {
            origin.score for origin in self._column_origins.values() if origin.score
        }
        return len(scores) > 1

    def iterate_chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the result of `read_all` in chunks, after a first pass that infers the types."""
        if self._has_several_scores():  # One person's rows are then in different blocks.
            table = self.read_all()
            for start in range(0, len(table), _PIVOTED_CHUNK_ROWS):
                yield table.iloc[start : start + _PIVOTED_CHUNK_ROWS].copy()
            return
        with self._add_path_to_errors():
            self._exclude_unreadable_columns()
            parsers, start = self._create_parsers(), 0
            for _ in self._scan_blocks(parsers):
                pass
            for block in self._iterate_blocks(self._columns_to_read):
                if self._score_name_column:
                    chunk = self._pivot_blocks(parsers, [block], [block])
                else:
                    cells = block.cells.combine_chunks()
                    columns = {
                        parser.name: _convert_cells(parser, cells[parser.name].chunk(0))
                        for parser in parsers
                    }
                    chunk = self._build_frame(columns, len(block.line_numbers))
                chunk.index = pd.RangeIndex(start, start + len(chunk))
                start += len(chunk)
                yield chunk


def _convert_to_trimmed_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` as strings without surrounding whitespace, with "" for null."""
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def _convert_cells(parser: ColumnParser, cells: pa.Array) -> np.ndarray:
    """Convert `cells` with `parser`, and recode them if the column is a PLINK phenotype.

    PLINK's 1 (control) and 2 (case) become 0 and 1, and its missing codes become NaN.
    """
    values = parser.convert_block(cells)
    if parser.is_plink_phenotype and values.dtype.kind in "iuf":
        return genetics.decode_plink_phenotype(values, parser.phenotype_codes)
    return values
