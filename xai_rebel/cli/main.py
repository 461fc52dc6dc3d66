"""The entry point. Each command lives in its own module and imports the library when it runs."""

import gc
import sys

import typer

from xai_rebel.cli.attribute import attribute
from xai_rebel.cli.batch import batch
from xai_rebel.cli.drift import drift
from xai_rebel.cli.explain import explain
from xai_rebel.cli.identify import identify
from xai_rebel.cli.output import print_any_character
from xai_rebel.cli.stability import stability
from xai_rebel.cli.study import study
from xai_rebel.cli.train import train
from xai_rebel.core.errors import InputError

app = typer.Typer(
    help="Readable equations for trained recurrent networks and for time series.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    callback=print_any_character,
)
for command in (explain, identify, stability, attribute, drift, train, study, batch):
    app.command()(command)


def main() -> None:
    # The libraries make a million objects that live on, and collecting among them costs a second.
    gc.set_threshold(100_000)
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"xai-rebel: {error}")
    finally:
        gc.freeze()
