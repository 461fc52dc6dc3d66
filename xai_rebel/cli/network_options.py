"""Options of the commands that read a network."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

NetworkFile = Annotated[
    str, typer.Argument(help="A file of weights, or the name of a pretrained network.")
]

VARIANT_OPTIONS: dict[str, tuple[Any, str]] = {
    "layer": (str, "The recurrent layer, if the file holds several."),
    "rectified": (int, "How many of an almost-linear network's last units are rectified."),
    "clipped": (bool, "Whether a shallow or dendritic PLRNN is clipped."),
    "observation": (str, "A PLRNN's observation model: linear, relu or hrf."),
    "alpha": (float, "A low-rank tanh network's step dt/τ."),
    "nonlinearity": (str, "An nn.RNN's nonlinearity: tanh (the default) or relu."),
    "readout": (str, "The linear layer that gives an RNN's, GRU's or LSTM's output."),
    "closed_loop": (bool, "Feed a forecaster its own output."),
    "dt": (float, "The time that one step of the network covers."),
}


def with_variant_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of `load_network` to a command, which gets those given as `**variant`."""
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text)],
        )
        for name, (kind, text) in VARIANT_OPTIONS.items()
    ]
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(**{k: v for k, v in values.items() if v is not None or k not in VARIANT_OPTIONS})

    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
    return run
