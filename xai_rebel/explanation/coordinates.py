"""Coordinates inside the POD subspace in which equations tend to be short, with first guesses."""

from dataclasses import replace

import numpy as np
import sympy
from torch import Tensor

from xai_rebel.core.threads import without_warnings
from xai_rebel.explanation.latent import Group, Latent
from xai_rebel.identification.least_squares import Model

# A first guess at how strongly a cycle attracts, per step.
CYCLE_PULL = 0.03
# A unit can be a coordinate if this much of its direction is in the subspace and not yet taken.
NEW_DIRECTION = 0.1


def _pairs(groups: list[Group], rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weighted rows of (kept coefficients, inputs, 1) and of the coefficients one step later."""
    now, later, weights = [], [], []
    for group in groups:
        kept = group.projected[..., :rank]
        inputs = group.inputs.reshape(*kept.shape[:2], group.inputs.shape[1])
        now.append(
            np.concatenate([kept, inputs, np.ones_like(kept[..., :1])], -1)[:, :-1].reshape(
                -1, rank + inputs.shape[2] + 1
            )
        )
        later.append(kept[:, 1:].reshape(-1, rank))
        weights.append(np.full(len(later[-1]), group.weights[0] ** 0.5))
    return np.vstack(now), np.vstack(later), np.concatenate(weights)[:, None]


def linear_model(problem: Latent, blank: np.ndarray, dt: float) -> Model:
    """The best one-step linear model, about its fixed point and in real modal coordinates.

    There it falls into blocks: one term per decaying mode, and four per rotating pair.
    """
    rank, library = problem.subspace.rank, problem.library
    now, later, weights = _pairs(problem.groups, rank)
    fitted = np.linalg.lstsq(now * weights, later * weights, rcond=1e-10)[0]
    step, drive, offset = fitted[:rank], fitted[rank:-1], fitted[-1]
    frame = problem.subspace.plain_frame()
    if problem.free_frame:
        frame[:rank] = _modal_readout(step, now[:, :rank])
        # Ridge keeps the origin near the data when a mode barely decays.
        leak = np.eye(rank) - step
        frame[rank] = offset @ leak.T @ np.linalg.inv(leak @ leak.T + 1e-5 * np.eye(rank))
    inverse = np.linalg.pinv(frame[:rank])
    change = frame[:rank] @ step @ inverse - np.eye(rank)
    if problem.kind == "flow":  # the bilinear transform, which keeps blocks and stability
        change = 2 / dt * change @ np.linalg.pinv(2 * np.eye(rank) + change)
    forcing = (
        np.vstack([drive, offset - frame[rank] + frame[rank] @ step])
        @ inverse
        / (dt if problem.kind == "flow" else 1)
    )
    forcing[-1] *= bool(len(drive)) or not problem.free_frame
    table = np.vstack([change * (np.abs(change) > 1e-8 * np.abs(change).max()), forcing])
    terms = [*map(sympy.Symbol, library.names + library.input_names), sympy.S.One]
    return _with_terms(
        problem, Model(blank, np.empty(0), frame.ravel(), 0.1), dict(zip(terms, table, strict=True))
    )


def _modal_readout(step: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Rows are real modes, strongest first, scaled to give coordinates of about unit size."""
    rates, vectors = np.linalg.eig(step.T)
    amplitudes = np.sqrt(np.mean(np.abs(states @ np.linalg.pinv(vectors.T)) ** 2, axis=0))
    rows = []
    for k in np.argsort(-amplitudes, kind="stable"):
        mode = vectors[:, k] * max(amplitudes[k], 1e-6 * amplitudes.max())
        if rates[k].imag > 0:
            rows += [2**0.5 * mode.real, 2**0.5 * mode.imag]
        elif rates[k].imag == 0:
            rows.append(mode.real)
    return np.array(rows)


def with_limit_cycles(
    problem: Latent, linear: Model, late: np.ndarray, dt: float, most: int, saturating: bool
) -> Model | None:
    """Gives the `most` liveliest rotating pairs a limit cycle of the right size.

    Either by cubic damping, as in a Hopf normal form, or by a gain that saturates. The second
    cannot blow up, and like a relu network it is linear far out.
    """
    rank, library = problem.subspace.rank, problem.library
    x = list(map(sympy.Symbol, library.names))
    frame, per_step = linear.nuisance.reshape(-1, rank), 1 / dt if problem.kind == "flow" else 1.0
    gains = {
        symbol: term
        for term in library.terms
        if term.func == sympy.tanh
        for symbol in term.free_symbols
    }
    if not set(x) <= set(library.terms) or not (
        x[0] in gains if saturating else x[0] ** 3 in library.terms
    ):
        return None
    rates = library.weights(linear.parameters)[:, [library.terms.index(s) for s in x]]
    power = problem.subspace.encode(frame, problem.subspace.project(late)).var(0)
    energy = power * (frame[:rank] ** 2).sum(1)
    firsts = [i for i in range(rank - 1) if rates[i, i + 1] * rates[i + 1, i] < 0]
    firsts.sort(key=lambda i: -energy[i : i + 2].sum())
    if len(firsts) < most or energy[firsts[most - 1] :][:2].sum() < 0.03 * energy.sum():
        return None
    added: dict[sympy.Expr, np.ndarray] = {}
    for i in firsts[:most]:
        block = rates[i : i + 2, i : i + 2]
        growth = (
            np.trace(block) / 2
            if problem.kind == "flow"
            else np.linalg.det(np.eye(2) + block) ** 0.5 - 1
        )
        for a in (i, i + 1):
            unit, wave = np.eye(rank)[a], np.sqrt(2 * power[a]) * np.sin(np.linspace(0, np.pi, 32))
            term = gains[x[a]] if saturating else -(x[a] ** 3)
            bent = sympy.lambdify(x[a], term.xreplace(library.shapes))(wave)
            # Weighted so that the term's gain falls by the pull from rest to the cycle, where
            # the linear part then cancels it.
            on_cycle, at_rest = bent @ wave / (wave @ wave), bent[1] / wave[1]
            weight = CYCLE_PULL * per_step / (at_rest - on_cycle)
            added[x[a]] = -unit * (weight * on_cycle + growth)
            added[term if saturating else -term] = unit * (weight if saturating else -weight)
    return _with_terms(problem, linear, added)


def with_leak(problem: Latent, model: Model, leak: float, dt: float) -> Model:
    """Every coordinate loses this further share of itself in each step."""
    rates = -leak / (dt if problem.kind == "flow" else 1) * np.eye(problem.subspace.rank)
    own = map(sympy.Symbol, problem.library.names)
    return _with_terms(problem, model, dict(zip(own, rates, strict=True))) if leak else model


def _with_terms(problem: Latent, model: Model, added: dict[sympy.Expr, np.ndarray]) -> Model:
    """Adds each term's weights, one per equation, if the library has the term."""
    library, parameters = problem.library, model.parameters.copy()
    for term, weights in added.items():
        if term in library.terms:
            library.weights(parameters)[:, library.terms.index(term)] += weights
    return replace(model, parameters=parameters, support=library.weights(parameters) != 0)


def independent_frame(problem: Latent, seed: int) -> np.ndarray:
    """Independent components, which separate memories and the drives of different inputs."""
    from sklearn.decomposition import FastICA

    rank = problem.subspace.rank
    with without_warnings():  # an unconverged rotation is still a valid frame
        components = FastICA(rank, random_state=seed % 2**32, max_iter=60).fit(
            _pairs(problem.groups, rank)[1]
        )
    return problem.subspace.plain_frame(components.mixing_.T)


def kink_frame(problem: Latent, form: dict[str, Tensor]) -> tuple[np.ndarray, int]:
    """Coordinates that are the arguments of the network's most telling relu units.

    There the network's own nonlinearity is just relu(x). Returns the frame, and how many leading
    coordinates are such arguments; POD directions complete them.
    """
    rank, modes = problem.subspace.rank, problem.subspace.modes
    slopes = (modes.decoder @ form["V"].cpu().T).numpy()
    offsets = (form["V"].cpu() @ modes.mean + form["b"].cpu()).numpy()
    effects = (modes.decoder[:rank] @ form["W"].cpu()).numpy()
    states = np.vstack([g.projected[:, g.sampled].reshape(-1, len(slopes)) for g in problem.groups])
    basis = np.linalg.qr(np.column_stack([states[:, :rank], np.ones(len(states))]))[0]
    bends = np.maximum(states @ slopes + offsets, 0)
    bends -= basis @ (basis.T @ bends)
    left = bends @ effects.T
    chosen: list[int] = []
    directions, floor = (
        slopes[:rank] / np.linalg.norm(slopes, axis=0).clip(1e-300),
        3e-3 * (left**2).sum(),
    )
    while len(chosen) < rank:
        gains = ((bends.T @ left) ** 2).sum(1) / ((bends**2).sum(0) + 1e-9 * len(states))
        gains *= np.linalg.norm(directions, axis=0) > NEW_DIRECTION
        if gains[unit := int(np.argmax(gains))] <= floor:
            break
        chosen.append(unit)
        bend, direction = (v / np.linalg.norm(v) for v in (bends[:, unit], directions[:, unit]))
        left, bends = (table - np.outer(bend, bend @ table) for table in (left, bends))
        directions = directions - np.outer(direction, direction @ directions)
    others = np.linalg.qr(np.hstack([slopes[:rank, chosen], np.eye(rank)]))[0][:, len(chosen) :]
    encoder = np.hstack([slopes[:, chosen], np.pad(others, ((0, len(slopes) - rank), (0, 0)))])
    sizes = (states @ encoder).std(0) + 1e-300
    readout = np.linalg.pinv(encoder[:rank] / sizes)
    origin = -np.pad(offsets[chosen], (0, rank - len(chosen))) / sizes @ readout
    return np.vstack([readout, origin, encoder[rank:] / sizes @ readout]), len(chosen)
