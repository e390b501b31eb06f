"""The reader opens xz, zip and Feather files, within the size limits."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from prsrecal.errors import InputError
from prsrecal.files import read_chunks, read_table, size_limits

NAMES = ["a.csv.xz", "a.zip", "a.feather"]
TABLE = pd.DataFrame({"IID": ["001", "1"], "pgs": [0.25, np.nan]})


def write_compressed(table, path):
    """Write `table` to `path`, in the format that the extension of `path` names."""
    if path.suffix == ".feather":
        table.to_feather(path, compression="zstd")
    else:
        table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_the_table_round_trips_unless_the_file_is_truncated(tmp_path, name):
    path = write_compressed(TABLE, tmp_path / name)
    assert_frame_equal(read_table(path), TABLE)
    assert_frame_equal(pd.concat(read_chunks(path)), TABLE)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"truncated|not a readable"):
        read_table(path)


@pytest.mark.parametrize("name", NAMES)
def test_the_compression_ratio_is_limited(tmp_path, monkeypatch, name):
    path = write_compressed(pd.DataFrame({"pgs": np.zeros(200_000, int)}), tmp_path / name)
    monkeypatch.setattr(size_limits, "RATIO_CHECK_MIN_BYTES", 10**5)
    with pytest.raises(InputError, match="over the limit"):
        read_table(path)


def test_a_zip_archive_needs_one_member_whose_extension_applies(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "download.zip", "w") as archive:
        archive.writestr("data/a.fam", "f a 0 0 1 1\nf b 0 0 2 2\n")
        archive.writestr("__MACOSX/data/._a.fam", "")
    assert read_table(path)["PHENO"].tolist() == [0, 1]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "id\n1\n")
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(path)
