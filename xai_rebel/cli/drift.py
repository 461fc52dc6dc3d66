"""`xai-rebel drift`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli import options
from xai_rebel.cli.output import Result, show, working_on
from xai_rebel.core.errors import InputError


class Method(StrEnum):
    map = "map"
    nuts = "nuts"


def _per_variable(text: str) -> Any:
    return typer.Option(help=f"{text}: one number, or one per variable. [default: from the data]")


@options.with_series_options
def drift(
    file: options.SeriesFile,
    method: Annotated[
        Method, typer.Option(help="Laplace bands, or the full posterior.")
    ] = Method.map,
    hidden: Annotated[int, typer.Option(min=0, help="Unobserved variables to add.")] = 0,
    diffusion: Annotated[str | None, _per_variable("Process noise")] = None,
    observation_std: Annotated[str | None, _per_variable("Noise of the samples")] = None,
    length_scale: Annotated[str | None, _per_variable("The prior's length scale")] = None,
    amplitude: Annotated[str | None, _per_variable("The prior's standard deviation")] = None,
    box: Annotated[str | None, _per_variable("Half-width of a box around zero")] = None,
    size: Annotated[int | None, typer.Option(help="Sines per axis.")] = None,
    nu: Annotated[float, typer.Option(help="Matérn smoothness; inf for the RBF kernel.")] = 2.5,
    draws: Annotated[int, typer.Option(help="NUTS draws in each of four chains.")] = 500,
    warmup: Annotated[int, typer.Option(help="NUTS draws spent on tuning each chain.")] = 300,
    stability: Annotated[
        bool, typer.Option("--stability", help="Add fixed points and the long run's odds.")
    ] = False,
    sparse: Annotated[
        bool, typer.Option("--sparse", help="Add cubic equations, checked against the bands.")
    ] = False,
    out: options.Out = None,
    json: options.Json = False,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    **reading: Any,
) -> None:
    """Infer a drift with error bands from noisy samples of up to three variables."""
    if sparse and hidden:
        raise InputError("Sparse equations need every variable: drop --sparse or --hidden.")
    with working_on(device):
        import numpy as np

        from xai_rebel.drift.inference import infer_drift
        from xai_rebel.drift.prior import HSGP

        data = options.read(file, **reading)
        model = {
            "diffusion": _numbers(diffusion),
            "observation_std": _numbers(observation_std),
            "readout": np.eye(len(data.names), len(data.names) + hidden),
        }
        extras: dict[str, Result] = {}
        prior = HSGP(nu, _numbers(length_scale), _numbers(box), size, _numbers(amplitude))
        posterior = infer_drift(
            data, method=method.value, prior=prior, draws=draws, warmup=warmup, seed=seed, **model
        )
        if stability:
            from xai_rebel.explanation.drift_stability import drift_stability

            extras["stability"] = drift_stability(posterior, seed=seed)
        if sparse:
            from xai_rebel.drift.sparse import sparse_drift
            from xai_rebel.explanation.second_opinion import second_opinion

            extras["sparse"] = found = sparse_drift(data, **model)
            extras["second_opinion"] = second_opinion(posterior, found.system)

    def write_figures(folder: Path) -> None:
        from xai_rebel.report.drift_figures import posterior_figures

        if posterior.chains is not None:
            np.save(folder / "draws.npy", posterior.draws)
        for name, figure in posterior_figures(posterior).items():
            figure.savefig(folder / f"{name}.png", dpi=150)

    show(posterior, out, json, file.name, write_more=write_figures, **extras)


def _numbers(text: str | None) -> Any:
    try:
        return [float(part) for part in options.listed(text)] or None
    except ValueError:
        raise InputError(f"Cannot read {text!r}: pass numbers separated by commas.") from None
