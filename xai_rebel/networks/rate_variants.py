"""Builds low-rank and leaky rate networks. Keyword arguments are what weights leave open."""

import torch
from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.network import Network
from xai_rebel.networks.observations import ACTIVATIONS, Observation
from xai_rebel.networks.plrnn import PLRNN, LeakyRNN, LowRankRNN
from xai_rebel.networks.stock_variants import NONLINEARITY_SETTINGS, stated_nonlinearity
from xai_rebel.networks.variants import clipped_relus, is_clipped
from xai_rebel.networks.weights import Weights, either, option


def low_rank_relu(
    weights: Weights, clipped: bool | None = None, observation: str | None = None
) -> Network:
    """z' = a z + n r + hz, with a = exp(−exp(AW)). smc_rnns, Pals et al. 2024.

    The rates r are relu(m z − h), or if clipped relu(m z + h) − relu(m z).
    """
    h = weights.array("h").flatten()
    m = weights.tensor("m", len(h), "rank")
    units, rank = m.shape
    n = weights.tensor("n", rank, units) * (weights.setting(None, "weight_scaler") or 1.0)
    if weights.has("Wu") and weights.array("Wu").any():
        raise InputError(
            "The input weights Wu act inside the relu, and the file does not say whether inputs "
            f"are filtered first: pass {option('ignore', 'Wu')} for the network without inputs, "
            "or pass its step function to as_network."
        )
    name = weights.first_of("decay_param", "decay") or "AW"
    decay = weights.tensor(name, 1 if weights.array(name).numel() == 1 else rank)
    hz = weights.optional("hz", rank)
    clipped = is_clipped(weights, clipped, "low-rank relu network")
    identity = torch.eye(units, dtype=m.dtype)
    to_rates, V, b = clipped_relus(identity, m, h) if clipped else (identity, m, -h)
    leak = (-decay.exp()).exp().expand(rank)
    network = PLRNN(leak, n @ to_rates, torch.zeros(rank) if hz is None else hz, V=V, b=b)
    network.description = "clipped " * clipped
    network.description += f"rank-{rank} relu network of {units} units, in its latent coordinates"
    weights.dismiss("R_x", "R_z", "R_z_t0")  # noise
    if weights.has("B") or observation is not None:
        sources = {
            "linear": Observation(torch.eye(rank, dtype=m.dtype)),
            "currents": Observation(m),
            "rates": Observation(V, b).followed_by(to_rates, activation=torch.relu),
        }
        _observe_latents(network, weights, sources, observation)
    return network


def _observe_latents(
    network: Network, weights: Weights, sources: dict[str, Observation], observation: str | None
) -> None:
    """Bᵀ x + Bias, where x is the latent state, or the units' currents or rates."""
    B = weights.array("B")
    if B.ndim == 1:  # one gain for each of the first units
        B = torch.eye(len(sources["currents"].weight), len(B), dtype=B.dtype) * B
    bias = weights.optional("Bias", B.shape[-1])
    fitting = [name for name, source in sources.items() if len(source.weight) == len(B)]
    if observation is None and len(fitting) == 1:
        observation = fitting[0]
    if observation in fitting:
        network.set_observation(sources[observation].followed_by(B.T, bias))
        network.description += ", with a linear readout"
        network.description += f" of the {observation}" * (observation != "linear")
        return
    question = f"B, of shape {tuple(B.shape)}, " + (
        f"may read the units' currents or rates: pass {either('observation', *fitting)}."
        if fitting[1:]
        else f"fits the observations {fitting}: pass one of those, or {option('readout', 'none')}."
    )
    if observation is not None:
        raise InputError(question)
    network.leave_output_open(question, B.shape[-1])


def low_rank_tanh(
    weights: Weights, alpha: float | None = None, observation: str | None = None
) -> Network:
    """`LowRankRNN`, with inputs si·wi and outputs so·woᵀ tanh(z) / units. Dubreuil et al. 2022."""

    def gains(name: str, size: int) -> Tensor | float:
        return weights.tensor(name, size) if weights.has(name) else 1.0

    wi = weights.tensor("wi", "inputs", len(weights.array("m")))
    m = weights.tensor("m", wi.shape[1], "rank")
    n, b = weights.tensor("n", *m.shape), weights.optional("b", len(m))
    network = LowRankRNN(m, n, wi.T * gains("si", len(wi)), _step_size(weights, alpha), b)
    network.description = f"rank-{m.shape[1]} tanh network of {len(m)} units"
    weights.dismiss("rec_noise")
    _nonlinearity(weights, None, "tanh")
    if observation not in (None, "tanh", "linear"):
        raise InputError(f"There is no observation {observation!r}: pass 'tanh' or 'linear'.")
    if not weights.has("wo"):
        return network
    wo = weights.tensor("wo", len(m), "outputs")
    readout = (wo * gains("so", wo.shape[1])).T / len(m)
    # Networks that solve a task read tanh(z). One with an output per unit was fitted to recorded
    # activity (Valente et al. 2022), which may be either.
    if observation is None and len(readout) == len(m):
        network.leave_output_open(
            "These weights fit a readout of tanh(z) and of z itself: "
            f"pass {either('observation', 'tanh', 'linear')}.",
            len(readout),
        )
    else:
        is_linear = observation == "linear"
        network.set_observation(Observation(readout, activation=None if is_linear else torch.tanh))
        network.description += ", with a linear readout" * is_linear
    return network


def psychrnn(
    weights: Weights, alpha: float | None = None, nonlinearity: str | None = None
) -> Network:
    """z' = z + α (−z + W_rec f(z) + W_in u + b_rec), and y = W_out f(z) + b_out."""
    b = weights.array("b_rec").flatten()
    size = len(b)

    def masked(name: str, mask: str, *shape: int | str) -> Tensor:
        matrix = weights.tensor(name, *shape)
        return matrix * weights.tensor(mask, *matrix.shape) if weights.has(mask) else matrix

    W = masked("W_rec", "rec_connectivity", size, size)
    C = masked("W_in", "input_connectivity", size, "inputs")
    readout = masked("W_out", "output_connectivity", "outputs", size)
    # Recent versions save these with Dale's law applied, and applying it again is harmless.
    signs, shown = (weights.optional(name, size, size) for name in ("Dale_rec", "Dale_out"))
    if signs is not None and shown is not None and (signs < 0).any():
        W, C, readout = W.abs() @ signs, C.abs(), readout.abs() @ shown
    weights.dismiss("dale_ratio", "rec_noise")
    alpha = _step_size(weights, alpha)
    nonlinearity = _nonlinearity(weights, nonlinearity, "relu", "tanh")
    network: Network
    if nonlinearity == "relu":
        network = PLRNN(torch.full_like(b, 1 - alpha), alpha * W, alpha * b, C=alpha * C)
    else:
        network = LeakyRNN(W, b, C, alpha)
    network.description = f"leaky {nonlinearity} RNN with {size} units, from PsychRNN"
    bias = weights.optional("b_out", len(readout))
    network.set_observation(Observation(readout, bias, ACTIVATIONS[nonlinearity]))
    return network


def _nonlinearity(weights: Weights, given: str | None, default: str, *others: str) -> str:
    """The default of the authors' code holds only if the file names no other."""
    name = next((name for name in NONLINEARITY_SETTINGS if weights.stated(name)), None)
    found = stated_nonlinearity(weights, given) or (None if name else default)
    if found is None or found not in (default, *others):
        raise InputError(
            f"The file's {name} is not {' or '.join([default, *others])}: pass the network's step "
            f"function to as_network, or {option('ignore', name)} if it is about something else."
        )
    return found


def _step_size(weights: Weights, alpha: float | None) -> float:
    alpha = weights.setting(alpha, "alpha")
    dt, tau = weights.setting(None, "dt"), weights.setting(None, "tau")
    if alpha is None and isinstance(dt, int | float) and isinstance(tau, int | float) and tau:
        alpha = dt / tau
    if alpha is None or isinstance(alpha, str) or not 0 < alpha <= 1:
        raise InputError(
            "A leaky network's weights leave out its step dt/τ: pass the value in (0, 1] that "
            f"it was trained with, such as {option('alpha', 0.2)}."
        )
    return float(alpha)
