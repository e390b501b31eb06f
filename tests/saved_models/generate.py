"""Write a saved file for each kind of model, and its expected risks.

``python -m tests.saved_models.generate`` adds the files that the current format lacks, and
writes its schema. Existing files are never overwritten, because they represent users' saved files.
"""

import json
from pathlib import Path

import pandas as pd

import prsrecal as pr
from prsrecal.models.formula import parse_formula
from prsrecal.models.storage import VERSION, build_json_schema
from prsrecal.models.term_classes import Column, Limited
from tests.support.analyses import (
    SURVIVAL_OUTCOME,
    build_family_estimator,
    build_family_outcome,
    build_source_models,
    simulate_analysis_cohort,
)

PREDICTION_DATA = {
    "x1": [-1.0, 0.5],
    "x2": [0.3, -2.0],
    "marker": [1.0, 0.0],
    "pc": [0.5, -0.5],
    "pgs": [3.01, 2.98],
    "risk": [0.02, 0.4],
    "smoking": ["never", "current"],
    "sex": ["F", "M"],
    "site": ["west", "north"],
    "stage": [1, 3],
    "age": [48.5, 53.0],
}
ADDED_TERMS = [pr.terms.between("x2", 0), pr.terms.power(pr.terms.clip("marker", -2, 2), 2)]
VERSION_1_BUILDERS = {
    "published": lambda data: build_source_models()["terms"],
    "one-horizon": lambda data: build_source_models()["one horizon"],
    "survival-table": lambda data: build_source_models()["table"],
    "incidence": lambda data: build_source_models()["incidence"],
    "logistic": lambda data: build_family_estimator(
        "logistic", "spline", build_source_models()["risk"], add=ADDED_TERMS
    ).fit(data, "y"),
    "exponential": lambda data: build_family_estimator("exponential", periods=[2]).fit(
        data, SURVIVAL_OUTCOME
    ),
    "weibull": lambda data: build_family_estimator(
        "weibull", source=build_source_models()["piecewise"]
    ).fit(data, SURVIVAL_OUTCOME),
    "cox-competing": lambda data: build_family_estimator("cox").fit(
        data, build_family_outcome("cox", event="status", cause=1)
    ),
    "pooled-groups": lambda data: pr.ByGroup(build_family_estimator("logistic"), "site").fit(
        data, "y"
    ),
    "separate-groups": lambda data: pr.ByGroup(build_family_estimator("cox"), "sex", "none").fit(
        data, SURVIVAL_OUTCOME
    ),
}


VERSION_2_BUILDERS = {
    "cox-ages": lambda data: build_family_estimator(
        "cox", source=build_source_models()["no baseline"]
    ).fit(data, build_family_outcome("cox", time="exit", entry="age")),
    "limited": lambda data: pr.SurvivalModel.from_coefficients(
        {Limited(Column("age"), 40, 80): 0.02, parse_formula("x2 >= 0.3")[0]: 0.5},
        baseline_survival={4: 0.95},
        subdistribution=True,
    ),
    "context": lambda data: pr.ByContext(
        build_family_estimator("logistic"), [pr.genetic_distance(["pc", "x2"], data), "sex"]
    ).fit(data, "y"),
    "cox-steps": lambda data: build_family_estimator("cox", baseline="steps").fit(
        data, SURVIVAL_OUTCOME
    ),
    "pooled-effects": lambda data: pr.ByGroup(
        build_family_estimator("cox", add="marker"), "site"
    ).fit(data, SURVIVAL_OUTCOME),
}
AGE_SCALE_MODELS = ("incidence", "cox-ages")
DIRECTORIES = {version: Path(__file__).with_name(f"version-{version}") for version in (1, 2)}
STORED_MODELS = [(1, name) for name in VERSION_1_BUILDERS] + [
    (2, name) for name in VERSION_1_BUILDERS | VERSION_2_BUILDERS
]


def predict_risks(name, model):
    """Predict for `PREDICTION_DATA` from the `model` called `name`, with intervals if fitted."""
    window = {"horizon": 4, "start": "age" if name in AGE_SCALE_MODELS else None}
    window = window if isinstance(model, pr.SurvivalModel) else {}
    return pd.DataFrame(model.predict(PREDICTION_DATA, interval=model.fit is not None, **window))


def read_expected_risks(version, name):
    """Read the stored risks of the model `name` in format `version`."""
    return (
        pd.read_csv(DIRECTORIES[version] / "risks.csv", index_col="model").loc[name].dropna(axis=1)
    )


if __name__ == "__main__":
    output_directory = DIRECTORIES[VERSION]
    output_directory.mkdir(exist_ok=True)
    for name, build_model in (VERSION_1_BUILDERS | VERSION_2_BUILDERS).items():
        if not (path := output_directory / f"{name}.json").exists():
            model_or_result = build_model(simulate_analysis_cohort(300))
            pr.save(model_or_result, path)
            table = predict_risks(name, getattr(model_or_result, "model", model_or_result))
            table = table.reindex(columns=["risk", "lower", "upper"]).set_axis([name] * 2)
            risks_path = output_directory / "risks.csv"
            table.to_csv(risks_path, mode="a", header=not risks_path.exists(), index_label="model")
    schema = Path(__file__).parents[2] / "docs" / "model.schema.json"
    schema.write_text(json.dumps(build_json_schema(), indent=1) + "\n", encoding="utf-8")
