"""Options of the commands that read a network."""

from typing import Annotated

import typer

from xai_rebel.cli.options import with_options

NetworkFile = Annotated[
    str, typer.Argument(help="A file of weights, or the name of a pretrained network.")
]

with_variant_options = with_options(
    {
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
)
