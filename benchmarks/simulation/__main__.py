"""Run simulation studies and print their figures."""

import argparse
from pathlib import Path

from benchmarks.simulation import (
    along,
    assumptions,
    baselines,
    context,
    coverage,
    date_checks,
    gusto,
    hard_intervals,
    improvement,
    imputation,
    many_scores,
    many_terms,
    pooling,
    repeated_people,
    resampling,
    shrinkage,
    source_checks,
    stability,
    unseen_levels,
    verdicts,
)

STUDIES = {
    "assumptions": assumptions.STUDY,
    "baselines": baselines.STUDY,
    "stability": stability.STUDY,
    **verdicts.STUDIES,
    **coverage.STUDIES,
    **hard_intervals.STUDIES,
    "imputation": imputation.STUDY,
    "context": context.STUDY,
    **along.STUDIES,
    **improvement.STUDIES,
    "many-terms": many_terms.STUDY,
    "many-scores": many_scores.STUDY,
    "added": shrinkage.ADDED_PREDICTORS_STUDY,
    "resampling": resampling.STUDY,
    "held-out-slope": resampling.HELD_OUT_SLOPE_STUDY,
    "shrinkage": shrinkage.STUDY,
    "pooling": pooling.STUDY,
    "date-checks": date_checks.STUDY,
    **repeated_people.STUDIES,
    **source_checks.STUDIES,
    "unseen-levels": unseen_levels.STUDY,
}


def main(arguments: list[str] | None = None) -> None:
    """Run the studies that the command-line `arguments` select, and print a table for each."""
    parser = argparse.ArgumentParser("python -m benchmarks.simulation", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--study", nargs="+", choices=[*STUDIES, "gusto"], help="default: all that have their data"
    )
    add_argument("--draws", type=int, help="draws in each cell; default: as in docs/validation.md")
    add_argument("--jobs", type=int, default=1, help="processes; the figures do not depend on it")
    add_argument(
        "--only", default="", help="run the cells whose label contains this, such as cox,weights"
    )
    add_argument(
        "--keep", type=Path, help="a directory of cached draws; empty it when the code changes"
    )
    add_argument("--gusto", type=Path, help="the GUSTO-I table, with the columns named in gusto.py")
    options = parser.parse_args(arguments)
    default_names = [*STUDIES, "gusto"] if options.gusto else list(STUDIES)
    study_names = options.study or default_names
    if "gusto" in study_names and (not options.gusto or options.only):
        parser.error("the gusto study requires --gusto and does not accept --only")
    for name in study_names:
        if name == "gusto":
            table = gusto.run_study(options.gusto, options.draws, options.jobs)
        else:
            cache_directory = options.keep and options.keep / name
            table = STUDIES[name].run(options.draws, options.jobs, options.only, cache_directory)
        if len(table):
            print(
                f"\n{name}\n{table.to_string(na_rep='', float_format='{:.4g}'.format)}", flush=True
            )


if __name__ == "__main__":
    main()
