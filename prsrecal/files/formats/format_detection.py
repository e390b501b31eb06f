"""Detect a file's format from its extension or first bytes, and open it."""

from pathlib import Path

from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.formats import statistical_packages, typed_formats
from prsrecal.files.formats.compression import ZIP_SIGNATURE, find_zip_member_path
from prsrecal.files.formats.delimited import open_delimited_text
from prsrecal.files.formats.workbook import open_workbook
from prsrecal.files.raw_tables import RawTable

_FEATHER_SIGNATURE = b"ARROW1\0\0"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # An xls workbook, or an encrypted xlsx workbook.
_PARQUET_SIGNATURE = b"PAR1\x15"  # The fifth byte excludes text whose header starts with "PAR1".


def open_raw_table(path: Path, sheet: str | None) -> RawTable:
    """Open the file or Parquet directory at `path`. `sheet` applies only to a workbook."""
    if path.is_dir():
        return typed_formats.open_parquet_directory(path)
    if path.exists() and not path.is_file():
        raise InputError(
            "it is not an ordinary file. Give a file's name; save a pipe to one first."
        )
    file_bytes = path.stat().st_size
    size_limits.check_bytes(file_bytes, file_bytes)
    if path.suffix.lower() in statistical_packages.PACKAGE_EXTENSIONS:
        return statistical_packages.open_statistical_package_file(path)
    with path.open("rb") as file:
        signature = file.read(len(_FEATHER_SIGNATURE))
    if signature.startswith(ZIP_SIGNATURE) and not find_zip_member_path(path):
        return open_workbook(path, sheet)
    if signature.startswith(_OLE_SIGNATURE):
        raise InputError("it is an old or password-protected workbook. Save it as xlsx or CSV.")
    if signature == _FEATHER_SIGNATURE:
        return typed_formats.open_feather_file(path)
    if signature.startswith(_PARQUET_SIGNATURE):
        return typed_formats.open_parquet_file(path)
    return open_delimited_text(path)
