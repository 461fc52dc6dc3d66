"""Whether the order of a task network's inputs holds still when trials, fit and samples change.

Usage: python benchmarks/rankings.py [SEEDS] [METHOD ...] [NETWORK ...]. Times are CPU seconds.
"""

import sys
import time
from collections import Counter

import numpy as np
from common import header, row, task_networks

import xai_rebel as rebel
from xai_rebel.attribution.attribute import METHODS

# The seeds take turns among so many explanations, each of other trials.
FITS = 2


def resolved_pairs(result):
    return {(above, below) for above, others in result.outranks.items() for below in others}


def shown(ranking):
    return " > ".join(
        " ".join(sorted(tier)) if len(tier) <= 4 else f"{len(tier)} tokens" for tier in ranking
    )


def main(seeds, methods, names):
    header("network", "commonest ranking", "seeds", "pairs resolved", "reversed", "seconds")
    for name, model, draw in task_networks():
        if (names and name not in names) or draw(2, 0).shape[2:] == (1,):
            continue
        results, times = [], []
        fits = [rebel.explain(model, draw(200, k), seed=k, stability=False) for k in range(FITS)]
        for seed in range(seeds):
            start = time.process_time()
            results.append(rebel.attribute(fits[seed % FITS], methods=methods, seed=seed))
            times.append(time.process_time() - start)
        pairs = set().union(*map(resolved_pairs, results))
        reversals = sum((second, first) in pairs for first, second in pairs) // 2
        [(ranking, count)] = Counter(shown(result.ranking) for result in results).most_common(1)
        row(name, ranking, f"{count} of {seeds}", len(pairs), reversals, f"{np.median(times):.1f}")


if __name__ == "__main__":
    words = sys.argv[2:]
    chosen = [word for word in words if word in METHODS]
    main(int(sys.argv[1]) if sys.argv[1:] else 10, chosen, set(words) - set(chosen))
