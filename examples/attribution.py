"""Which inputs does a trained GRU use, and when? The equations and SHAP answer side by side.

The network learns to add a signal to a cue from three steps earlier. An echo that is correlated
with the signal, and plain noise, play no part in the task. Figures go into the folder given as
the first argument, if there is one. Needs `pip install ".[attribution]"`.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import xai_rebel as rebel
from xai_rebel.report.attribution_figures import attribution_figures

NAMES, DELAY = ["signal", "cue", "echo", "noise"], 3


def task(trials, steps):
    signal, cue, other, noise = torch.randn(4, trials, steps)
    inputs = torch.stack([signal, cue, 0.8 * signal + 0.6 * other, noise], -1)
    return inputs, (signal + nn.functional.pad(cue, (DELAY, 0))[:, :steps])[..., None]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.readout = nn.GRU(len(NAMES), 6, batch_first=True), nn.Linear(6, 1)

    def forward(self, inputs):
        return self.readout(self.rnn(inputs)[0])


torch.manual_seed(0)
model = Model()
optimiser = torch.optim.Adam(model.parameters(), 2e-2, weight_decay=1e-4)
for _ in range(500):
    inputs, targets = task(64, 16)
    optimiser.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimiser.step()

explanation = rebel.explain(model, task(30, 100)[0], input_names=NAMES, stability=False)
print(explanation, end="\n\n")

by_input = rebel.attribute(explanation, target="output", horizon=6)
print(by_input, end="\n\n")
print(by_input.to_frame().head(len(NAMES)), end="\n\n")

by_time = rebel.attribute(explanation, players="time", target="output", horizon=6)
for method, players in by_time.relevant.items():
    print(f"The steps that matter, by {method}: {', '.join(players)}")

if sys.argv[1:]:
    import matplotlib.pyplot as plt
    import shap

    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in attribution_figures(by_input).items():
        figure.savefig(folder / f"{name}.png")
    shap.plots.beeswarm(by_input.to_shap(), show=False)
    plt.savefig(folder / "beeswarm.png", bbox_inches="tight")
