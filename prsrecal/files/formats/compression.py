"""Open the decompressed contents of a gzip, zstd, bzip2, xz or zip file."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from prsrecal._core.exceptions import InputError

ZIP_SIGNATURE = b"PK\x03\x04"
_XZ_SIGNATURE = b"\xfd7zXZ\x00"
_ARROW_CODEC_BY_SIGNATURE = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bz2"}
# `zipfile` bounds the output of one read only for these methods, and the size limits rely on that.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ZIP_ENCRYPTION_FLAG = 1
_WORKBOOK_MEMBER = "[Content_Types].xml"  # An xlsx workbook is a zip archive with this member.


def _find_only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the only file in `archive`, ignoring directories and macOS's hidden files."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(("._", ".DS_Store"))
    ]
    if len(members) != 1:
        raise InputError(f"the zip archive holds {len(members)} files. Extract the one to read.")
    if members[0].compress_type not in _ZIP_METHODS or members[0].flag_bits & _ZIP_ENCRYPTION_FLAG:
        raise InputError("the zip archive is encrypted or does not use Deflate. Extract its file.")
    return members[0]


def find_zip_member_path(path: Path) -> Path | None:
    """Return the name of the only file in the zip archive at `path`.

    Return None if `path` is a workbook, a damaged archive, or not an archive.
    """
    if path.is_file():
        with path.open("rb") as file, suppress(zipfile.BadZipFile):
            if file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE:
                archive = zipfile.ZipFile(file)
                if _WORKBOOK_MEMBER not in archive.namelist():
                    return Path(_find_only_member(archive).filename)
    return None


@contextmanager
def open_decompressed(file: IO[bytes]) -> Iterator[Any]:
    """Yield a binary stream of the contents of `file`, which is `file` itself if uncompressed."""
    first_bytes = file.read(len(_XZ_SIGNATURE))
    file.seek(0)
    try:
        if first_bytes == _XZ_SIGNATURE:
            with lzma.open(file) as xz_stream:
                yield xz_stream
        elif first_bytes.startswith(ZIP_SIGNATURE):
            with (
                zipfile.ZipFile(file) as archive,
                archive.open(_find_only_member(archive)) as member,
            ):
                yield member
        else:
            codecs = (
                codec
                for signature, codec in _ARROW_CODEC_BY_SIGNATURE.items()
                if first_bytes.startswith(signature)
            )
            codec = next(codecs, None)
            yield pa.CompressedInputStream(file, codec) if codec else file
    except (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is damaged or truncated ({error}). Copy it again.") from error
