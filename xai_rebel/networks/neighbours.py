"""The layers that a state dict holds beside the recurrent one: what they are, and where they go.

A state dict has no wiring. Sizes and names can show that a layer comes after the recurrent one.
Anything more must come from the user.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import ACTIVATIONS, Observation
from xai_rebel.networks.stock import StockRNN, WithSkip
from xai_rebel.networks.weights import (
    Weights,
    is_below,
    is_weight,
    layer_of,
    leaf_of,
    listed,
    listing,
    option,
    words_of,
)

BEFORE = {
    *("emb", "embed", "embedding", "embeddings", "enc", "encode", "encoder", "i", "in", "init"),
    *("initial", "inp", "input", "inputs", "pre", "prenet"),
}
AFTER = {
    *("classifier", "dec", "decode", "decoder", "final", "head", "heads", "logits", "o", "obs"),
    *("observation", "out", "output", "outputs", "post", "pred", "predictor", "readout"),
    "regressor",
}
# By custom these name a readout, though they do not say so.
USUALLY_AFTER = {"dense", "fc", "lin", "linear", "mlp"}
SKIP_SETTINGS = "skip", "skip_con", "skip_connection", "residual", "use_skip", "use_residual"
BATCH_NORM_EPSILON = 1e-5
NO_READOUT = "none"


@dataclass(frozen=True)
class Neighbour:
    """A linear layer, or a norm, which has one weight for each value."""

    name: str
    takes: int
    gives: int
    is_norm: bool
    has_bias: bool


class Wiring:
    """Joins the other layers in `weights` to the network, whose own arrays are in `layer`."""

    def __init__(self, network: Network, weights: Weights, layer: str) -> None:
        self.network, self.weights, self.layer = network, weights, layer
        self.width = network.width if isinstance(network, StockRNN) else len(network.names)
        self.input_size = len(network.input_names)
        # A model that steps its own cell may put a layer between the steps.
        self.is_stepped = not weights.has("weight_hh_l0")

    def add_encoder(self, names: list[str]) -> None:
        assert isinstance(self.network, StockRNN)
        for name in reversed(names):
            weight, bias = self._affine(self._full_name(name), len(self.network.input_names), None)
            self.network.fold_encoder(weight, bias)
        self.network.description += f", behind {', '.join(map(repr, names))}"
        self.input_size = -1  # No other layer can feed the recurrent one now.

    def add_readout(self, readout: str | list[str] | None, root: str) -> None:
        """Unasked, only one linear layer is taken, and only from the model at `root`."""
        after, names = self._layers_after(), listed(readout)
        if names == [NO_READOUT]:
            self._dismiss(after)
            self._dismiss_by_name()
            self.network.observation, self.network.output_names = None, ()
        elif names:
            self._read_through(names)
            rest = self._layers_after()
            self._dismiss([head for head in rest if head.takes == self.width != head.gives])
        elif not after or any(layer.is_norm for layer in after) or self._has_own_output():
            return  # The caller names whatever is left.
        elif len(after) == 1 and is_below(after[0].name, root):
            self._read_through([after[0].name])
        else:
            self._dismiss(after)
            names = [layer.name for layer in after]
            self.network.leave_output_open(
                f"The weights do not say how {listing(names)} give the output: name one, as in "
                f"{option('readout', names[-1])}, or layers and activations in order, as in "
                f"{option('readout', ',relu,'.join(names[:2]))}; or pass "
                f"{option('ignore', ','.join(names))} for the recurrent layer's own output.",
                after[-1].gives,
            )

    def _has_own_output(self) -> bool:
        return self.network.observation is not None and not isinstance(self.network, StockRNN)

    def _neighbours(self) -> list[Neighbour]:
        found = []
        for name in dict.fromkeys(layer_of(key) for key in self.weights.unused() if is_weight(key)):
            shapes = {
                leaf_of(k): np.shape(v) for k, v in self.weights.of_layer(name).values.items()
            }
            shape = shapes.get("weight") or shapes.get("running_mean", ())
            if len(shape) == 1 and shapes.get("bias") == ():  # MATLAB's files lose an axis of 1.
                shape = (1, *shape)
            if len(shape) in (1, 2):
                found.append(Neighbour(name, shape[-1], shape[0], len(shape) < 2, "bias" in shapes))
        return found

    def _layers_after(self) -> list[Neighbour]:
        """Those that the state can reach, and that feed neither the input nor the next step."""
        candidates = [layer for layer in self._neighbours() if not self._may_feed_back(layer)]
        sizes = {self.width}
        for _ in candidates:
            sizes |= {layer.gives for layer in candidates if layer.takes in sizes}
        return [layer for layer in candidates if layer.takes in sizes]

    def _may_feed_back(self, layer: Neighbour) -> bool:
        own, other = self._where_they_part(layer.name)
        if own and other and own[0].isdigit() and other[0].isdigit():  # nn.Sequential
            return int(other[0]) < int(own[0])
        words = words_of(".".join(other))
        if words & (BEFORE | AFTER):
            return bool(words & BEFORE)
        fits_input = layer.gives == self.input_size
        if layer.gives == self.width:
            return fits_input or self.is_stepped
        may_embed = layer.takes == self.input_size and not layer.has_bias
        return (fits_input or may_embed) and not words & USUALLY_AFTER

    def _where_they_part(self, name: str) -> tuple[list[str], list[str]]:
        """The recurrent layer's name and this one, less their prefix, which says nothing."""
        own, other = self.layer.split("."), name.split(".")
        while own and other and own[0] == other[0]:
            own, other = own[1:], other[1:]
        return own, other

    def _dismiss_by_name(self) -> None:
        """Arrays of any shape that are called a part of the output."""
        doubtful = {layer.name for layer in self._neighbours() if self._may_feed_back(layer)}
        for key in self.weights.unused():
            words = words_of(".".join(self._where_they_part(key)[1]))
            is_after = words & (AFTER | USUALLY_AFTER) and not words & BEFORE
            if is_after and layer_of(key) not in doubtful:
                self.weights.used.add(key)

    def _read_through(self, steps: list[str]) -> None:
        own = self.network.observation if isinstance(self.network, StockRNN) else None
        readout = own or Observation(torch.eye(self.width, dtype=torch.float64))
        assert isinstance(readout, Observation)
        layers = {leaf_of(layer.name) for layer in self._neighbours()}
        for step in steps:
            size = len(readout.weight)
            name, _, function = step.partition(":")
            if name in ACTIVATIONS and name not in layers:
                weight, bias, function = torch.eye(size, dtype=torch.float64), None, name
            else:
                weight, bias = self._affine(self._full_name(name), None, size, function)
            if function and function not in ACTIVATIONS:
                raise InputError(f"There is no {function!r}: pass one of {', '.join(ACTIVATIONS)}.")
            readout = readout.followed_by(weight, bias, ACTIVATIONS.get(function))
        self.network.set_observation(readout)
        self.network.description += f", read out by {', '.join(map(repr, steps))}"

    def _full_name(self, name: str) -> str:
        names = [layer.name for layer in self._neighbours()]
        found = [name] if name in names else [full for full in names if full.endswith(f".{name}")]
        if len(found) != 1:
            raise InputError(
                f"There is no single layer {name!r}: name one of {listing(found or names)}."
            )
        return found[0]

    def _affine(
        self, name: str, gives: int | None, takes: int | None, norm: str = ""
    ) -> tuple[Tensor, Tensor]:
        """A linear layer, a batch norm in evaluation mode, or another norm's gain and shift."""
        own = self.weights.of_layer(name)
        if any(layer.is_norm for layer in self._neighbours() if layer.name == name):
            size = gives or takes or 0
            gain, shift = own.optional("weight", size), own.optional("bias", size)
            gain = torch.ones(size, dtype=torch.float64) if gain is None else gain
            shift = 0 * gain if shift is None else shift
            if own.has("running_mean"):
                gain = gain / (own.tensor("running_var", size) + BATCH_NORM_EPSILON).sqrt()
                shift = shift - gain * own.tensor("running_mean", size)
            elif gives:
                raise InputError(f"{name} is no linear encoder: pass the model to as_network.")
            elif not norm:
                raise InputError(
                    f"{name} has one weight for each unit, as several norms do: write it in "
                    f"readout (--readout) as {name}:layer_norm or {name}:rms_norm."
                )
            return gain.diag(), shift
        weight = own.tensor(f"{name}.weight".lstrip("."), gives or "outputs", takes or "inputs")
        bias = own.optional("bias", len(weight))
        return weight, weight.new_zeros(len(weight)) if bias is None else bias

    def _dismiss(self, layers: list[Neighbour]) -> None:
        for layer in layers:
            self.weights.used.update(self.weights.of_layer(layer.name).values)


def with_skip(network: Network, weights: Weights, skip: int | None) -> Network:
    """y + u[:skip], as in Automated-GuitarAmpModelling, whose files say so under `model_data`."""
    count = weights.settings.get("model_data.skip") if skip is None else skip
    said = [name for name in SKIP_SETTINGS if any(weights.stated(name))]
    if count is None and said and network.output_names:
        network.leave_output_open(
            f"The file sets {said[0]}, and does not say what it bypasses: pass {option('skip', 1)} "
            f"or more if that many inputs are added to the output, {option('skip', 0)} if none "
            "are, or the model itself to as_network.",
            len(network.output_names),
        )
    if not count or not isinstance(readout := network.observation, Observation):
        return network
    inputs, outputs = len(network.input_names), len(network.output_names)
    if count not in (1, outputs) or count > inputs or not readout.is_affine:
        raise InputError(
            f"Cannot add {count} of {inputs} inputs to these {outputs} outputs: pass "
            f"{option('skip', 0)}, or the model itself to as_network."
        )
    skipping = WithSkip(network, int(count))
    direct = torch.eye(int(count), dtype=torch.float64).expand(outputs, -1)
    skipping.set_observation(Observation(torch.cat([readout.weight, direct], 1), readout.bias))
    skipping.set_start(network.start)
    skipping.own_inputs = network.own_inputs
    skipping.description = f"{network.description}, plus its input"
    return skipping
