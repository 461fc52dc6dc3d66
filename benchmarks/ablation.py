"""What each part of the search contributes, on generated problems.

Usage: python benchmarks/ablation.py series|networks [--count N] [--seed N] [--only TEXT]
"""

import argparse
import time
from dataclasses import replace

import generated
import numpy as np
from common import header, row, terms_of

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained

# Where a part is taken out, the time that it saves goes to more of what remains.
SHARED = {
    "default": {},
    "exact transport in place of Sinkhorn": {"rebel.transport": "exact"},
    "no distance between attractors": {"rebel.transport": "none"},
}
SERIES = SHARED | {
    "random proposals, more of them": {"rebel.optimiser": "random", "series.rounds.batch": 8},
    "no thresholds, wider moves": {"series.rounds.count": 0, "series.in_windows.reach": 2},
}
NETWORKS = SHARED | {
    "random proposals, more of them": {"rebel.optimiser": "random", "network.rounds.batch": 5},
    "no proposals: every usual number of modes": {
        "network.rounds.count": 0,
        "network.first_ranks": 10,
    },
    "no counterexamples": {"network.counterexample_errors": (np.inf, 0.0)},
    "no residual for size": {"network.size_weight": 0.0},
    "no residual for growth": {"network.growth_weight": 0.0},
    "no preference for the same verdict": {"network.wrong_fate": 0.0},
}


def changed(record, changes):
    for path, value in changes.items():
        name, _, rest = path.partition(".")
        inner = changed(getattr(record, name), {rest: value}) if rest else value
        record = replace(record, **{name: inner})
    return record


def judge_series(problem, settings):
    """Whether the terms are the true ones, the error from another start, and the solvers' gap."""
    system, x, other = problem
    fit = rebel.identify(x, system.dt, settings=settings)
    if fit.hidden:  # these systems have none, and the other start gives no value for one
        return False, False, fit.solver_gap > 1e-5
    run = rebel.simulate(fit.system, other[0], 50).states[0].numpy()
    is_exact = set(terms_of(fit.system)) == set(terms_of(system))
    return is_exact, unexplained(other[:50], run) < 0.1, fit.solver_gap > 1e-5


def judge_network(problem, settings):
    """Terms, the error on test runs, the two together at the search's price, and the fate."""
    result = rebel.explain(*problem, stability=False, settings=settings)
    error = min(result.fidelity.error, 1.0)
    priced = error + settings.network.term_worth * result.size
    return result.size, error, priced, len(set(result.verdict.values())) == 1


def tabulate(problems, judge, variants, columns, compared):
    """`compared` gives a figure of merit from the columns, by which variants meet the default."""
    judge(problems[0], rebel.Settings())  # compiles and imports
    header("search", *columns, "better, worse than the default", "seconds")
    default = None
    for label, changes in variants.items():
        settings, start = changed(rebel.Settings(), changes), time.process_time()
        figures = np.array([judge(problem, settings) for problem in problems], float)
        seconds, merit = (time.process_time() - start) / len(problems), compared(figures)
        default = merit if default is None else default
        duel = f"{(merit > default + 0.005).sum()}, {(merit < default - 0.005).sum()}"
        means = (format(m, form) for m, form in zip(figures.mean(0), columns.values(), strict=True))
        row(label, *means, duel if changes else "", f"{seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["series", "networks"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the variants whose label has this text")
    options = parser.parse_args()
    variants = {
        label: changes
        for label, changes in (SERIES if options.part == "series" else NETWORKS).items()
        if options.only in label or not changes
    }
    if options.part == "series":
        columns = {"true terms": ".0%", "R² ≥ 0.9 from another start": ".0%", "unconfirmed": ".0%"}
        problems = generated.series(options.count or 60, options.seed)
        tabulate(problems, judge_series, variants, columns, lambda x: x[:, 0] + x[:, 1])
    else:
        columns = {"terms": ".1f", "error": ".3f", "priced": ".3f", "same verdict": ".0%"}
        problems = generated.networks(options.count or 24, options.seed)
        tabulate(problems, judge_network, variants, columns, lambda x: x[:, 3] - x[:, 2])
