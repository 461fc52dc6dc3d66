"""Explanations of the task networks: their answers, their motifs, and the tests of those.

Usage: python benchmarks/mechanisms.py [SEEDS]. Times are CPU seconds.
"""

import sys
import time
from collections import Counter

import numpy as np
from common import header, row, task_networks

import xai_rebel as rebel
from xai_rebel.explanation.motifs.finding import claims


def main(seeds):
    header(
        "network", "terms", "R²", "motifs (seeds)", "interventions' R²", "seconds", "of it motifs"
    )
    for name, model, draw in task_networks():
        results, times, extra, errors = [], [], [], []
        for seed in range(seeds):
            trials, start = draw(200, seed), time.process_time()
            results.append(rebel.explain(model, trials, seed=seed))
            middle = time.process_time()
            # Those that fail count too, or the agreement would be that of the survivors.
            errors += [motif.test.error for motif in claims(results[-1])]
            times.append(time.process_time() - start)
            extra.append(time.process_time() - middle)
        kinds = Counter(kind for one in results for kind in {motif.kind for motif in one.motifs})
        row(
            name,
            ", ".join(str(one.size) for one in results),
            f"{1 - np.median([one.fidelity.error for one in results]):.3f}",
            ", ".join(f"{kind} ({count})" for kind, count in sorted(kinds.items())),
            f"{1 - np.median(errors):.2f}",
            f"{np.median(times):.1f}",
            f"{np.median(extra):.1f}",
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
