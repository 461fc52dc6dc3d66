"""What a saved result keeps of a network that is the user's own code."""

from torch import Tensor, nn

from xai_rebel.core.errors import InputError
from xai_rebel.core.system import System
from xai_rebel.files.schema import RECORDS, record_name
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import ACTIVATIONS, Observation

_NEEDS_LIVE = (
    "This needs the network's own {}, which a saved result does not hold: "
    "put it back with dataclasses.replace(result, network=xai_rebel.as_network(model))."
)


class AbsentNetwork(Network):
    """Stands in for a user's own module or step function."""

    def __init__(self) -> None:
        super().__init__((), 0)

    def step(self, state: Tensor, input: Tensor | None = None) -> Tensor:
        raise InputError(_NEEDS_LIVE.format("code"))


class AbsentReadout(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        raise InputError(_NEEDS_LIVE.format("readout"))


def as_data(system: System) -> System:
    """The system itself if all of it is data, and otherwise a copy without the code."""
    name, readout = record_name(system), getattr(system, "observation", None)
    if name and _is_data(readout):
        return system
    record = RECORDS[name or "absent_network"]
    copy = record.cls(**{own: getattr(system, own) for own in record.arguments.values()})
    copy.description = type(system).__name__
    for own in record.attributes.values():
        if own != "observation" and hasattr(system, own):
            setattr(copy, own, getattr(system, own))
    copy.observation = readout if _is_data(readout) else AbsentReadout()
    if readout is None or not _is_data(readout):
        copy.output_names = ()
    return copy


def _is_data(readout: nn.Module | None) -> bool:
    if type(readout) is Observation:
        return readout.activation in (None, *ACTIVATIONS.values()) and _is_data(readout.before)
    return readout is None or record_name(readout) is not None
