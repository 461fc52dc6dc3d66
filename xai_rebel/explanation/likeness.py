"""`similarity`: whether several networks work alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from xai_rebel.analysis.responses import response_profile
from xai_rebel.analysis.similarity import TARGETS, Compared, Similarity, of_descriptions
from xai_rebel.core.errors import InputError
from xai_rebel.core.plain import plain
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.result import Explanation


def similarity(networks: Any, *, target: Compared | None = None, seed: int = 0) -> Similarity:
    """The distances between the dynamics of networks, whatever their sizes and coordinates.

    `networks` is a list or a `{name: network}` of two or more. Each is an Explanation, or a pair
    of a System and its trials from `record` or `simulate`. `target` is what is compared: the
    `"output"`, which is the default if all have one, or the `"state"`.
    """
    if isinstance(networks, Sequence):
        networks = {f"network {k}": network for k, network in enumerate(networks)}
    if not isinstance(networks, Mapping) or len(networks) < 2:
        raise InputError("There is nothing to compare: pass a list or a dict of several networks.")
    if target not in (*TARGETS, None):
        raise InputError(f"target is {target!r}: choose 'output' or 'state'.")
    have_outputs = all(_parts(network)[0].output_names for network in networks.values())
    targets: list[Compared] = [target or ("output" if have_outputs else "state")]
    described = {str(k): description(network, targets, seed) for k, network in networks.items()}
    return of_descriptions(described)


def description(network: Any, targets: Sequence[Compared], seed: int) -> dict[str, Any]:
    """All that a comparison needs of one network: a profile for each target, and its motifs."""
    profiles = {target: response_profile(*_parts(network), target, seed) for target in targets}
    if not isinstance(network, Explanation):
        return profiles | {"motifs": None}
    return profiles | {"motifs": [m["kind"] for m in plain(getattr(network, "motifs", ()))]}


def _parts(network: Any) -> tuple[System, Trajectories]:
    match network:
        case Explanation():
            return network.network, network.runs
        case (System() as system, Trajectories() as trials):
            return system, trials
    raise InputError(
        f"Cannot compare a {type(network).__name__}: pass the result of explain, or the pair "
        "(as_network(model, inputs=inputs), record(model, inputs))."
    )
