"""A network of a resting scan that settles, and one of simulated BOLD that cycles, as equations.

Each is explained as in Kroll and Kamps (arXiv:2501.01476), by thresholds in plain POD coordinates,
and then by the default search.

Usage: python examples/fmri_networks.py [folder for the figures]
"""

import sys
from pathlib import Path

import xai_rebel as rebel
from xai_rebel.report.equation_figures import run_figure

for name in ("fmri_settling", "fmri_oscillating"):
    published = rebel.explain(name, modes=3, refine=False, stability=False)
    refined = rebel.explain(name)
    print(f"{name}, as published, {published.size} terms. {published.trust}\n")
    print(f"{name}, refined. {refined}\n")
    if len(sys.argv) > 1:
        (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
        run_figure(published).savefig(folder / f"{name}_published.png", dpi=150)
        run_figure(refined).savefig(folder / f"{name}.png", dpi=150)
