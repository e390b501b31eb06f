"""The published schema and formulas describe the files that `save` writes."""

import json
from pathlib import Path

import jsonschema
import pandas as pd
import pytest

import prsrecal as pr
from prsrecal.models.storage import build_json_schema
from tests.saved_models import generate
from tests.support import manual_risk_formulas

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "model.schema.json").read_text(encoding="utf-8"))


def load_and_save_model(version, name, output_directory):
    """Load a stored model, save it in `output_directory`, and return the parsed JSON."""
    pr.save(
        pr.load(generate.DIRECTORIES[version] / f"{name}.json"), output_directory / "model.json"
    )
    return json.loads((output_directory / "model.json").read_text(encoding="utf-8"))


def test_the_published_schema_is_current():
    """To update it, run ``python -m tests.saved_models.generate``."""
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert build_json_schema() == SCHEMA


@pytest.mark.parametrize(("version", "name"), generate.STORED_MODELS)
def test_files_follow_the_schema_and_the_formulas(version, name, tmp_path):
    content = load_and_save_model(version, name, tmp_path)
    jsonschema.validate(content, SCHEMA)
    expected = generate.read_expected_risks(version, name)["risk"]
    for person, risk in zip(
        pd.DataFrame(generate.PREDICTION_DATA).to_dict("records"), expected, strict=True
    ):
        start = person["age"] if name in generate.AGE_SCALE_MODELS else 0
        actual = manual_risk_formulas.compute_manual_risk(
            content["model"], person, start, start + 4
        )
        assert actual == pytest.approx(
            risk, rel=3e-4 if content["model"].get("competing") else 1e-9
        )


def iter_kinds(content):
    """Yield the `kind` of every object nested in the JSON value `content`."""
    if isinstance(content, dict):
        yield content.get("kind")
    for child in content.values() if isinstance(content, dict) else content:
        if isinstance(child, dict | list):
            yield from iter_kinds(child)


def test_every_kind_has_a_stored_file_and_a_formula(tmp_path):
    schema_kinds = {
        definition.get("properties", {}).get("kind", {}).get("const")
        for definition in SCHEMA["$defs"].values()
    }
    stored_kinds = {
        kind
        for pair in generate.STORED_MODELS
        for kind in iter_kinds(load_and_save_model(*pair, tmp_path))
    }
    page = (DOCS / "saved-models.md").read_text(encoding="utf-8")
    assert schema_kinds <= stored_kinds
    assert [kind for kind in filter(None, schema_kinds) if f"| `{kind}` |" not in page] == []
