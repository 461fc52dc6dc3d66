"""Small recurrent models in the many ways that people write them. Most take (trial, time, 2)."""

import torch
from torch import nn
from torch.nn import functional as F
from torchdiffeq import odeint, odeint_adjoint


class Model(nn.Module):
    """`run(self, *arguments)` over named parts; a tuple stands for a parameter of that shape."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            is_shape = isinstance(part, tuple)
            setattr(self, name, nn.Parameter(0.4 * torch.randn(part)) if is_shape else part)

    def forward(self, x, *more):
        return self.run(self, x, *more)


STYLES = {}


def style(states, **parts):
    """Registers a forward with makers of its parts, and the number of state variables it has."""

    def register(run):
        def make():
            made = {k: part if isinstance(part, tuple) else part() for k, part in parts.items()}
            return Model(run, **made)

        STYLES[run.__name__] = make, states
        return run

    return register


def linear(inputs, outputs):
    return lambda: nn.Linear(inputs, outputs)


RATE = {"drive": linear(2, 5), "mix": linear(5, 5), "head": linear(5, 3)}


def scan(step, state, sequence):
    return torch.stack([state := step(state, now) for now in sequence.unbind(1)], 1)


def rates(m, x, start=None):
    start = x.new_zeros(len(x), 5) if start is None else start
    return scan(lambda h, u: torch.tanh(m.mix(h) + m.drive(u)), start, x)


@style(10, **RATE)
def two_kinds_of_state_into_a_buffer(m, x):
    out = torch.zeros(*x.shape[:2], 3)
    v = fatigue = torch.zeros(len(x), 5)
    for t in range(x.size(1)):
        rate = torch.tanh(v - fatigue)
        v = 0.8 * v + 0.2 * (m.mix(rate) + m.drive(x[:, t]))
        fatigue = 0.9 * fatigue + 0.1 * rate
        out[:, t] = m.head(v)
    return out


@style(5, h0=(5,), **RATE)
def rates_kept_beside_the_state(m, x):
    h, out = m.h0, []
    r = h.tanh()
    for u in x.unbind(1):
        h = h + 0.2 * (m.mix(r) + m.drive(u) - h)
        r = h.tanh()
        out.append(m.head(r))
    return torch.stack(out, 1)


@style(5, W=(5, 5), U=(5, 2), signs=(5,))
def column_vectors_and_dales_law(m, x):
    h, out = torch.zeros(5, len(x)), []
    for t in range(x.shape[1]):
        W = m.W.abs() * m.signs.sign() * (1 - torch.eye(5))
        h = F.softplus(W @ h + m.U @ x[:, t].T)
        out.append(h.T)
    return torch.stack(out).transpose(0, 1)


@style(5, **RATE)
def in_place(m, x):
    h, out = x.new_zeros(len(x), 5), []
    for u in x.unbind(1):
        change = m.mix(h.clone()).tanh_()
        h *= 0.7
        h += change + m.drive(u)
        h[:, 3:] = F.relu(h[:, 3:])
        out.append(m.head(h.clone()))
    return torch.stack(out, 1)


@style(5, **RATE)
def time_and_trials_flattened(m, x):
    drive = m.drive(x.reshape(-1, 2)).view(*x.shape[:2], 5)
    states = scan(lambda h, u: F.gelu(m.mix(h) + u), torch.zeros(len(x), 5), drive)
    return m.head(states.reshape(-1, 5)).view(*x.shape[:2], 3)


@style(5, **RATE)
def squeezes(m, x):
    h, out = torch.zeros(len(x), 5), []
    for u in x.split(1, 1):
        h = torch.tanh(m.mix(h) + m.drive(u.squeeze()).transpose(0, 1).T)
        out.append(h[:, None])
    return torch.cat(out, 1)


@style(8, **RATE)
def output_before_the_update(m, x):
    h, out = torch.ones(len(x), 5), []
    for u in x.unbind(1):
        out.append(m.head(h))
        h = torch.tanh(m.mix(h) + m.drive(u))
    return torch.stack(out, 1)


@style(6, **RATE)
def first_step_apart(m, x):
    states = [torch.ones(len(x), 5)]
    for t in range(1, x.shape[1]):
        states.append(torch.tanh(m.mix(states[-1]) + m.drive(x[:, t])))
    return m.head(torch.stack(states, 1))


@style(6, first=linear(2, 5), **RATE)
def start_from_the_first_input(m, x):
    return m.head(rates(m, x, m.first(x[:, 0])))


@style(15, **RATE)
def delayed_feedback(m, x):
    past = [torch.zeros(len(x), 5)] * 3
    for u in x.unbind(1):
        past.append(torch.tanh(m.mix(past[-3]) + m.drive(u)))
    return m.head(torch.stack(past[3:], 1))


@style(5, **RATE)
def substeps(m, x):
    def step(h, u):
        for _ in range(3):
            h = h + 0.1 * (m.mix(h.sigmoid()) + m.drive(u) - h)
        return h

    return m.head(scan(step, torch.zeros(len(x), 5), x))


@style(10, W=(2, 5, 5), **RATE)
def layers_in_one_loop(m, x):
    x = m.drive(x)
    for W in m.W:
        x = scan(lambda h, u, W=W: torch.tanh(h @ W + u), torch.zeros(len(x), 5), x)
    return m.head(x)


@style(7, **RATE)
def rhythm_that_no_input_reaches(m, x):
    phase, h, out = torch.tensor([1.0, 0.0]), torch.zeros(len(x), 5), []
    for u in x.unbind(1):
        phase = phase @ torch.tensor([[0.8, 0.6], [-0.6, 0.8]])
        h = torch.tanh(m.mix(h) + m.drive(u * phase))
        out.append(m.head(h))
    return torch.stack(out, 1)


@style(6, decay=(3,), turn=(3,), B=(2, 3, 2), C=(3, 2, 2))
def complex_diagonal(m, x):
    factor = torch.exp(-m.decay.exp() + 1j * m.turn)
    drive = x.to(torch.cfloat) @ torch.view_as_complex(m.B)
    states = scan(lambda z, u: factor * z + u, torch.zeros(len(x), 3, dtype=torch.cfloat), drive)
    return torch.einsum("btn,no->bto", states, torch.view_as_complex(m.C).conj()).real + x


@style(4, gates=linear(2, 8))
def gates_before_the_loop(m, x):
    keep, value = m.gates(x).chunk(2, -1)
    h, out = 0, []
    for a, b in zip(keep.sigmoid().unbind(1), value.unbind(1), strict=True):
        out.append(h := a * h + (1 - a) * b)
    return torch.stack(out, 1)


@style(8, conv=lambda: nn.Conv1d(2, 5, 2, dilation=3))
def causal_convolution_alone(m, x):
    return m.conv(F.pad(x.mT, (3, 0))).mT[..., :2].tanh()


@style(
    24,
    up=linear(2, 8),
    conv=lambda: nn.Conv1d(4, 4, 3, groups=4, padding=2),
    select=linear(4, 7),
    A=(4, 3),
)
def selective_scan(m, x):
    u, gate = m.up(x).chunk(2, -1)
    u = F.silu(m.conv(u.mT)[..., : x.shape[1]]).mT
    step, B, C = m.select(u).split([1, 3, 3], -1)
    keep = torch.exp(-F.softplus(step)[..., None] * m.A.exp())
    drive = torch.einsum("btd,btn->btdn", u, B)
    h, out = torch.zeros(len(x), 4, 3), []
    for t in range(x.shape[1]):
        h = keep[:, t] * h + drive[:, t]
        out.append(torch.einsum("bdn,bn->bd", h, C[:, t]))
    return (torch.stack(out, 1) + u) * F.silu(gate)


@style(9, qkv=linear(2, 9))
def fast_weights(m, x):
    q, k, v = m.qkv(x).chunk(3, -1)
    memory, out = torch.zeros(len(x), 3, 3), []
    for t in range(x.shape[1]):
        memory = 0.9 * memory + torch.bmm(k[:, t, :, None], v[:, t, None])
        out.append((q[:, t, None] @ memory)[:, 0])
    return torch.stack(out, 1)


@style(2, head=linear(2, 1))
def running_sum(m, x):
    return m.head(x.cumsum(1).tanh())


@style(5, **RATE)
def spikes(m, x):
    def step(v, u):
        fired = (v > 0.5).float()
        return 0.9 * v * (1 - fired) + 0.3 * m.mix(fired) + m.drive(u)

    return m.head(scan(step, torch.zeros(len(x), 5), x))


@style(5, **RATE)
def noisy_even_in_evaluation(m, x):
    def step(h, u):
        return torch.tanh(m.mix(h) + m.drive(u) + m.noise * torch.randn_like(h))

    m.noise = getattr(m, "noise", 0.3)
    return m.head(scan(step, m.noise * torch.randn(len(x), 5), x))


@style(5, norm=lambda: nn.BatchNorm1d(5), last=lambda: nn.RMSNorm(5), **RATE)
def norms_and_a_softmax_at_the_end(m, x):
    states = m.norm(rates(m, x).mT).mT
    return {"log_p": m.head(m.last(states[:, -1])).log_softmax(-1), "states": states}


@style(20, a=lambda: nn.LSTM(2, 4, 2), norm=lambda: nn.LayerNorm(4), b=lambda: nn.GRU(4, 4))
def stacked_stock_layers_with_a_skip(m, x):
    lower = m.a(x.transpose(0, 1))[0]
    return (lower + m.b(m.norm(lower))[0]).transpose(0, 1)


@style(9, cell=lambda: nn.LSTMCell(3, 4), head=linear(4, 1))
def cell_that_hears_its_own_output(m, x):
    state, y, out = None, torch.zeros(len(x), 1), []
    for u in x.unbind(1):
        state = m.cell.forward(torch.cat([u, y], 1), state)
        out.append(y := m.head(state[0]))
    return torch.stack(out, 1)


@style(5, **RATE)
def resets_by_a_mask(m, x):
    def step(v, u):
        v = 0.9 * v + m.drive(u)
        v[v > 1] = 0
        return v

    return m.head(scan(step, torch.zeros(len(x), 5), x))


@style(2)
def values_of_the_chosen_action(m, x):
    def step(values, u):
        values, chosen = values.clone(), (torch.arange(len(u)), (u[:, 0] > 0).long())
        values[chosen] += 0.3 * (u[:, 1] - values[chosen])
        return values

    return scan(step, torch.full((len(x), 2), 0.5), x)


@style(5, **RATE)
def burn_in_and_sparse_weights(m, x):
    W, h = m.mix.weight.to_sparse(), torch.zeros(len(x), 5)
    for _ in range(26):
        h = torch.tanh(m.mix(h))
    return scan(lambda h, u: torch.tanh(torch.sparse.mm(W, h.T).T + m.drive(u)), h, x)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.drive = nn.Linear(5, 5), 0.0

    def forward(self, t, y):
        return self.mix(y.tanh()) - y + self.drive


def solved(solve, **options):
    def run(m, x):
        def step(h, u):
            m.field.drive = m.drive(u)
            return solve(m.field, h, torch.tensor([0.0, 0.5]), **options)[-1]

        return m.head(scan(step, torch.zeros(len(x), 5), x))

    run.__name__ = "_".join([solve.__name__, *map(str, options.values())])
    return style(5, field=Field, **RATE)(run)


solved(odeint)
solved(odeint_adjoint, method="midpoint")
