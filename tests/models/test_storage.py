"""Earlier format versions load, and a corrupted file never loads as a different model."""

import json
import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import prsrecal as pr
from prsrecal.models import storage
from tests.saved_models import generate
from tests.support.analyses import (
    SURVIVAL_OUTCOME,
    assert_tables_close,
    build_binary_source,
    build_family_estimator,
    simulate_analysis_cohort,
)

VERSION_1_DIRECTORY = generate.DIRECTORIES[1]


@pytest.mark.parametrize(("version", "name"), generate.STORED_MODELS)
def test_stored_model_predicts_expected_risks(version, name):
    actual = generate.predict_risks(name, pr.load(generate.DIRECTORIES[version] / f"{name}.json"))
    assert_tables_close(actual, generate.read_expected_risks(version, name), 1e-12)


@cache
def fit_example_model():
    """Fit the Cox model that these tests save."""
    return (
        build_family_estimator("cox", add="sex")
        .fit(simulate_analysis_cohort(100), SURVIVAL_OUTCOME)
        .model
    )


@pytest.fixture
def path(tmp_path):
    pr.save(fit_example_model(), tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda raw: b"", "damaged"),
        (lambda raw: raw[: len(raw) // 2], "damaged"),
        (lambda raw: b"\x80\x04\x95" + raw, "damaged"),
        (lambda raw: b'{"a": 1}', "not a model"),
        (lambda raw: raw.replace(b'"version": 2', b'"version": 99'), "newer release.*Upgrade"),
        (lambda raw: raw.replace(b'"x1"', b'"x2"'), "edited"),
        (lambda raw: raw.replace(b'"horizon": 4.0', b'"horizon": NaN'), "damaged"),
        (lambda raw: raw.replace(b'"linear"', b'"python"'), "damaged at model"),
        (lambda raw: b"[" * 101 + b"]" * 101, "nested more than 100"),
        (lambda raw: b"[" * 10**6, "nested more than 100"),
    ],
)
def test_corrupted_file_is_rejected(path, corrupt, message):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(pr.InputError, match=f"model.json.*{message}"):
        pr.load(path)


def test_oversized_file_is_rejected(path):
    os.truncate(path, storage.MAX_BYTES + 1)
    with pytest.raises(pr.InputError, match="over the limit of 256 MiB"):
        pr.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_ignores_json_formatting_and_encoding(path, encoding):
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent="\t")
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert pr.load(path) == fit_example_model()


def test_save_rejects_model_above_max_depth(path):
    term = "x1"
    for _ in range(storage.MAX_DEPTH):
        term = pr.terms.clip(term, 0)
    with pytest.raises(pr.InputError, match="too deeply nested"):
        pr.save(pr.BinaryModel.from_logit(term), path)
    assert pr.load(path) == fit_example_model()


def test_failed_write_preserves_existing_file_and_removes_temporary_file(path, monkeypatch):
    def raise_disk_full(self, text, **_):
        self.write_bytes(text[:20].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(pr.InputError, match="No space left"):
        pr.save(build_binary_source(), path)
    assert list(path.parent.iterdir()) == [path]
    assert pr.load(path) == fit_example_model()


@pytest.mark.parametrize(
    "name", ["", "absent/model.json", "x" * 300], ids=["directory", "absent", "long"]
)
def test_invalid_path_is_rejected(tmp_path, name):
    with pytest.raises(pr.InputError, match="Cannot write"):
        pr.save(fit_example_model(), tmp_path / name)
    with pytest.raises(pr.InputError, match="Cannot read"):
        pr.load(tmp_path / name)


def iter_entries(content):
    """Yield a (container, key) pair for every entry nested in the JSON value `content`."""
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content)):
            yield content, key
            yield from iter_entries(content[key])


JSON_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
JSON_VALUES |= st.sampled_from([[], {}, [[]], 10**400])


@settings(max_examples=120)
@given(name=st.sampled_from(list(generate.VERSION_1_BUILDERS)), choices=st.data())
def test_mutated_file_loads_unchanged_or_is_rejected(tmp_path_factory, name, choices):
    original, path = (
        VERSION_1_DIRECTORY / f"{name}.json",
        tmp_path_factory.getbasetemp() / "mutated.json",
    )
    content = json.loads(original.read_bytes())
    entries = list(iter_entries(content))
    container, key = entries[choices.draw(st.integers(0, len(entries) - 1))]
    change = choices.draw(st.sampled_from(["replace", "delete", "byte"]))
    if change == "replace":
        container[key] = choices.draw(JSON_VALUES)
    elif change == "delete":
        del container[key]
    raw = bytearray(json.dumps(content).encode())
    if change == "byte":
        raw[choices.draw(st.integers(0, len(raw) - 1))] = choices.draw(st.integers(0, 255))
    path.write_bytes(raw)
    try:
        loaded = pr.load(path)
    except pr.InputError:
        return
    assert loaded == pr.load(original)


def test_saved_model_loads_with_txt_extension(tmp_path):
    pr.save(fit_example_model(), tmp_path / "model.txt")
    assert pr.load(tmp_path / "model.txt") == fit_example_model()


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({}, None),
        ({"weights": "weight"}, "weights"),
        ({"prevalence": 0.1, "matched": False}, "prevalence"),
    ],
)
def test_migration_infers_weighting_from_version_1_outcome(design, expected, path):
    data = simulate_analysis_cohort(100).rename(columns={"y": "weights='w'"})
    result = build_family_estimator("logistic").fit(data, pr.Binary("weights='w'", **design))
    pr.save(result, path)
    content = json.loads(path.read_text())
    assert content["model"]["fit"].pop("weighted_by") == expected
    del content["model"]["origin"]
    content |= {"version": 1, "checksum": storage._compute_checksum(content["model"])}
    path.write_text(json.dumps(content))
    assert pr.load(path) == result.model
