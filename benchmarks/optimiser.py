"""What BoTorch gains over random search in the published algorithm, at equal time.

Usage: python benchmarks/optimiser.py
"""

import numpy as np
from common import LORENZ, data_folder, flow, header, row, sample, timed
from scaling import lorenz_96
from xai_rebel.identification.regression import WeakForm
from xai_rebel.identification.samples import Samples
from xai_rebel.identification.starts import Starts

import xai_rebel as rebel
from xai_rebel.core.trajectories import as_trajectories
from xai_rebel.identification.thresholds import ThresholdSearch

SEEDS = range(10)


def searcher(x, dt, degree):
    data = as_trajectories(x, dt)
    samples = Samples.of(data, "flow")
    offer = rebel.terms.polynomials(degree).offer(data.names, (), x, 1.0)
    starts = Starts(offer, [WeakForm(samples, samples.guess, 1)])

    def best_score(seed, **variant):
        search = ThresholdSearch(samples, starts, offer.simple, rebel.Variant(**variant))
        seconds = timed(search.run, np.random.default_rng(seed))[1]
        return min(search.bic(c, 0.5) for c in search.candidates.values()), seconds

    return best_score


def compare(label, x, dt, degree):
    search, rounds = searcher(x, dt, degree), rebel.Variant().rounds
    search(0)  # compiles and imports
    guided, seconds = np.transpose([search(seed) for seed in SEEDS])
    per_round = search(0, optimiser="random")[1] / (rounds + 1)
    affordable = round(np.mean(seconds) / per_round) - 1
    blind, blind_seconds = np.transpose(
        [search(s, optimiser="random", rounds=affordable) for s in SEEDS]
    )
    scores = (
        f"{np.median(s):.0f} in {np.mean(t):.2f} s"
        for s, t in ((guided, seconds), (blind, blind_seconds))
    )
    row(label, *scores, f"{(guided < blind - 1).sum()} / {(guided > blind + 1).sum()}")


if __name__ == "__main__":
    header("series", "BoTorch: median BIC", "random: median BIC", "BoTorch wins / loses, of 10")
    with np.errstate(all="ignore"):
        compare("cylinder wake", np.load(data_folder() / "series/cylinder_pod.npy").T, 0.01, 3)
        compare("Lorenz, 2% noise", sample(flow(LORENZ, [-8.0, 8, 27], 0.01), 500, 0.02), 0.01, 3)
        compare("Lorenz-96 in 6 variables, 1% noise", sample(lorenz_96(6), 500, 0.01), 0.01, 2)
