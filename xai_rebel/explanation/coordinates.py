"""Coordinates inside the POD subspace in which equations tend to be short, with first guesses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import sympy
from torch import Tensor

from xai_rebel.core.distances import spread_out
from xai_rebel.core.library import relu
from xai_rebel.core.system import System
from xai_rebel.core.threads import without_warnings
from xai_rebel.explanation.latent import Latent
from xai_rebel.explanation.readability import depends_on
from xai_rebel.fitting.population import Candidates
from xai_rebel.fitting.starts.guesses import Guesses


def _pairs(objective: Latent) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of (kept coefficients, inputs, 1), of the coefficients one step later, and weights."""
    now, later, weights, rank = [], [], [], objective.subspace.rank
    for group, share in zip(objective.groups, objective.shares, strict=True):
        kept = group.coefficients[..., :rank]
        regressors = np.concatenate([kept, group.inputs, np.ones_like(kept[..., :1])], -1)
        now.append(regressors[:, :-1].reshape(-1, regressors.shape[2]))
        later.append(kept[:, 1:].reshape(-1, rank))
        weights.append(np.full(len(later[-1]), (share / len(later[-1]) / group.variance) ** 0.5))
    return np.vstack(now), np.vstack(later), np.concatenate(weights)[:, None]


def linear_model(objective: Latent) -> Candidates:
    """The best one-step linear model, about its fixed point and in real modal coordinates.

    There it falls into blocks: one term per decaying mode, and four per rotating pair. Without
    inputs, a pair is written with three.
    """
    rank, library, dt = objective.subspace.rank, objective.library, objective.dt
    now, later, weights = _pairs(objective)
    fitted = np.linalg.lstsq(now * weights, later * weights, rcond=1e-10)[0]
    step, drive, offset = fitted[:rank], fitted[rank:-1], fitted[-1]
    frame = objective.subspace.plain_frame()
    if objective.has_free_frame:
        frame[:rank] = _modal_readout(step, now[:, :rank])
        # Ridge keeps the origin near the data when a mode barely decays.
        leak = np.eye(rank) - step
        frame[rank] = offset @ leak.T @ np.linalg.inv(leak @ leak.T + 1e-5 * np.eye(rank))
    inverse = np.linalg.pinv(frame[:rank])
    change = frame[:rank] @ step @ inverse - np.eye(rank)
    forcing = np.vstack([drive, offset - frame[rank] + frame[rank] @ step]) @ inverse
    if objective.kind == "flow":  # the bilinear transform, which keeps blocks and stability
        change, forcing = 2 / dt * change @ np.linalg.pinv(2 * np.eye(rank) + change), forcing / dt
    if objective.has_free_frame and not len(drive):
        turn = _to_oscillators(change, objective.settings.network.least_turn)
        frame[:rank], change = np.linalg.solve(turn, [frame[:rank], change @ turn])
    forcing[-1] *= bool(len(drive)) or not objective.has_free_frame
    table = np.vstack([change * (np.abs(change) > 1e-8 * np.abs(change).max()), forcing])
    terms = [*map(sympy.Symbol, library.names + library.input_names), sympy.S.One]
    return _with_terms(
        objective, standing_still(objective, frame), dict(zip(terms, table, strict=True))
    )


def _to_oscillators(change: np.ndarray, least_turn: float) -> np.ndarray:
    """New coordinates x P, in which each rotating block B of x' = x B is a damped oscillator.

    The first coordinate stays, and the second becomes its rate divided by ω = √det B. By
    Cayley-Hamilton, x₀' = ω x₁ and x₁' = −ω x₀ + (tr B) x₁.
    """
    turn = np.eye(len(change))
    for i in range(len(change) - 1):
        block = change[i : i + 2, i : i + 2]
        if abs(block[1, 0]) > least_turn * abs(block[0, 0]) + 1e-8 * np.abs(change).max():
            turn[i : i + 2, i + 1] = block[:, 0] / np.sqrt(np.linalg.det(block))
    return turn


def standing_still(objective: Latent, frame: np.ndarray) -> Candidates:
    blank = objective.library.blank()
    return Candidates(blank, np.zeros(len(blank), bool), frame.ravel(), np.array(1.0))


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
    objective: Latent, linear: Candidates, late: np.ndarray, most: int, saturating: bool
) -> Candidates | None:
    """Gives the `most` liveliest rotating pairs a limit cycle of the right size.

    Either by cubic damping, as in a Hopf normal form, or by a gain that saturates. The second
    cannot blow up, and like a relu network it is linear far out. `late` holds POD coefficients of
    the network's attractor.
    """
    rank, library = objective.subspace.rank, objective.library
    x = list(map(sympy.Symbol, library.names))
    frame, settings = objective.subspace.frames(linear.nuisance), objective.settings.network
    per_step = 1 / objective.dt if objective.kind == "flow" else 1.0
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
    power = objective.subspace.encode(frame, late).var(0)
    energy = power * (frame[:rank] ** 2).sum(1)
    firsts = [i for i in range(rank - 1) if rates[i, i + 1] * rates[i + 1, i] < 0]
    firsts.sort(key=lambda i: -energy[i : i + 2].sum())
    if (
        len(firsts) < most
        or energy[firsts[most - 1] :][:2].sum() < settings.cycle_share * energy.sum()
    ):
        return None
    added: dict[sympy.Expr, np.ndarray] = {}
    for i in firsts[:most]:
        block = rates[i : i + 2, i : i + 2]
        growth = (
            np.trace(block) / 2
            if objective.kind == "flow"
            else np.linalg.det(np.eye(2) + block) ** 0.5 - 1
        )
        # Only the rate is damped, as in Rayleigh's oscillator, so twice as much as the pair.
        rate, unit = x[i + 1], 2 * np.eye(rank)[i + 1]
        wave = np.sqrt(2 * power[i + 1]) * np.sin(np.linspace(0, np.pi, 32))
        term = gains[rate] if saturating else rate**3
        bent = sympy.lambdify(rate, term.xreplace(library.shapes))(wave)
        # Weighted so that the term's gain falls by the pull from rest to the cycle, where the
        # linear part then cancels it (Krylov and Bogoliubov's describing function).
        on_cycle, at_rest = bent @ wave / (wave @ wave), bent[1] / wave[1]
        weight = settings.cycle_pull * per_step / (at_rest - on_cycle)
        added[rate], added[term] = -unit * (weight * on_cycle + growth), unit * weight
    return _with_terms(objective, linear, added)


def _with_terms(
    objective: Latent, model: Candidates, added: dict[sympy.Expr, np.ndarray]
) -> Candidates:
    """Adds each term's weights, one per equation, if the library has the term."""
    library, parameters = objective.library, model.parameters.copy()
    for term, weights in added.items():
        if term in library.terms:
            library.weights(parameters)[:, library.terms.index(term)] += weights
    support = library.support(library.weights(parameters) != 0)
    return replace(model, parameters=parameters, support=support)


def regressions(objective: Latent, linear: Candidates, network: System, seed: int) -> Candidates:
    """Nonlinear starts from regressions of single steps, in several frames."""
    found = _regressions(objective, linear, network, seed)
    starts = [replace(model, nuisance=frame.ravel()) for frame, model in found]
    return Candidates.joined([linear[None][:0], *starts])


def _regressions(
    objective: Latent, linear: Candidates, network: System, seed: int
) -> Iterator[tuple[np.ndarray, Candidates]]:
    library, rank, settings = objective.library, objective.subspace.rank, objective.settings.network
    if objective.has_free_frame and (form := network.relu_form()):
        frame, kinks = kink_frame(objective, form)
        guesses, kinked = (
            objective.guesses(frame),
            [relu(sympy.Symbol(x)) for x in library.names[:kinks]],
        )
        terms = guesses.simple_terms(1) | np.isin(library.terms, kinked)
        if rank * terms.sum() <= settings.most_kink_weights:
            yield frame, guesses.model(terms)
    frames = [objective.subspace.frames(linear.nuisance)]
    if rank > settings.most_polynomial_modes and objective.has_free_frame:
        if library.input_names:
            yield frames[0], _with_nonlinear_inputs(objective.guesses(frames[0]), linear)
        return
    if objective.has_free_frame and rank > 1:
        frames.append(independent_frame(objective, seed))
    for frame in frames:
        guesses = objective.guesses(frame)
        models = [guesses.sparse(guesses.subsets(guesses.tiers()[-1]))[-2:]]
        if frame is frames[0]:  # the span of all monomials is the same in every frame
            models += [guesses.model(guesses.simple_terms(degree)) for degree in (2, 3)]
        for model in Candidates.joined(models).distinct():
            if 0 < library.weights(model.support).sum() <= settings.most_weights:
                yield frame, model


def _with_nonlinear_inputs(guesses: Guesses, linear: Candidates) -> Candidates:
    """The linear model with those terms of the inputs alone that pay. These cannot blow up."""
    library, offer = guesses.library, guesses.offer
    on_inputs = ~depends_on(library, library.names)
    found = guesses.sparse(guesses.subsets(offer.simple & (on_inputs | (offer.complexity <= 1))))
    added = library.weights(found.support[-1]) & on_inputs
    return guesses.model(library.weights(linear.support) | added)


def independent_frame(objective: Latent, seed: int) -> np.ndarray:
    """Independent components, which separate memories and the drives of different inputs."""
    from sklearn.decomposition import FastICA

    rank = objective.subspace.rank
    with without_warnings():  # an unconverged rotation is still a valid frame
        components = FastICA(rank, random_state=seed % 2**32, max_iter=60).fit(_pairs(objective)[1])
    return objective.subspace.plain_frame(components.mixing_.T)


def kink_frame(objective: Latent, form: dict[str, Tensor]) -> tuple[np.ndarray, int]:
    """Coordinates that are the arguments of the network's most telling relu units.

    There the network's own nonlinearity is just relu(x). Returns the frame, and how many leading
    coordinates are such arguments; POD directions complete them.
    """
    subspace, settings = objective.subspace, objective.settings.network
    rank, modes = subspace.rank, subspace.modes.basis
    slopes = (modes.decoder[: subspace.width] @ form["V"].cpu().T).numpy()
    offsets = (form["V"].cpu() @ modes.mean + form["b"].cpu()).numpy()
    effects = (modes.encoder[:, :rank].T @ form["W"].cpu()).numpy()
    states = np.vstack(
        [g.coefficients[..., : len(slopes)].reshape(-1, len(slopes)) for g in objective.groups]
    )
    states = states[spread_out(len(states), objective.settings.data.regression_rows)]
    basis = np.linalg.qr(np.column_stack([states[:, :rank], np.ones(len(states))]))[0]
    bends = np.maximum(states @ slopes + offsets, 0)
    bends -= basis @ (basis.T @ bends)
    left = bends @ effects.T
    chosen: list[int] = []
    directions, floor = (
        slopes[:rank] / np.linalg.norm(slopes, axis=0).clip(1e-300),
        settings.kink_share * (left**2).sum(),
    )
    while len(chosen) < min(rank, len(offsets)):
        gains = ((bends.T @ left) ** 2).sum(1) / ((bends**2).sum(0) + 1e-9 * len(states))
        gains *= np.linalg.norm(directions, axis=0) > settings.new_direction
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
