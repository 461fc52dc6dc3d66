import numpy as np
import pytest
import sympy
import torch
from scipy.integrate import solve_ivp
from torchdiffeq import odeint

from xai_rebel import Equations, InputError, simulate
from xai_rebel.core import rollout
from xai_rebel.core.expansion import Expansion
from xai_rebel.core.kernels import Limits
from xai_rebel.core.library import TIME, Library, relu

x, y, u, k = sympy.symbols("x y u k")
TERMS = [
    *(sympy.S.One, x, x * y**2, u * y, sympy.sin(k * x), sympy.cos(TIME) * y, sympy.exp(-(x**2))),
    *(sympy.tanh(y), relu(x - y), x / (k + y**2), sympy.log(2 + x**2), (1 + y**2) ** k, abs(y)),
]


def library_with(shape):
    return Library(["x", "y"], ["u"], TERMS, {k: shape})


def run(library, parameters, start, times, inputs, kind, derivatives="none", tolerance=1e-11):
    columns = library.columns(np.ones((2, len(TERMS)), bool))
    limits = Limits(np.full(2, tolerance), np.full(2, 1e9), 1e4)
    spans = rollout.spans_of(np.zeros(1), len(times))
    scheme = rollout.scheme_for(kind, tolerance)
    program = library.program(columns)
    return rollout.roll_out(
        program, parameters, start[None], spans, times, inputs, scheme, limits, derivatives
    )


def test_compiled_and_torch_terms_match_sympy():
    rng, library = np.random.default_rng(0), library_with(0.7)
    states, inputs, times = rng.normal(size=(20, 2)), rng.normal(size=(20, 1)), rng.normal(size=20)
    call = sympy.lambdify([x, y, u, TIME, k], TERMS, [{"relu": lambda a: max(a, 0)}, "math"])
    expected = [call(*s, *i, t, 0.7) for s, i, t in zip(states, inputs, times, strict=True)]
    program = library.program(
        library.columns(np.arange(2 * len(TERMS)).reshape(2, -1) < len(TERMS))
    )
    compiled = rollout.evaluate_terms(program, np.array([0.7]), states, times, inputs)
    np.testing.assert_allclose(compiled, expected, rtol=1e-12)
    in_torch = library.features(*map(torch.from_numpy, (states, inputs, times)))
    np.testing.assert_allclose(in_torch, expected, rtol=1e-12)


@pytest.mark.parametrize("kind", ["flow", "map"])
@pytest.mark.parametrize("seed", range(2))
def test_rollout_and_sensitivities_match_torchdiffeq_and_autograd(kind, seed):
    rng = np.random.default_rng(seed)
    times, inputs = np.cumsum(rng.uniform(0.05, 0.2, 4)), rng.normal(size=(4, 1))
    start, weights = np.array([2.0, 0.9]), 0.02 * rng.normal(size=2 * len(TERMS))

    def reference(both):
        state, table = both[:2], both[2:].reshape(2, -1).T
        expansion = Expansion(library_with(0.7), table)
        for span, held in zip(
            torch.tensor(times).unfold(0, 2, 1), torch.tensor(inputs), strict=False
        ):
            if kind == "map":
                state = state + expansion(state, held, span[0])
            else:
                field = lambda t, s, held=held: expansion(s, held, t)  # noqa: E731
                state = odeint(field, state, span, rtol=1e-10, atol=1e-10)[1]
        return state

    both = torch.tensor(np.r_[start, weights])
    out = run(library_with(0.7), np.r_[weights, 0.7], start, times, inputs, kind, "all")[-1]
    np.testing.assert_allclose(out[:, 0], reference(both), atol=1e-8)
    by_autograd = torch.autograd.functional.jacobian(reference, both)
    np.testing.assert_allclose(out[:, 1:-1], by_autograd, atol=1e-6)
    above, below = (
        run(library_with(0.7), np.r_[weights, 0.7 + d], start, times, inputs, kind)[-1, :, 0]
        for d in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(out[:, -1], (above - below) / 2e-5, atol=1e-6)


def test_cheap_scheme_keeps_its_tolerance():
    rng = np.random.default_rng(1)
    arguments = np.r_[0.1 * rng.normal(size=2 * len(TERMS)), 0.7], np.ones(2), np.arange(3.0)
    loose, tight = (
        run(library_with(0.7), *arguments, np.ones((3, 1)), "flow", tolerance=tolerance)
        for tolerance in (1e-4, 1e-11)
    )
    assert 0 < np.abs(loose - tight).max() < 2e-3


def test_stiff_oscillator_at_coarse_sampling_matches_scipy():
    system = Equations.from_sympy({x: y, y: 20 * (1 - x**2) * y - x}, [2.0, 0.0], dt=1.0)
    field = lambda t, s: [s[1], 20 * (1 - s[0] ** 2) * s[1] - s[0]]  # noqa: E731
    exact = solve_ivp(field, (0, 39), [2, 0], "Radau", np.arange(40), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(simulate(system, steps=40).states[0], exact.y.T, atol=1e-5)


def test_a_diverging_member_is_marked_and_spares_the_others():
    runs = simulate(Equations.from_sympy({x: x**2}, [0.0], dt=0.3), [[1.0], [-1.0]], 10)
    assert runs.diverged == (True, False)
    assert runs.states[0][:4].isfinite().all()
    assert runs.states[0][4:].isnan().all()
    np.testing.assert_allclose(runs.states[1][:, 0], -1 / (1 + 0.3 * np.arange(10)), atol=1e-8)


def test_threads_do_not_change_the_result(lorenz):
    starts, before = lorenz.start + torch.eye(3).repeat(20, 1), torch.get_num_threads()
    try:
        runs = [torch.set_num_threads(n) or lorenz.run(starts, 1000) for n in (1, 2)]
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*runs)


def test_step_run_and_jacobian_agree(lorenz):
    states = lorenz.run(lorenz.start[None], 5)[0]
    torch.testing.assert_close(lorenz.step(states[:-1]), states[1:])
    by_autograd = torch.autograd.functional.jacobian(lorenz.step, states[0])
    torch.testing.assert_close(lorenz.jacobian(states)[0], by_autograd, atol=1e-6, rtol=0)


def test_an_input_is_held_until_the_next_sample():
    system = Equations.from_sympy({x: u}, [0.0], dt=0.5, inputs=(u,))
    states = simulate(system, inputs=[[2.0], [-4.0], [99.0]]).states[0]
    np.testing.assert_allclose(states[:, 0], [0, 1, -1], atol=1e-12)


def test_batched_weights_run_one_model_per_trial():
    weights = torch.tensor([[[-0.5]], [[1.0]]], dtype=torch.float64)
    system = Equations(Expansion(Library(["x"], [], [x]), weights), "map", 1.0, [1.0])
    assert simulate(system, [[1.0], [1.0]], 3).stacked()[:, -1, 0].tolist() == [0.25, 4.0]


@pytest.mark.parametrize(("term", "cause"), [(sympy.gamma(x), "compiled"), (k, "unknown symbol")])
def test_unusable_terms_are_refused(term, cause):
    with pytest.raises(InputError, match=cause):
        Library(["x"], [], [term])


def test_batched_weights_must_match_the_starts():
    weights = torch.ones(2, 1, 1, dtype=torch.float64)
    system = Equations(Expansion(Library(["x"], [], [x]), weights), "map", 1.0, [1.0])
    with pytest.raises(InputError, match="one start for each"):
        simulate(system, [[1.0]] * 3, 2)


@pytest.mark.parametrize("scheme", [rollout.BOGACKI_SHAMPINE, rollout.DORMAND_PRINCE])
def test_the_tableaux_are_explicit_and_meet_the_quadrature_conditions(scheme):
    nodes, powers = scheme.tableau.sum(1), np.arange(int(scheme.order))
    assert not np.triu(scheme.tableau).any()
    np.testing.assert_allclose(nodes ** powers[:, None] @ scheme.tableau[-1], 1 / (powers + 1))
    np.testing.assert_allclose(nodes ** powers[:-1, None] @ scheme.error, 0, atol=1e-14)
