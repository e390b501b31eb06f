"""Invalid input exits with code 2 and one line that names flags, and modifies no file."""

from pathlib import Path

import pytest

RISK = "cohort.csv --risk published_risk --outcome disease"
TIMED = "gbsg.csv --time years --event event"
PREDICT = "predict cohort.csv --model published.json"
BUILD = "build --out m.json"
CASES = {
    "fit cohort.csv --outcome disease": "--risk, --logit or --score COL, or --model",
    "fit cohort.csv --score pgs": "Name the outcome",
    "fit cohort.csv --score pgs --time age": "Name the outcome",
    "fit none.csv --score pgs --outcome disease": "Cannot read none.csv",
    "fit cohort.csv --score pgs --outcome diseas": "Did you mean 'disease'?",
    "fit cohort.csv --score sex --outcome disease": "'sex'",
    "fit cohort.csv --risk pgs --outcome disease": "between 0 and 1",
    "fit cohort.csv --risk disease --outcome disease": "--clip 1e-6.",
    "fit cohort.csv --score disease --outcome disease": "--firth",
    "fit cohort.csv --model gbsg.csv --outcome disease": "term and coefficient",
    "fit cohort.csv --model rotterdam.json --outcome disease": "Give --time and --event",
    f"fit {RISK} --score pgs": "--risk and --score are different sources",
    f"fit {RISK} --risk published_risk": "given twice",
    f"fit {RISK} --risk true_risk --firth": "--firth cannot be used with several",
    f"fit {RISK} --method slop": "--method slop is not known. Did you mean 'slope'?",
    f"fit {RISK} --family cox": "--family cox needs follow-up",
    f"fit {RISK} --horizon 0": "--horizon cannot be used with --outcome",
    f"fit {RISK} --prevalence 4": "--prevalence must be",
    f"fit {RISK} --pcs 4": "--pcs cannot be used without a score",
    f"fit {RISK} --knots 4": "--knots is for --method spline",
    f"fit {RISK} --periods 4": "--periods cannot",
    f"fit {RISK} --shrink 0": "nothing to shrink: use --method revise",
    f"fit {RISK} --entry-level 0.05": "--entry-level",
    f"fit {RISK} --alpha 0.1": "without --closed-test",
    f"fit {RISK} --pooling none": "without --by",
    f"fit {RISK} --categorical site": "not a new predictor",
    f"fit {RISK} --seed 0": "--seed cannot be used without resampling",
    f"fit {RISK} --folds 1": "--folds must be",
    f"fit {RISK} --folds 3 --jobs 0": "--jobs must be",
    f"fit {RISK} --folds 3 --bootstrap 9": "Choose one",
    f"fit {RISK} --title Ours": "without --report",
    f"fit {RISK} --min-count -1": "--min-count must be",
    f"fit {RISK} --thresholds 10": "between 0 and 1",
    f"fit {RISK} --sheet one": "--sheet cannot",
    f"fit {RISK} --ignore-family-id": "nothing is joined",
    f"fit {RISK} --decimal x": "--decimal x is not known",
    f"fit {RISK} --out ./cohort.csv": "would replace cohort.csv",
    f"fit {RISK} --out x --report x": "would replace x",
    f"fit {RISK} --out no/m.json": "no directory",
    f"fit {RISK} --report .": "not an ordinary file",
    f"fit {RISK} --plot p.bmp": ".png",
    f"fit {TIMED} --risk risk5": "--risk needs --horizon",
    f"fit {TIMED} --score nodes --prevalence 0.1": "--prevalence cannot",
    f"fit {TIMED} --score nodes --firth": "--firth cannot",
    f"fit {TIMED} --score nodes --family weibull": "needs --family cox",
    f"fit {TIMED} --score nodes --date-order dmy": "--date-order cannot",
    f"fit {TIMED} --score nodes --folds 3": "Give --horizon",
    f"fit {TIMED} --score nodes --horizon 50 --out m.json": "past the longest follow-up",
    f"fit {TIMED} --model rotterdam.json --out rotterdam.json": "would replace",
    f"assess {RISK} --jobs 2": "without --bootstrap",
    f"assess {TIMED} --model rotterdam.json": "Give --horizon",
    f"{PREDICT} --out cohort.csv": "would replace",
    f"{PREDICT} --out published.json": "would replace",
    f"{PREDICT} --out r.doc": "Cannot tell the format",
    f"{PREDICT} --out r.csv --until 80": "--until cannot",
    f"{PREDICT} --out r.csv --horizon 5": "Leave out --horizon",
    f"{PREDICT} --out r.csv --level 0.9": "without --interval",
    f"{PREDICT} --out r.csv --interval": "no covariance",
    "predict gbsg.csv --model rotterdam.json --out r.csv": "Give --horizon",
    "predict gbsg.csv --model rotterdam.json --out r.csv --horizon x": "takes numbers",
    "predict gbsg.csv cohort.csv --model rotterdam.json --out r.csv": "Set --id",
    "screen cohort.csv --outcome disease --scores 'x*' --out s.csv": "No column matches",
    "screen cohort.csv --outcome disease --scores sex --out s.csv": "No score could be fitted",
    f"{BUILD} --score pgs --mean-risk 0.1": "--ratio-per-sd",
    f"{BUILD} --score pgs --ratio-per-sd 2": "--mean-risk or --rates",
    f"{BUILD} --score pgs --ratio-per-sd 2 --mean-risk 0.1 --pcs 4": "--pcs cannot",
    f"{BUILD} --risk r --mean-risk 0.1": "Give FILE",
    f"{BUILD} --risk r --rates incidence.csv": "--rates cannot",
    "demo --out cohort.csv": "Cannot create the directory",
}


def read_directory_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", CASES)
def test_invalid_command_is_rejected_without_writing(run, command):
    before = read_directory_contents()
    message = run.get_error(command)
    assert message.startswith("Error: ")
    assert CASES[command] in message
    assert read_directory_contents() == before


def test_repeated_single_value_option_is_rejected(run):
    assert "is given 2 times" in run(f"fit {RISK} --by sex --by site", code=2).stderr


def test_outputs_and_settings_are_checked_before_the_files_are_read(run):
    command = "fit absent.csv --risk r --outcome y"
    assert "no directory" in run.get_error(f"{command} --out no/m.json")
    assert "--knots" in run.get_error(f"{command} --knots 4")


def test_text_in_numeric_predictor_is_rejected(run, cohort):
    cohort.assign(age=cohort.age.mask(cohort.age < 42, "<42")).to_csv("cohort.csv", index=False)
    assert "'age' holds numbers, but also '<42'" in run.get_error(f"fit {RISK} --add age")


@pytest.mark.parametrize(
    ("text", "flags", "remedy"),
    [
        ("id,s,y\na,1,0\na,2,1\n", "--outcome y", "--repeat-ids"),
        ('s\ty\n"1,234"\t0\n"2,345"\t1\n', "--outcome y", "--decimal"),
        (
            "s,y,a,b\n1,1,01/02/2020,03/04/2021\n",
            "--event y --start-date a --end-date b",
            "--date-order",
        ),
    ],
)
def test_ambiguous_file_error_names_the_flag(run, text, flags, remedy):
    Path("t.txt").write_text(text)
    assert remedy in run.get_error(f"fit t.txt --score s {flags}")


def test_column_names_are_not_translated_to_flags(run, cohort):
    name = "{`time`} method=1"
    cohort.assign(**{name: 0}).to_csv("cohort.csv", index=False)
    message = run.get_error(f"fit cohort.csv --risk '{name}' --outcome disease")
    assert f"{name!r} holds 0" in message
    assert "--clip 1e-6" in message
