"""`xai-rebel stability`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.network_options import NetworkFile, with_variant_options
from xai_rebel.cli.output import show, working_on
from xai_rebel.core.errors import InputError


@with_variant_options
def stability(
    file: NetworkFile,
    input: Annotated[
        str | None, typer.Option(help="The constant input, separated by commas. Zero if omitted.")
    ] = None,
    starts: Annotated[int, typer.Option(min=1, help="Starts to divide among the attractors.")] = 64,
    sweep: Annotated[
        str | None, typer.Option(help="An input or a weight, such as 'W[0,3]', to vary instead.")
    ] = None,
    between: Annotated[
        tuple[float, float] | None, typer.Option(help="The sweep's lowest and highest value.")
    ] = None,
    count: Annotated[int, typer.Option(min=2, help="Values in the sweep.")] = 61,
    out: options.Out = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **variant: Any,
) -> None:
    """Find a network's fixed points, cycles, attractors and Lyapunov exponents."""
    if (sweep is None) != (between is None):
        raise InputError("A sweep needs a parameter and a range: pass --sweep NAME --between A B.")
    with working_on(device):
        from xai_rebel.analysis import stability as reports
        from xai_rebel.analysis import sweep as sweeps
        from xai_rebel.networks.loading import load_network

        # Stability needs no readout, so a file is not asked about its own. A class knows its own.
        defaults: dict[str, Any] = {} if "build" in variant else {"readout": "none"}
        network = load_network(file, **(defaults | variant))
        held = options.listed(input) or None
        result: reports.Stability | sweeps.Sweep
        if sweep is not None and between is not None:
            result = sweeps.sweep(network, sweep, *between, count=count, input=held, seed=seed)
        else:
            result = reports.stability(network, held, seed, starts=starts)

    def write_figures(folder: Path) -> None:
        from xai_rebel.report.stability_figures import stability_figures

        for name, figure in stability_figures(result).items():
            figure.savefig(folder / f"{name}.png")

    show(result, out, json, Path(file).name, write_more=write_figures)
