"""Builds the PLRNNs from their weights. Keyword arguments are what weights leave open."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import Observation
from xai_rebel.networks.plrnn import PLRNN
from xai_rebel.networks.weights import Weights, either, is_named, option

# What the EM algorithms of Koppe et al. 2019 and Kramer et al. 2022 save beside a network.
NOISE = "G", "Gamma", "S", "Sigma"
DATA = "X", "Xn", "xTrue", "cTrue"
NUISANCE = "J", "rp"
FITTING = "Ezi", "Vest", "Ephizi", "Ephizij", "Eziphizj", "LL", "lam", "Lb", "Ub"
CATEGORIES = "Beta", "beta", "C_"  # mmPLRNN's second observation model, of behaviour
FORMULAS = {"linear": "B z", "relu": "B relu(z)", "hrf": "B (hrf ∗ z)"}


def plain(
    weights: Weights,
    rectified: int | None = None,
    centred: bool | None = None,
    clip_range: float | None = None,
    observation: str | None = None,
) -> Network:
    """z' = A z + W [z[:-P], relu(z[-P:])] + h; with P below the size, it is almost linear."""
    A, W = _linear_and_coupling(weights)
    size, h = len(W), weights.tensor("h", len(W))
    rectified = weights.setting(rectified, "rectified", "P")
    # Plain PLRNNs keep self-connections in A alone; almost-linear ones have them in W too.
    if rectified is None and A.ndim == 1 and W.diag().any():
        raise InputError(
            "These weights fit a plain and an almost-linear PLRNN, which behave differently: say "
            f"how many of the last units are rectified, from {option('rectified', 1)} "
            f"to all {size}."
        )
    count = size if rectified is None else rectified
    if count not in range(size + 1):
        raise InputError(f"Cannot rectify {count} units: pass a number from 0 to {size}.")
    # dendPLRNN's code, which calls the layer latent_step, centres and clips plain PLRNNs too.
    must_ask = any(is_named(key, ["latent_step"]) for key in weights.values)
    centred, limit = _centring_and_range(weights, centred, clip_range, must_ask)
    is_linear, identity = torch.arange(size) < size - count, torch.eye(size, dtype=W.dtype)
    network = PLRNN(
        (A.diag() if A.ndim == 1 else A) + W * is_linear,
        W[:, ~is_linear],
        h,
        V=(identity - centred / size)[~is_linear],
        C=_input_weights(weights, size),
        limit=limit,
    )
    network.description = f"PLRNN with {size} units"
    if count < size:
        network.description = f"almost-linear RNN with {size} units, {count:g} of them rectified"
    if count == 0:
        network.description = f"linear network with {size} units"
    network.description += _extras(centred, limit)
    if count < size and observation is None and weights.has("B"):
        # Here B maps an observation to a start, and the first units are the outputs.
        network.start_encoder = weights.tensor("B", "outputs", size)
        network.set_observation(Observation(identity[: len(network.start_encoder)]))
        return network
    return _observed(network, weights, observation)


def shallow(
    weights: Weights, clipped: bool | None = None, observation: str | None = None
) -> Network:
    """z' = A z + W1 relu(W2 z + h2) + h1; clipping subtracts W1 relu(W2 z). Hess et al. 2023."""
    size = weights.array("h1").numel()
    A, h = _linear(weights, size), weights.tensor("h1", size)
    W = weights.tensor("W1", size, "hidden")
    V, b = weights.tensor("W2", W.shape[1], size), weights.tensor("h2", W.shape[1])
    clipped = is_clipped(weights, clipped, "shallow PLRNN")
    description = f"shallow PLRNN with {size} units and {len(b)} hidden units"
    if clipped:
        W, V, b = clipped_relus(W, V, b)
    network = PLRNN(A, W, h, V=V, b=b, C=_input_weights(weights, size))
    network.description = "clipped " * clipped + description
    return _observed(network, weights, observation)


def dendritic(
    weights: Weights,
    clipped: bool | None = None,
    centred: bool | None = None,
    clip_range: float | None = None,
    observation: str | None = None,
) -> Network:
    """z' = A z + W Σ α relu(z + θ) + h; clipping subtracts relu(z). Brenner et al. 2022.

    GTF-shPLRNN's code saves H = −θ, and neither centres the state nor limits it.
    """
    A, W = _linear_and_coupling(weights)
    name = weights.first_of("α", "alpha") if not weights.has("alphas") else None
    size, slopes = len(W), weights.array(name or "alphas").flatten()
    has_thetas = weights.has("thetas") or not has_capital_h(weights)
    offsets = weights.tensor("thetas" if has_thetas else "H", size, len(slopes))
    offsets = offsets if has_thetas else -offsets
    description = f"dendritic PLRNN with {size} units and {len(slopes)} bases"
    clipped = is_clipped(weights, clipped, "dendritic PLRNN")
    if clipped:
        slopes = torch.cat([slopes, -slopes.sum()[None]])
        offsets = torch.nn.functional.pad(offsets, (0, 1))
        # The clipped form is bounded, and its authors' code passes over their clip_range.
        clip_range = math.inf if clip_range is None else clip_range
    centred, limit = _centring_and_range(weights, centred, clip_range, has_thetas)
    network = PLRNN(
        A,
        torch.cat([slope * W for slope in slopes], 1),
        weights.tensor("h", size),
        V=(torch.eye(size, dtype=W.dtype) - centred / size).repeat(len(slopes), 1),
        b=offsets.T.flatten(),
        C=_input_weights(weights, size),
        limit=limit,
    )
    network.description = ("clipped " if clipped else "unclipped ") + description
    network.description += _extras(centred, limit)
    return _observed(network, weights, observation)


def is_clipped(weights: Weights, clipped: bool | None, kind: str) -> bool:
    """The authors' scripts record the form in the name of the model or of its activation."""
    clipped = weights.setting(clipped, "clipped")
    if clipped is None:
        keys = "latent_model", "model", "model_name", "activation"
        names = [str(name).lower() for key in keys for name in weights.stated(key)]
        forms = {"clipped" in name for name in names if "plrnn" in name or "clipped" in name}
        clipped = forms.pop() if len(forms) == 1 else None
    if clipped is None:
        raise InputError(
            f"These weights fit a {kind} with and without clipping, which behave "
            f"differently: pass {either('clipped', True, False)}."
        )
    return bool(clipped)


def clipped_relus(W: Tensor, V: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """W (relu(V z + b) − relu(V z)) as twice as many plain relus."""
    return torch.cat([W, -W], 1), torch.cat([V, V]), torch.cat([b, 0 * b])


def _centring_and_range(
    weights: Weights, centred: bool | None, clip_range: float | None, must_ask: bool
) -> tuple[bool, float]:
    """Whether the relus see z less its mean over units, and the range that z' is clipped to."""
    centred = weights.setting(centred, "mean_centering", "centred")
    if weights.stated("clip_range") == [None] and clip_range is None:
        clip_range = math.inf
    clip_range = weights.setting(clip_range, "clip_range")
    questions = []
    if centred is None:
        questions.append(f"the state is centred on its mean: pass {either('centred', True, False)}")
    if clip_range is None:
        questions.append(f"it is clipped to a range: pass {either('clip_range', 10, math.inf)}")
    if questions and must_ask:
        raise InputError(
            f"These weights do not say whether {'; or whether '.join(questions)}. "
            "The first is dendPLRNN's default."
        )
    if clip_range is not None and not clip_range > 0:
        raise InputError(f"Cannot clip the state to ±{clip_range}: pass a positive clip_range.")
    return bool(centred), math.inf if clip_range is None else float(clip_range)


def _extras(centred: bool, limit: float) -> str:
    return ", centred" * centred + f", within ±{limit:g}" * (limit < math.inf)


def _linear(weights: Weights, size: int) -> Tensor:
    is_diagonal = weights.array("A").squeeze().ndim < 2
    return weights.tensor("A", size) if is_diagonal else weights.tensor("A", size, size)


def _linear_and_coupling(weights: Weights) -> tuple[Tensor, Tensor]:
    size = len(torch.atleast_1d(weights.array("AW" if weights.has("AW") else "A").squeeze()))
    if weights.has("AW"):
        both = weights.tensor("AW", size, size)
        return both.diag(), both - both.diag().diag()
    return _linear(weights, size), weights.tensor("W", size, size)


def _input_weights(weights: Weights, size: int) -> Tensor | None:
    """Scripts save a C of zeros, or an empty one, for a network without inputs."""
    name = weights.first_of("C", "W_in", "Win")
    if name is None or weights.value(name) is None or not weights.array(name).any():
        return None
    return weights.tensor(name, size, "inputs")


def has_capital_h(weights: Weights) -> bool:
    return weights.has("H") and weights.keys_of("H") != weights.keys_of("h")


def _observed(network: Network, weights: Weights, observation: str | None) -> Network:
    """Adds B z, B relu(z) or B (hrf ∗ z). What else a file holds may tell which it means."""
    size = len(network.names)
    if weights.has("zInf"):
        network.inferred_states = weights.tensor("zInf", size, "time").T
    if key := next((key for key in weights.values if key.endswith("z0_model.MLP.weight")), None):
        # dendPLRNN starts from an observation x at [x, MLP x].
        rest = weights.tensor(key, "hidden", "outputs").T
        network.start_encoder = torch.cat([torch.eye(len(rest)).to(rest), rest], 1)
    weights.dismiss(*DATA, *FITTING)
    if _is_from_em(weights):  # Elsewhere such short names may mean anything.
        weights.dismiss(*NOISE, *NUISANCE, *CATEGORIES)
    name = weights.first_of("B", "W_out")
    if observation is None and name is None:
        return network
    # Checked even if unused: a transposed B is the only sign that a square W is transposed too.
    B = weights.tensor(name or "B", "outputs", size)
    bias = weights.optional("b_out" if name == "W_out" else "B_bias", len(B))
    has_response = weights.has("hrf") or bool(set(weights.keys_of("H")) - weights.used)
    weights.dismiss("hrf", "H")
    if observation is None and has_response:
        observation = "hrf"
    elif observation is None and _is_multimodal(network, weights):
        observation = "relu"
    if observation is None:
        network.leave_output_open(
            "These weights fit the outputs B z and B relu(z): "
            f"pass {either('observation', 'linear', 'relu')}.",
            len(B),
        )
        return network
    if observation not in FORMULAS:
        raise InputError(f"There is no observation {observation!r}: pass one of {list(FORMULAS)}.")
    if observation == "hrf" and not has_response:
        raise InputError("The weights lack a haemodynamic response: save its kernel as hrf.")
    activation = torch.relu if observation == "relu" else None
    response = partial(_response, weights, size) if observation == "hrf" else None
    network.set_observation(Observation(B, bias, activation, response))
    network.description += f", observed as {FORMULAS[observation]}"
    if has_response and observation != "hrf":
        network.description += " before the haemodynamic response"
    return network


def _is_from_em(weights: Weights) -> bool:
    return weights.has("B") and bool(weights.first_of("mu0", "zInf", "Ezi", "G", "Gamma"))


def _is_multimodal(network: Network, weights: Weights) -> bool:
    """Whether mmPLRNN wrote the file. Koppe's undriven networks, seen as B z, have G and S too."""
    is_driven = bool(network.input_names) and weights.has("G", "S", "Inp")
    return is_driven or (_is_from_em(weights) and bool(weights.first_of("zInf", *CATEGORIES)))


def _response(weights: Weights, size: int) -> Tensor:
    if weights.has("hrf"):
        return weights.tensor("hrf", "lags")
    # H convolves all units at once, stacked over time.
    return torch.tensor(np.trim_zeros(weights.tensor("H", "rows", "rows")[::size, 0].numpy(), "b"))
