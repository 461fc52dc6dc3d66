"""Small results and networks of every kind. As a script, writes them to format2/.

Run it only before a format is first released. From then on its files stay as they are, since
every later version must open them.
"""

import json
from pathlib import Path

import numpy as np
import sympy
import torch
from torch import nn

import xai_rebel as rebel

PLRNNS = Path(__file__).parents[1] / "plrnns"

# Keys of `to_dict()` that hold what was saved, and not words that a later version may change.
STORED = {
    "fit": "format kind dt variables equations held_out_error",
    "explanation": "format kind equations verdict basis",
    "stability": "verdict lyapunov",
    "sweep": "values verdicts",
    "attribution": "players samples effect_error",
    "drift": "method log_likelihood",
}


def results():
    x, y = sympy.symbols("x y")
    pendulum = rebel.Equations.from_sympy({x: y, y: -sympy.sin(x) - y / 5}, [2.5, 0.0], dt=0.2)
    run = rebel.simulate(pendulum, steps=120).stacked()[0].numpy()
    noisy = run + 0.01 * np.random.default_rng(0).normal(size=run.shape)
    explanation = rebel.explain(PLRNNS / "settling.safetensors", modes=2, steps=100)
    return {
        "fit": rebel.identify(noisy, dt=0.2),
        "explanation": explanation,
        "stability": rebel.stability(pendulum, starts=2),
        "sweep": rebel.sweep(pendulum, "y: y", -0.5, -0.1, count=3),
        "attribution": rebel.attribute(explanation, samples=10, methods=["equations"]),
        "drift": rebel.infer_drift(noisy, dt=0.2, prior=rebel.HSGP(size=4)),
    }


def networks():
    torch.manual_seed(0)

    def drawn(**shapes):
        return {name: 0.4 * torch.randn(shape) for name, shape in shapes.items()}

    def stock(**layers):
        return nn.ModuleDict({"rnn": nn.LSTM(2, 3, 2), **layers}).state_dict()

    load = rebel.load_network
    leaky = drawn(W_in=(3, 2), W_rec=(3, 3), W_out=(1, 3), b_rec=3, init_state=3)
    return {
        "plrnn": load(drawn(AW=(3, 3), h=3, C=(3, 2), B=(2, 3), hrf=4), clip_range=0.5),
        "almost linear": load(drawn(A=3, W=(3, 3), h=3, B=(2, 3)), rectified=1),
        "low rank": load(drawn(wi=(2, 4), m=(4, 1), n=(4, 1), b=4, wo=(4, 1)), alpha=0.2),
        "leaky": load(leaky, alpha=0.2, nonlinearity="tanh"),
        "deep head": load(stock(fc1=nn.Linear(3, 4), fc2=nn.Linear(4, 1)), readout="fc1,relu,fc2"),
        "skip": load(stock(fc=nn.Linear(3, 1)), skip=1),
        "closed loop": load(stock(fc=nn.Linear(3, 2)), closed_loop=True),
    }


def response(network):
    """The outputs under a constant input."""
    inputs = torch.ones(5, len(network.input_names))
    return network.observe(rebel.simulate(network, inputs=inputs).states[0]).tolist()


def write(folder):
    folder.mkdir(exist_ok=True)
    expected = {}
    for kind, result in results().items():
        rebel.save(result, folder / f"{kind}.rebel")
        expected[kind] = {key: result.to_dict()[key] for key in STORED[kind].split()}
    rebel.save(networks(), folder / "networks.rebel")
    expected["networks"] = {name: response(network) for name, network in networks().items()}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(__file__).parent / "format2")
