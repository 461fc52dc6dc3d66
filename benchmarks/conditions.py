"""The attractors of task networks in each condition, over several draws of the trials.

Usage: python benchmarks/conditions.py [SEEDS]. Times are CPU seconds.
"""

import sys
import time
from collections import Counter

import numpy as np
from common import header, row, task_networks

import xai_rebel as rebel


def kinds(report):
    """Each condition's attractors, whichever order the conditions came in."""
    counts = (Counter(x.type for x in (*one.manifolds, *one.attractors)) for one in report)
    return ", ".join(
        sorted(" and ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in c.items()) for c in counts)
    )


def main(seeds):
    header("network", "attractors in each condition", "seeds", "drift in a trial", "seconds")
    for name, model, draw in task_networks():
        network, found, drifts, times = (
            rebel.as_network(model, inputs=draw(2, 0)),
            Counter(),
            [],
            [],
        )
        for seed in range(seeds):
            trials, start = rebel.record(model, draw(200, seed)), time.process_time()
            report = rebel.stability_by_condition(network, trials, seed=seed)
            times.append(time.process_time() - start)
            found[kinds(report)] += 1
            drifts += [m.drift_speed * report.horizon for one in report for m in one.manifolds]
        drift = f"{min(drifts):.1%} to {max(drifts):.1%}" if drifts else ""
        for attractors, count in found.most_common():
            row(name, attractors, f"{count} of {seeds}", drift, f"{np.median(times):.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
