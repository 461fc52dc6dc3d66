"""Two PLRNNs trained on fMRI, one that settles and one with a limit cycle, as a few equations.

Each is explained as in Kroll and Kamps (arXiv:2501.01476), by thresholds in plain POD coordinates,
and then by the default search.

Usage: python examples/fmri_networks.py [folder for the figures]
"""

import sys
from pathlib import Path

import xai_rebel as rebel
from xai_rebel.report.equation_figures import run_figure

for name, modes in (("fmri_settling", 3), ("fmri_oscillating", 4)):
    published = rebel.explain(name, modes=modes, refine=False, stability=False)
    refined = rebel.explain(name)
    print(f"{name}, as published, {published.size} terms. {published.trust}\n")
    print(f"{name}, refined. {refined}\n")
    if len(sys.argv) > 1:
        (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
        run_figure(published).savefig(folder / f"{name}_published.png", dpi=150)
        run_figure(refined).savefig(folder / f"{name}.png", dpi=150)
