"""Options of the commands that read a network."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from xai_rebel.cli.options import Command, with_options

NetworkFile = Annotated[
    str, typer.Argument(help="A file of weights, or the name of a pretrained network.")
]

_with_options = with_options(
    {
        "build": (str, "package.module:function, which builds the model to load the file into."),
        "layer": (str, "The recurrent layer, if the file holds several."),
        "nonlinearity": (str, "The nonlinearity of an nn.RNN or of PsychRNN: tanh or relu."),
        "rectified": (int, "How many of an almost-linear network's last units are rectified."),
        "clipped": (bool, "Whether a shallow, dendritic or low-rank network's relus are clipped."),
        "centred": (bool, "Whether a PLRNN's relus see the state less its mean over units."),
        "clip_range": (float, "The range that a PLRNN's state is clipped to, or inf."),
        "alpha": (float, "A leaky network's step dt/τ."),
        "observation": (str, "What the output reads: linear, relu, hrf, tanh, currents or rates."),
        "readout": (str, "The layers that give the output, such as fc1,relu,fc2; or none."),
        "encoder": (str, "The linear layers before an RNN, GRU or LSTM."),
        "skip": (int, "How many inputs are added to the output."),
        "closed_loop": (bool, "Feed a forecaster its own output."),
        "ignore": (str, "Arrays, layers or pickled classes to leave out, separated by commas."),
        "rename": (str, "What arrays of other names are, such as U=C,first=h0."),
        "regions": (Path, "A table that names the outputs: an atlas, a list, or the scans."),
        "dt": (float, "The time that one step of the network covers."),
    },
    flags={"build": "--model"},
)


def with_variant_options(command: Command) -> Command:
    """The command gets the options that were given as keywords of `load_network`."""

    @functools.wraps(command)
    def run(regions: Path | None = None, **values: Any) -> None:
        if regions is not None:
            from xai_rebel.files.regions import read_region_names

            values["output_names"] = read_region_names(regions)
        command(**values)

    return _with_options(run)
