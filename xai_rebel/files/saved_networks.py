"""What a saved result keeps of its network: everything that is data, and none of the code."""

from typing import Any

import torch
from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.plrnn import PLRNN, LowRankRNN
from xai_rebel.networks.stock import StockRNN

_NEEDS_LIVE = (
    "This needs the network's own {}, which a saved result does not hold: "
    "put it back with dataclasses.replace(result, network=xai_rebel.as_network(model))."
)
_COMMON = (
    "kind",
    "dt",
    "names",
    "input_names",
    "output_names",
    "description",
    "own_inputs",
    "time_first",
)


class AbsentNetwork(Network):
    """Stands in for a user's own module or step function."""

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        raise InputError(_NEEDS_LIVE.format("code"))


class AbsentReadout(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        raise InputError(_NEEDS_LIVE.format("readout"))


# Each class's attributes beyond the common ones and its buffers.
_ATTRIBUTES: dict[type[Network], tuple[str, ...]] = {
    PLRNN: ("start_encoder",),
    LowRankRNN: ("alpha",),
    StockRNN: ("cell", "width", "block"),
    AbsentNetwork: (),
}


def network_parts(network: System) -> dict[str, Any]:
    # A subclass may step differently, so only the exact type counts as data.
    cls = next((known for known in _ATTRIBUTES if type(network) is known), AbsentNetwork)
    names = _COMMON + _ATTRIBUTES[cls]
    attributes = {name: getattr(network, name) for name in names if hasattr(network, name)}
    buffers = {} if cls is AbsentNetwork else dict(network.named_buffers(recurse=False))
    observation = _observation_parts(network)
    if observation is None:
        attributes["output_names"] = ()
    return {
        "cell": cls.__name__,
        "attributes": {"description": type(network).__name__} | attributes,
        "buffers": buffers | {"start": network.start},
        "observation": observation,
        "has_readout": getattr(network, "observation", None) is not None,
    }


def rebuild_network(
    cell: str,
    attributes: dict[str, Any],
    buffers: dict[str, Tensor],
    observation: dict[str, Any] | None,
    has_readout: bool,
) -> Network:
    cls = {known.__name__: known for known in _ATTRIBUTES}[cell]
    # The constructors read checkpoints, whereas these weights are already arranged.
    network = cls.__new__(cls)
    Network.__init__(network, (), 0)
    for name in attributes.keys() & {*_COMMON, *_ATTRIBUTES[cls]}:
        setattr(network, name, attributes[name])
    for name, values in buffers.items():
        network.register_buffer(name, values)
    if observation is not None:
        activation = torch.relu if observation["rectified"] else None
        network.observation = Observation(observation["weight"], observation["bias"], activation)
        network.observation.kernel = observation["kernel"]
    elif has_readout:
        network.observation = AbsentReadout()
    return network


def _observation_parts(network: System) -> dict[str, Any] | None:
    model = getattr(network, "observation", None)
    if type(model) is not Observation:
        return None
    weight, activation = model.weight, model.activation
    if activation is not None and activation is not torch.relu:
        if getattr(activation, "__func__", None) is not StockRNN.top:
            return None
        # Picking the top layer's units is linear, so it becomes part of the weight.
        weight = weight @ activation(torch.eye(len(network.names)).to(weight)).T
    rectified = activation is torch.relu
    return {"weight": weight, "bias": model.bias, "rectified": rectified, "kernel": model.kernel}
