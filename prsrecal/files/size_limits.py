"""Limit the size of a table. Each limit is far above real use, and is checked while reading."""

from prsrecal._core.exceptions import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 100_000
MAX_LINE_BYTES = 8 * 2**20
MAX_CONTENT_BYTES = 32 * 2**30  # After decompression.
MAX_WORKBOOK_BYTES = 2**30  # After decompression.
MAX_PACKAGE_FILE_BYTES = 4 * 2**30  # A Stata, SPSS, SAS or R file is loaded into memory at once.
MAX_COMPRESSION_RATIO = 200  # Real tables have ratios of 2 to 30.
RATIO_CHECK_MIN_BYTES = 64 * 2**20  # Smaller contents may have any compression ratio.


def check_bytes(content_bytes: int, file_bytes: int, max_bytes: int | None = None) -> None:
    """Raise `InputError` if decompressed contents are too large, or too large for their file.

    `content_bytes` is compared with `max_bytes` (by default `MAX_CONTENT_BYTES`), and with
    `MAX_COMPRESSION_RATIO` times `file_bytes`, the compressed size.
    """
    max_bytes = max_bytes or MAX_CONTENT_BYTES
    if content_bytes > max_bytes:
        raise InputError(
            f"the contents are over the limit of {max_bytes / 2**30:g} GiB. Split the file."
        )
    if content_bytes > max(RATIO_CHECK_MIN_BYTES, MAX_COMPRESSION_RATIO * file_bytes):
        raise InputError(
            f"the contents expand over the limit of {MAX_COMPRESSION_RATIO} times their "
            "compressed size. If this is a real table, save it as uncompressed text."
        )


def check_shape(row_count: int = 0, column_count: int = 0) -> None:
    """Raise `InputError` if `row_count` or `column_count` exceeds its limit."""
    limits = (row_count, MAX_ROWS, "rows"), (column_count, MAX_COLUMNS, "columns")
    for count, limit, noun in limits:
        if count > limit:
            raise InputError(f"the table is over the limit of {limit:,} {noun}. Split the file.")
