"""Is the oscillation of a network trained on BOLD stable? A fitted differential equation tells.

Stepping the network measures how a disturbance grows over a finite run. On any oscillation that
rate is close to zero, because a shift of phase hardly grows or shrinks, and it hides what happens
to the amplitude. A differential equation's orbit can be closed exactly, and its Floquet
multipliers leave the phase out.
"""

import numpy as np

import xai_rebel as rebel

network = rebel.load_network("fmri_oscillating")
explanation = rebel.explain(network, kind="flow")

run = explanation.network_stability.run
print(f"Stepping the network {run.steps:,} times: {run.verdict}, period {run.period:.1f} s.")
print(f"A disturbance changes by a factor of {np.exp(run.exponent * run.period):.2f} a period.\n")

report = rebel.stability(explanation.system)
print(f"The fitted differential equation, in {len(report.variables)} variables:")
print(report, end="\n\n")
print(explanation.agreement)
