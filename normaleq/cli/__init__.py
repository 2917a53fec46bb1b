"""The `normaleq` command. Each command imports what it needs when it runs, so --help is quick."""

import io
import sys

import typer

from normaleq.cli import choosing, fit, studies
from normaleq.errors import SolveError
from normaleq.extras import MissingExtra
from normaleq.text import printable

app = typer.Typer(
    help="Least-squares solvers, and a study of when gradient descent beats the normal equation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in studies.study, studies.report, choosing.advise, fit.fit, choosing.compare:
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (ValueError, SolveError, MissingExtra) as error:
        message = str(error)
    except MemoryError:
        message = "There is not enough memory. Close other programs, or use less data."
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        message = f"{error.strerror or error}{where}. Put that right, then run the command again."
    sys.exit(f"Error: {printable(message)}")
