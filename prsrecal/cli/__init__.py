"""The command line. It reads files, calls the library and prints; it holds no statistics.

No module here imports NumPy or pandas until a command runs, so ``--help`` is quick.
"""

import gc
import io
import sys
from typing import Annotated

import typer

from prsrecal import __version__
from prsrecal.cli.command import register_command
from prsrecal.cli.commands.assess import assess
from prsrecal.cli.commands.build import build
from prsrecal.cli.commands.combine import combine
from prsrecal.cli.commands.demo import demo
from prsrecal.cli.commands.evaluate import evaluate
from prsrecal.cli.commands.fit import fit
from prsrecal.cli.commands.predict import predict
from prsrecal.cli.commands.screen import screen

_GC_THRESHOLD = 100_000
"""Allocations between garbage collections. Most are by imports, and are never garbage."""

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # Typer's tracebacks can print individual-level data.
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (demo, fit, assess, predict, evaluate, screen, build, combine):
    register_command(app, _command)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if ``--version`` `is_requested`."""
    if is_requested:
        typer.echo(f"prsrecal {__version__}")
        raise typer.Exit


@app.callback()
def _define_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Recalibrate polygenic risk scores and clinical prediction models for a new population.

    Start with 'prsrecal demo'. Each command's --help has examples.
    """


def main() -> None:
    """Run the command that the process was started with."""
    gc.set_threshold(_GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page cannot encode "≥".
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="prsrecal")
    finally:
        gc.freeze()
