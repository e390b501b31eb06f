"""``prsrecal combine``."""

from pathlib import Path
from typing import Annotated

import typer

import prsrecal as pr
from prsrecal.cli.command import define_option, define_switch, print_to_stderr
from prsrecal.cli.options.output_options import OUTPUT, check_outputs


def combine(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL", help="Each site's saved fit.", show_default=False),
    ],
    *,
    out: Annotated[Path, define_option(OUTPUT, "Save the model.", "FILE")],
    mean_interval: Annotated[
        bool,
        define_switch(OUTPUT, "Intervals for the typical site, not a new one.", "--mean-interval"),
    ] = False,
) -> None:
    """Make one model from the same update at several sites.

    \b
    Each site has run the same fit with --out:
      prsrecal combine north.json south.json west.json --out all.json
    """
    check_outputs([out], paths)
    models = {str(path): pr.load(path) for path in paths}
    model = pr.combine(models, "mean" if mean_interval else "new site")
    pr.save(model, out)
    print_to_stderr(f"Wrote {out}")
    typer.echo(model.equation())
