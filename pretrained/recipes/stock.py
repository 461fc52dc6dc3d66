"""Trains the pretrained networks that are ordinary torch layers. Pass names to train only those."""

import sys
from pathlib import Path

import sympy
import torch
from torch import nn

from xai_rebel import Equations, simulate
from xai_rebel.analysis.verdict import long_run
from xai_rebel.networks.formats import write_file
from xai_rebel.networks.loading import load_network

ZOO = Path(__file__).parents[1]
UNITS, BATCH = 16, 64


class Model(nn.Module):
    def __init__(self, layer, channels, outputs=None):
        super().__init__()
        self.rnn = layer(channels, UNITS, batch_first=True)
        self.readout = nn.Linear(UNITS, outputs or channels)

    def forward(self, inputs):
        return self.readout(self.rnn(inputs)[0])

    def fit(self, draw, iterations):
        optimiser = torch.optim.AdamW(self.parameters(), 2e-2)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, iterations)
        for _ in range(iterations):
            inputs, targets = draw()
            optimiser.zero_grad()
            # Targets may cover only the last steps.
            nn.functional.mse_loss(self(inputs)[:, -targets.shape[1] :], targets).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.step()
            schedule.step()


def saved(name, weights, **options):
    write_file(ZOO / f"{name}.safetensors", weights, options)
    return load_network(ZOO / f"{name}.safetensors")


def flip_flop_task(trials=BATCH, steps=64, rate=0.05):
    """Pulses of ±1 on three channels, and each channel's latest pulse."""
    signs = torch.randn(trials, steps, 3).sign()
    is_pulse = torch.rand(trials, steps, 3) < rate
    is_pulse[:, 0] = True
    latest = (is_pulse * torch.arange(steps)[:, None]).cummax(1).values
    return signs * is_pulse, signs.gather(1, latest)


def flip_flop_gru():
    model = Model(nn.GRU, 3)
    model.fit(flip_flop_task, 1000)
    # Inp[t] drives state t, so its first column belongs to the start.
    example = nn.functional.pad(flip_flop_task(1, 2000)[0][0].T, (1, 0)).to(torch.int8)
    weights = {**model.state_dict(), "Inp": example}
    names = {"input_names": [f"pulse{k}" for k in range(3)]}
    network = saved("flip_flop_gru", weights, output_names=[f"bit{k}" for k in range(3)], **names)
    pulses, bits = flip_flop_task(100, 1001)
    outputs = network.observe(simulate(network, inputs=pulses).stacked())[:, 1:]
    print("flip_flop_gru: share of bits right", (outputs.sign() == bits[:, :-1]).double().mean())
    print("Root-mean-square error", (outputs - bits[:, :-1]).square().mean().sqrt())


def context_task(trials=BATCH, steps=40):
    """Noisy motion and colour, a cue for one of them, and the sign of that one's mean."""
    strengths = torch.randn(trials, 1, 2).sign() * (0.2 + 0.8 * torch.rand(trials, 1, 2))
    cues = nn.functional.one_hot(torch.randint(2, (trials, 1)), 2).float()
    evidence = strengths + torch.randn(trials, steps, 2)
    answer = (strengths * cues).sum(2, keepdim=True).sign()
    return torch.cat([evidence, cues.expand(-1, steps, -1)], 2), answer.expand(-1, 5, -1)


def context_gru():
    model = Model(nn.GRU, 4, 1)
    model.fit(context_task, 1000)
    examples = nn.functional.pad(context_task(200)[0].mT, (1, 0)).half().contiguous()
    names = ["motion", "colour", "cue_motion", "cue_colour"]
    weights = {**model.state_dict(), "Inp": examples}
    saved("context_gru", weights, input_names=names, output_names=["choice"])
    inputs, answers = context_task(10_000)
    right = model(inputs)[:, -1].sign() == answers[:, -1]
    ideal = (inputs[..., :2] * inputs[..., 2:]).sum((1, 2)).sign() == answers[:, -1, 0]
    print(
        "context_gru: right", right.double().mean(), "and an ideal observer", ideal.double().mean()
    )


def oscillator_lstm():
    x, v = sympy.symbols("x v")
    truth = Equations.from_sympy({x: v, v: (1 - x**2) * v - x}, [2.0, 0.0], dt=0.2)
    runs = simulate(truth, 6 * torch.rand(2000, 2) - 3, 61).stacked().float()

    def draw():
        # Noisy inputs teach the way back to the cycle, which the closed loop depends on.
        chosen = runs[torch.randint(len(runs), (BATCH,))]
        return chosen[:, :-1] + 0.05 * torch.randn(BATCH, 60, 2), chosen[:, 1:]

    model = Model(nn.LSTM, 2)
    model.fit(draw, 3000)
    unseen = simulate(truth, steps=220).states[0]
    h0, c0 = model.rnn(unseen[None, :20].float())[1]
    weights = {**model.state_dict(), "h0": h0, "c0": c0}
    network = saved("oscillator_lstm", weights, closed_loop=True, dt=0.2, output_names=["x", "v"])
    miss = network.observe(simulate(network, steps=200).states[0]) - unseen[20:]
    print("oscillator_lstm:", long_run(network), "against", long_run(truth), sep="\n")
    print("Unexplained variance over 200 steps", miss.square().mean() / unseen.var(0).mean())


for recipe in (flip_flop_gru, context_gru, oscillator_lstm):
    if recipe.__name__ in (sys.argv[1:] or [recipe.__name__]):
        torch.manual_seed(0)
        recipe()
