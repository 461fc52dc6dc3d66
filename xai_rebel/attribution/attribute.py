"""`attribute`: one game, played on the equations and on the network."""

import time
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, cast

import numpy as np
from torch import Tensor

from xai_rebel.attribution import comparison, from_network, mechanism, ranking, sampling
from xai_rebel.attribution.from_equations import equation_values
from xai_rebel.attribution.game import Game, Reader, Values
from xai_rebel.attribution.players import PlayerKind, Players, choose_players, typical_windows
from xai_rebel.attribution.result import Attribution
from xai_rebel.attribution.sampling import Span, affordable
from xai_rebel.core.copying import private_copy
from xai_rebel.core.device import use_device
from xai_rebel.core.distances import spread_out
from xai_rebel.core.equations import Equations
from xai_rebel.core.errors import InputError
from xai_rebel.core.placement import Placement
from xai_rebel.core.progress import report_progress
from xai_rebel.core.system import System
from xai_rebel.core.trajectories import Trajectories
from xai_rebel.explanation.result import Explanation
from xai_rebel.explanation.target import read_out
from xai_rebel.networks.origin import read_batch
from xai_rebel.networks.replay import drive

METHODS = "equations", "shap", "integrated_gradients"
MOST_VALUES, BACKGROUND_POOL = 50_000_000, 500
# The graphs' samples. The tests on the network get this share of the budget, or so many samples.
GRAPH_SAMPLES, TESTS_SHARE, FEWEST_TESTED = 1000, 0.2, 16


def attribute(
    explanation: Explanation,
    inputs: Any = None,
    *,
    players: PlayerKind | None = None,
    target: str | None = None,
    horizon: int | None = None,
    blocks: int = 8,
    samples: int | None = None,
    background: int | None = None,
    methods: Sequence[str] = METHODS,
    seed: int = 0,
    device: str | None = None,
) -> Attribution:
    """Shapley values from the equations, beside the network's own and its integrated gradients.

    `players` are by default the inputs or tokens, or the coordinates if there are none; `"time"`
    divides the horizon into `blocks`. `target` is `"state"`, `"output"` or the name of one output
    or unit, `horizon` steps ahead; by default it is the explanation's own. Without a `horizon`,
    inputs act on an output over the whole trial, and anything else over one step. Samples and
    background are windows drawn from the explanation's test runs, or from runs under `inputs`,
    which mean what they would to `explain`. By default there are as many samples as it takes to
    order the players, within a budget. An absent player takes the background's values whatever the
    others are, so an input earns nothing for merely being correlated with one that matters.
    """
    if not isinstance(explanation, Explanation):
        raise InputError(
            f"Cannot attribute from a {type(explanation).__name__}: pass the result of explain."
        )
    methods = checked_methods(methods)
    _check_counts(horizon=horizon, blocks=blocks, samples=samples, background=background)
    outputs = explanation.network.output_names
    target = target or (explanation.fidelity.target if outputs else "state")
    is_output = bool(outputs) and target != "state" and target in ("output", *outputs)
    with use_device(device):
        network = Placement(explanation.network, is_read=is_output).for_work()
        runs = _runs(explanation, inputs)
    explanation = _on_the_host(explanation)
    system, rng = explanation.system, np.random.default_rng(seed)
    kind = players or ("inputs" if system.input_names else "coordinates")
    kind = "tokens" if kind == "inputs" and network.token_table() is not None else kind
    targets, kept = _target(network, target, is_output)

    def read(states: Tensor, input: Tensor | None = None) -> Tensor:
        return (read_out(network, states, input) if is_output else states)[:, -1, kept]

    if horizon is None and is_output and kind in ("inputs", "tokens", "time"):
        span = Span.up_to_the_answer(runs, explanation.network)
    else:
        span = Span.anywhere(runs, horizon or 1)
    pool = span.draw(BACKGROUND_POOL + (background or sampling.BACKGROUND), rng)
    team = choose_players(explanation, kind, pool, blocks)
    least, most, background = _counts(
        network, span, team, len(targets), methods, samples, background
    )
    printed = _printed(explanation, kept) if is_output else None
    encoder = None if explanation.directions is None else explanation.encode_inputs

    def games(count: int) -> tuple[Game, Game]:
        windows = span.draw(count, rng)
        groups = span.grouped(windows, rng)
        others = typical_windows(pool, team, background, groups.max() + 1, rng)
        game = Game.between(network, read, team, windows, *others, groups=groups)
        game = replace(game, reads_input=is_output and network.reads_input)
        return game, game.on_equations(system, explanation.basis, encoder, printed)

    with np.errstate(all="ignore"):
        # The equations are quick, so they find out how many samples it takes.
        while True:
            game, reduced = games(least)
            values = {"equations": _played("equations", reduced, rng, seed)}
            if least >= most or ranking.is_settled(values["equations"]):
                break
            least = min(2 * least, most)
        is_usable = _usable(game, kind)
        for method in methods[1:]:
            values[method] = _played(method, game, rng, seed)
            is_usable &= ~values[method].diverged
        if not is_usable.any():
            raise InputError("The network diverges on every sample: shorten the horizon.")
        rows, has_failed = np.flatnonzero(is_usable), ~is_usable | values["equations"].diverged
        values = {method: found.of(rows) for method, found in values.items()}
        report_progress("Testing the attributions on the network", 0.0)
        plays = comparison.plays_of_tests(game.size, len(methods)) / TESTS_SHARE
        count = max(affordable(network, span.horizon, background, plays), FEWEST_TESTED)
        tested = spread_out(len(rows), count)
        on_tested = {method: found.of(tested) for method, found in values.items()}
        return Attribution(
            players=team.names,
            targets=targets,
            values=values,
            places=game.samples.places[rows],
            player_values=team.values(game.samples).numpy()[rows],
            effect_error=comparison.effect_error(game, reduced, rows[tested], rng),
            run_error=max(explanation.fidelity.error, explanation.fidelity.long_run_error),
            diverged_share=float(has_failed.mean()),
            deletion=comparison.deletion(game, rows[tested], on_tested, rng),
            graphs=mechanism.graphs(explanation, Span.anywhere(runs, 1).draw(GRAPH_SAMPLES, rng)),
            terms=mechanism.term_contributions(explanation, runs),
            settings={
                "players": kind,
                "target": target,
                "horizon": span.horizon,
                "ends_at_answer": span.ends_at_answer,
                "blocks": blocks,
                "samples": samples or len(is_usable),
                "background": background,
                "methods": methods,
            },
            seed=seed,
            data_fit=explanation.network.data_fit,
        )


def checked_methods(methods: Sequence[str]) -> tuple[str, ...]:
    """The equations and the other methods asked for, with their libraries imported."""
    asked = {methods} if isinstance(methods, str) else set(methods)
    if unknown := asked - set(METHODS):
        raise InputError(f"There is no method {min(unknown)!r}: choose from {', '.join(METHODS)}.")
    chosen = [method for method in METHODS[1:] if method in asked]
    for method in chosen:
        from_network.library_for(method)
    return METHODS[0], *chosen


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise InputError(f"{name} is {count!r}: pass a positive whole number.")


def _on_the_host(explanation: Explanation) -> Explanation:
    """`explanation.system.to("cuda")` moves the equations in place."""
    if explanation.system.start.is_cpu:
        return explanation
    model = replace(explanation.model, system=private_copy(explanation.system).cpu())
    return replace(explanation, front=(model,), chosen=0)


def _target(network: System, target: str, is_output: bool) -> tuple[tuple[str, ...], slice]:
    outputs = network.output_names
    names = outputs if is_output else network.names
    if target not in ("output" if is_output else "state", *names):
        raise InputError(
            f"The network has no {target!r}: pass as target 'state', "
            + (f"'output', an output such as {outputs[0]!r}, " if outputs else "")
            + f"or a unit such as {network.names[0]!r}."
        )
    first = None if target in ("state", "output") else names.index(target)
    kept = slice(None) if first is None else slice(first, first + 1)
    return names[kept], kept


def _printed(explanation: Explanation, kept: slice) -> Reader | None:
    """The output equation, if the explanation's own predictions are read by it."""
    output = explanation.model.output
    if output is None or (
        explanation.fidelity.target == "state" and explanation.directions is None
    ):
        return None

    def read(x: Tensor, input: Tensor | None = None) -> Tensor:
        return output(x[:, -1:].cpu(), None if input is None else input.cpu())[:, 0, kept]

    return read


def _runs(explanation: Explanation, inputs: Any) -> Trajectories:
    if inputs is None:
        return explanation.runs
    if not explanation.system.input_names:
        raise InputError("The explanation has no inputs: leave them out, or give them to explain.")
    return drive(explanation.network, *read_batch(explanation.network, inputs))


def _counts(
    network: System,
    span: Span,
    team: Players,
    targets: int,
    methods: tuple[str, ...],
    samples: int | None,
    background: int | None,
) -> tuple[int, int, int]:
    """The least and the most samples, and the size of each background."""
    players = len(team.names)
    # Nobody and everybody are played in any case.
    plays = 2 + sum(from_network.plays_of(method, players, targets) for method in methods[1:])
    if background is None:
        is_cheap = affordable(network, span.horizon, sampling.BACKGROUND, plays, players) >= 100
        background = sampling.BACKGROUND if is_cheap else sampling.SMALL_BACKGROUND
    room = MOST_VALUES // (players * max(targets, background))
    most = min(
        affordable(network, span.horizon, background, plays, players), sampling.MOST_SAMPLES, room
    )
    most = min(samples or max(most, sampling.FEWEST_SAMPLES), len(span.places))
    if most > room:
        raise InputError(
            f"{most} samples of {players} players and {targets} targets need over "
            f"{MOST_VALUES:,} numbers: ask for fewer samples, or for one target."
        )
    return most if samples else min(most, sampling.FIRST_SAMPLES), most, background


def _usable(game: Game, kind: str) -> np.ndarray:
    effects = game.ends[1] - game.ends[0]
    is_usable = np.isfinite(effects).all(1)
    if is_usable.any() and not effects[is_usable].any():
        raise InputError(
            f"The {kind} do not move the network's target in these samples: choose other "
            "players, a longer horizon or more samples."
        )
    return is_usable


def _played(method: str, game: Game, rng: np.random.Generator, seed: int) -> Values:
    start = time.process_time()
    if method == "shap":
        values = from_network.kernel_shap(game, seed)
    elif method == "integrated_gradients":
        values = from_network.integrated_gradients(game)
    else:
        values = equation_values(game, cast(Equations, game.system), rng)
    return replace(values, seconds=time.process_time() - start, groups=game.groups)
