"""Decompress and decode a text file into blocks of complete UTF-8 lines."""

import codecs
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from prsrecal._core.exceptions import InputError
from prsrecal.files import size_limits
from prsrecal.files.formats.compression import open_decompressed

BLOCK_BYTES = 4 * 2**20
"""The number of decompressed bytes that are read at once. It sets the size of a chunk."""
_MAX_EXTENSION_BYTES = 4096  # The limit on extending a block to reach a character boundary.
_MAX_ASCII_BYTE = 127
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_TEXT_MESSAGE = (
    "it is not a table in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or xlsx. "
    "If it is a compressed file of another format, extract it."
)


def _iterate_decompressed_blocks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed contents of `path`, in blocks that do not split a character."""
    with path.open("rb") as file, open_decompressed(file) as stream:
        total_bytes = 0
        while block := stream.read(BLOCK_BYTES):
            # Extend to an ASCII byte, two bytes at a time so that UTF-16 stays aligned.
            extension = b""
            while (
                (extension or block)[-1] > _MAX_ASCII_BYTE
                and len(extension) < _MAX_EXTENSION_BYTES
                and (next_bytes := stream.read(2))
            ):
                extension += next_bytes
            total_bytes += len(block) + len(extension)
            size_limits.check_bytes(total_bytes, file.tell())
            yield block + extension


def _iterate_utf8_blocks(path: Path) -> Iterator[bytes]:
    """Yield the contents of `path` as UTF-8. The first non-ASCII block determines the encoding."""
    blocks = _iterate_decompressed_blocks(path)
    for block in blocks:
        if block.isascii():
            yield block
            continue
        # A one-byte sample selects the first encoding that decodes the block. With a larger one,
        # the library's language model prefers Windows-1252 for UTF-8 that contains "−0.5".
        detected = from_bytes(block, steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
        if detected is None:
            raise InputError(_NOT_TEXT_MESSAGE)
        for text in codecs.iterdecode(chain([block], blocks), detected.encoding):
            yield text.replace("\ufeff", "").encode()


def iterate_line_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of complete lines from `path`, as (number of the first line, UTF-8 bytes).

    Every line ends in a line feed, whichever terminator the file uses.
    """
    line_number, partial_line = 1, b""
    for block in _iterate_utf8_blocks(path):
        if b"\0" in block:
            raise InputError(_NOT_TEXT_MESSAGE)
        text, pending_return = partial_line + block, b""
        if b"\r" in text:
            if text.endswith(b"\r"):  # Its line feed may be in the next block.
                text, pending_return = text[:-1], b"\r"
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = text.rfind(b"\n") + 1
        first_line_bytes = text.find(b"\n") if end else len(text)
        if first_line_bytes > size_limits.MAX_LINE_BYTES:
            raise InputError(
                f"line {line_number} is over the limit of {size_limits.MAX_LINE_BYTES / 2**20:g} "
                "MiB. Check that this is a table with a line for each person."
            )
        text, partial_line = text[:end], text[end:] + pending_return
        if text:
            yield line_number, text
            line_number += count_lines(text)
    if last_line := partial_line.rstrip(b"\r\x1a"):  # 0x1A is the DOS end-of-file marker.
        yield line_number, last_line + b"\n"


def count_lines(text: bytes) -> int:
    """Return the number of line feeds in `text`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
