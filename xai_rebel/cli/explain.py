"""`xai-rebel explain`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.network_options import NetworkFile, with_variant_options
from xai_rebel.cli.output import progress_bar, show

Inputs = Annotated[
    Path | None,
    typer.Option(help="A table or array of inputs: (time, input), or with trials first."),
]


class Target(StrEnum):
    state = "state"
    output = "output"


def read_starts(path: Path | None) -> Any:
    if path is None:
        return None
    from xai_rebel.files.tables import read_states

    return read_states(path)


def read_inputs(path: Path | None, may_be_tokens: bool = False) -> list[Any] | None:
    """The trials, as DataFrames if the file names its columns."""
    if path is None:
        return None
    import numpy as np
    import pandas as pd

    from xai_rebel.core.names import numbered
    from xai_rebel.files.series import read_series

    if may_be_tokens and path.suffix.lower() == ".npy":
        values = np.load(path, allow_pickle=False)
        if values.dtype.kind in "iu" and values.ndim == 2:  # which may be wider than long
            return [values]
    data = read_series(path, default_dt=1.0)
    if data.names == numbered("x", len(data.names)):
        return list(data.states)
    return [pd.DataFrame(trial.numpy(), columns=data.names) for trial in data.states]


@with_variant_options
def explain(
    file: NetworkFile,
    inputs: Inputs = None,
    target: Annotated[Target | None, typer.Option(help="What the equations reproduce.")] = None,
    starts: Annotated[
        Path | None, typer.Option(help="A .npy file of states to run from: (start, unit).")
    ] = None,
    kind: options.KindOption = options.Kind.map,
    modes: Annotated[int | None, typer.Option(help="The number of coordinates.")] = None,
    pod: Annotated[bool, typer.Option("--pod", help="Keep plain POD coordinates.")] = False,
    max_terms: options.MaxTerms = None,
    steps: Annotated[int | None, typer.Option(help="The length of the runs to reproduce.")] = None,
    refine: options.Refine = True,
    out: options.Out = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **variant: Any,
) -> None:
    """Explain a trained network by a few equations."""
    with progress_bar():
        import xai_rebel as rebel

        explanation = rebel.explain(
            file,
            read_inputs(inputs, "build" in variant),
            target=target and target.value,
            starts=read_starts(starts),
            kind=kind.value,
            modes=modes,
            coordinates="pod" if pod else "fitted",
            max_terms=max_terms,
            steps=steps,
            refine=refine,
            seed=seed,
            device=device,
            **variant,
        )
    show(explanation, out, json, Path(file).name)
