"""Options of the commands that read a network."""

from typing import Annotated

import typer

from xai_rebel.cli.options import with_options

NetworkFile = Annotated[
    str, typer.Argument(help="A file of weights, or the name of a pretrained network.")
]

with_variant_options = with_options(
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
        "dt": (float, "The time that one step of the network covers."),
    },
    flags={"build": "--model"},
)
