"""Command registration, error reporting and the parsing of option values."""

import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import typer
from typer.core import TyperCommand

from prsrecal._core.exceptions import DataWarning, FitError, InputError
from prsrecal.cli.flag_names import render_with_flags


class _SingleValueCommand(TyperCommand):
    """A command that rejects a repeated option unless that option takes several values."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, and fail if an option is repeated whose first value Click would drop."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple:
                ctx.fail(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def register_command(app: typer.Typer, command: Callable[..., None]) -> None:
    """Add `command` to `app`. A parameter whose type is a dataclass expands to its fields."""
    command_parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in command_parameters.items()
        if is_dataclass(parameter.annotation)
    }
    group_fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run_command(**values: Any) -> None:
        """Run the command with the parsed option `values`, collected into its dataclass parameters.

        An `InputError`, a `FitError` or a failure to write is printed, and the exit code is 2.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = _make_warning_printer()
            try:
                for name, group in groups.items():
                    values[name] = group(
                        **{field: values.pop(field) for field in group_fields[name]}
                    )
                command(**values)
            except (InputError, FitError) as error:
                print_to_stderr(f"Error: {render_with_flags(error.message)}")
                raise typer.Exit(2) from None
            except BrokenPipeError:
                raise
            except OSError as error:
                _close_stdout()
                print_to_stderr(f"Error: Cannot write the results: {error.strerror or error}.")
                raise typer.Exit(2) from None

    parameters: list[inspect.Parameter] = []
    for name, parameter in command_parameters.items():
        parameters += group_fields[name].values() if name in group_fields else [parameter]
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(command.__name__, cls=_SingleValueCommand, help=command.__doc__)(run_command)


def _close_stdout() -> None:
    """Close standard output, so that Python does not fail again by flushing it on exit."""
    with suppress(OSError):
        sys.stdout.close()


def _make_warning_printer() -> Callable[..., None]:
    """Return a ``warnings.showwarning`` replacement that prints each distinct warning once."""
    printed_lines: set[str] = set()

    def print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        """Print `message` on one line, with settings named as flags, unless it is a repeat."""
        text = (
            render_with_flags(message.message) if isinstance(message, DataWarning) else str(message)
        )
        if (line := " ".join(text.split())) not in printed_lines:
            printed_lines.add(line)
            print_to_stderr(f"Warning: {line}")

    return print_warning


def print_to_stderr(line: str) -> None:
    """Print `line` to standard error. Standard output is reserved for results."""
    typer.echo(line, err=True)


def define_option(panel: str, help: str, metavar: str | None = None, *names: str) -> Any:
    """Declare a command-line option, with its `help` text under the ``--help`` heading `panel`.

    `metavar` is the placeholder for its value, and `names` override the default flag.
    """
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def define_switch(panel: str, help: str, name: str) -> Any:
    """Declare the boolean flag `name`, with its `help` text under the help heading `panel`."""
    return define_option(panel, help, " ", name)


def drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, False or [], so that library defaults apply."""
    return {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value != []
    }


def format_flag_names(names: Iterable[str]) -> str:
    """Format parameter `names` as flags, as in ``--mean-risk and --rates``."""
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)


def reject_options(reason: str, **options: Any) -> None:
    """Raise `InputError` if any of `options` is set: "--flag cannot be used `reason`"."""
    if unused := drop_unset_options(**options):
        raise InputError(f"{format_flag_names(unused)} cannot be used {reason}.")


def split_option_values(values: Iterable[str] | None) -> list[str]:
    """Split the `values` of a repeatable option at commas, and return all their entries.

    A comma inside parentheses, as in ``rcs(age, 40, 55, 70)``, is part of its entry.
    """
    entries: list[str] = []
    for value in values or ():
        entry = ""
        for fragment in value.split(","):
            entry += fragment
            if entry.count("(") > entry.count(")"):
                entry += ","
            else:
                entries.append(entry.strip())
                entry = ""
        if entry:  # A parenthesis was never closed.
            entries.append(entry.removesuffix(",").strip())
    return entries


def parse_float_list(flag: str, values: Iterable[str] | None) -> list[float]:
    """Parse the comma-separated `values` as floats, or raise an error that names `flag`."""
    try:
        return [float(item) for item in split_option_values(values)]
    except ValueError:
        raise InputError(f"{flag} takes numbers, separated by commas; got {values}.") from None
