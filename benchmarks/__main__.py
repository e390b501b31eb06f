"""Time prsrecal: ``python -m benchmarks [TABLE ...]``."""

import argparse
import os
import platform
import sys
import warnings

from benchmarks import against_peers, breadth, compiled_peers, growth, scaling

PEER_TABLES = {
    "compiled": ("Against compiled peers", compiled_peers.generate_jobs),
    "peers": ("Against peers", against_peers.generate_large_jobs),
    "small": ("Small cohorts", against_peers.generate_small_jobs),
}
"""The title and job generator of each table that compares prsrecal with other packages."""
STANDALONE_TABLES = {
    "growth": growth.report_growth,
    "breadth": breadth.report_library_jobs,
    "commands": breadth.report_commands,
    "scaling": scaling.report_scaling,
}
"""The function that prints each table that times prsrecal alone."""
TABLE_NAMES = (*PEER_TABLES, *STANDALONE_TABLES)


def main() -> None:
    """Print the tables named on the command line, and fail if a peer's answer disagrees."""
    choices = ", ".join(TABLE_NAMES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {choices}")
    parser.add_argument("--only", default="", help="run the jobs whose name contains this text")
    parser.add_argument("--no-peers", action="store_true", help="time prsrecal alone")
    options = parser.parse_args()
    if unknown_names := set(options.tables) - set(TABLE_NAMES):
        parser.error(f"TABLE must be one of {choices}; got {', '.join(sorted(unknown_names))}")
    selected_names = options.tables or TABLE_NAMES

    warnings.simplefilter("ignore")
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
    all_agree = True
    for name, (title, generate_jobs) in PEER_TABLES.items():
        if name in selected_names:
            all_agree &= against_peers.compare_with_peers(
                title, generate_jobs(), options.only, include_peers=not options.no_peers
            )
    for name, report_table in STANDALONE_TABLES.items():
        if name in selected_names:
            report_table(options.only)
    if not all_agree:
        sys.exit(
            "A peer's answer differs by more than its tolerance; see the rows marked disagree."
        )


if __name__ == "__main__":
    main()
