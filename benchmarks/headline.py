"""The paper's series and the fMRI networks, beside PySINDy. Usage: python benchmarks/headline.py"""

import resource

import numpy as np
from common import LORENZ, data_folder, flow, header, row, terms_of, timed
from peers import free_run_error, swept_sindy

import xai_rebel as rebel
from xai_rebel.core.distances import unexplained

STEPS = 360


def series():
    header("series", "method", "terms", "free-run error", "true terms", "seconds")
    truth = set(terms_of(flow(LORENZ, [0, 0, 0], 1.0)))
    methods = {
        "xai_rebel": lambda x, dt: rebel.identify(x, dt).system,
        "xai_rebel, refine=False": lambda x, dt: rebel.identify(x, dt, refine=False).system,
        "PySINDy, swept": swept_sindy,
    }
    for name, dt in (("cylinder_pod", 0.01), ("lorenz", 0.02)):
        x = np.load(data_folder() / f"series/{name}.npy").T
        for label, method in methods.items():
            method(x[:100], dt)  # compiles and imports
            system, seconds = timed(method, x, dt)
            exact = set(terms_of(system)) == truth if name == "lorenz" else ""
            row(
                name,
                label,
                system.size,
                f"{free_run_error(system, x):.2g}",
                exact,
                f"{seconds:.1f}",
            )


def ours(network, run):
    explanation = rebel.explain(network, target="state", starts=network.start[None])
    return explanation.size, explanation.predict(steps=STEPS)[0]


def sindy_on_pod(network, run):
    basis = rebel.pod(run, energy=0.95)
    system = swept_sindy(basis.encode(run).numpy(), 1.0, "map")
    return system.size, basis.decode(rebel.simulate(system, steps=STEPS).states[0])


def networks():
    results = {}
    for path in sorted((data_folder() / "fmri_plrnn").glob("*.mat")):
        network = rebel.load_network(path)
        verdict, run = (
            rebel.long_run(network).verdict,
            rebel.simulate(network, steps=STEPS).states[0],
        )
        for label, method in (("xai_rebel", ours), ("PySINDy, swept", sindy_on_pod)):
            if verdict in ("fixed point", "oscillation"):
                (size, predicted), seconds = timed(method, network, run)
                error = unexplained(run.numpy(), predicted.numpy())
                results.setdefault((verdict, label), []).append((error <= 0.1, size, seconds))
    header("networks", "method", "R² ≥ 0.9", "median terms", "median seconds")
    for (verdict, label), rows in results.items():
        good, sizes, seconds = np.transpose(rows)
        row(
            verdict,
            label,
            f"{good.sum():.0f} of {len(good)}",
            np.median(sizes),
            f"{np.median(seconds):.1f}",
        )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    series()
    networks()
