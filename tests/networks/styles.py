"""Small recurrent models in the many ways that people write them. Most take (trial, time, 2)."""

import numpy as np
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


@style(5, **RATE)
def time_first_into_a_buffer_of_states(m, x):
    x = x.permute(1, 0, 2)
    h = torch.zeros(len(x) + 1, x.shape[1], 5)
    for t in range(len(x)):
        h[t + 1] = torch.tanh(F.linear(h[t].clone(), m.mix.weight) + m.drive(x[t]))
    return m.head(h[1:]).permute(1, 0, 2)


@style(5, **RATE)
def one_trial_at_a_time(m, x):
    def trial(inputs):
        h = torch.zeros(5)
        return torch.stack([h := torch.tanh(m.mix.weight @ h + m.drive(u)) for u in inputs])

    return m.head(torch.stack([trial(inputs) for inputs in x]))


@style(
    8,
    cells=lambda: nn.ModuleList([nn.GRUCell(2, 4), nn.GRUCell(4, 4)]),
    dropout=lambda: nn.Dropout(0.3),
)
def a_list_of_cells_with_dropout(m, x):
    states, out = [None, None], []
    for u in x.unbind(1):
        for k, cell in enumerate(m.cells):
            states[k] = cell(u, states[k])
            u = m.dropout(states[k])
        out.append(u)
    return torch.stack(out, 1), states


@style(8, gates=linear(6, 16), norm=lambda: nn.LayerNorm(16))
def layer_norm_lstm(m, x):
    h, c, out = torch.zeros(len(x), 4), torch.zeros(len(x), 4), torch.empty(len(x), 0, 4)
    for u in x.unbind(1):
        i, f, g, o = m.norm(m.gates(torch.cat([u, h], -1))).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        out = torch.cat([out, h[:, None]], 1)
    return out, (h, c)


@style(6, keys=linear(2, 2))
def stabilised_exponentials(m, x):
    top, out = torch.full((len(x), 2), -1e38), []
    weighted = weight = torch.zeros_like(top)
    for k, v in zip(m.keys(x).unbind(1), x.unbind(1), strict=True):
        new = torch.maximum(top - 0.3, k)
        old_share, share, top = (top - 0.3 - new).exp(), (k - new).exp(), new
        weighted, weight = old_share * weighted + share * v, old_share * weight + share
        out.append(weighted / weight)
    return torch.stack(out, 1)


@style(4, gates=linear(2, 8))
def scan_in_logarithms(m, x):
    gate, log_value = m.gates(x).chunk(2, -1)
    log_product = F.pad(F.logsigmoid(-gate).cumsum(1), (0, 0, 1, 0))
    log_terms = F.pad(F.logsigmoid(gate) + log_value, (0, 0, 1, 0), value=-0.7)
    return (log_product + (log_terms - log_product).logcumsumexp(1)).exp()[:, 1:]


@style(4, gates=linear(2, 8))
def scan_by_a_running_product(m, x):
    gate, value = m.gates(x).chunk(2, -1)
    product = torch.sigmoid(gate + 3).cumprod(1)
    return product * (value / product).cumsum(1)


@style(4, gates=linear(2, 8))
def scan_by_a_sum_of_logarithms(m, x):
    gate, value = m.gates(x).chunk(2, -1)
    log_product = F.logsigmoid(gate + 3).cumsum(1)
    return log_product.exp() * (value * (-log_product).exp()).cumsum(1)


def by_fft(x, kernel):
    """Convolves `(trial, time, channel)` with `([channel,] lag)`."""
    steps = x.shape[1]
    spectrum = torch.fft.rfft(x.mT, n=2 * steps) * torch.fft.rfft(kernel, n=2 * steps)
    return torch.fft.irfft(spectrum, n=2 * steps)[..., :steps].mT


@style(12, C=(2, 3, 2), log_dt=(2, 1), head=linear(2, 1))
def s4d(m, x):
    exponents = 0.1 * m.log_dt.exp() * (-0.5 + 1j * torch.pi * torch.arange(1, 4))
    powers = torch.exp(exponents[..., None] * torch.arange(x.shape[1]))
    kernel = 2 * torch.einsum("hn,hnl->hl", torch.view_as_complex(m.C), powers).real
    return m.head(F.gelu(by_fft(x, kernel) + x))


@style(8, kernel=(8,), drive=linear(2, 8))
def ring_coupled_by_fft(m, x):
    def step(h, u):
        coupled = torch.fft.irfft(torch.fft.rfft(h) * torch.fft.rfft(m.kernel))
        return torch.tanh(coupled + m.drive(u))

    return scan(step, torch.zeros(len(x), 8), x)


@style(6, B=(2, 3, 2), turn=(3,))
def nonlinear_complex_units(m, x):
    def step(z, u):
        z = z + 0.1 * ((1j * m.turn - z.abs() ** 2) * z + z.tanh() - 0.1 * z**2 + u)
        return z.sgn() * F.relu(z.abs() - 0.01) + 0.01 * (z + 3).reciprocal()

    drive = x.cfloat() @ torch.view_as_complex(m.B)
    return scan(step, torch.zeros(len(x), 3, dtype=torch.cfloat), drive).imag


@style(5, **RATE)
def one_number_at_the_end(m, x):
    return m.head(rates(m, x)[:, -1])[:, :1]


@style(9, **RATE)
def mean_over_time(m, x):
    return m.head(rates(m, x)).mean(1)


@style(8, **RATE)
def sum_over_time(m, x):
    return m.head(rates(m, x)).sum(1)


@style(9, **RATE)
def maximum_over_time(m, x):
    return m.head(rates(m, x)).max(1).values


@style(3)
def running_maximum(m, x):
    return x.cummax(1).values


@style(5, **RATE)
def noisy_by_numpy_with_a_record_in_numpy(m, x):
    def step(h, u):
        noise = torch.from_numpy(np.random.randn(*h.shape) + np.random.normal(size=5)).float()
        return torch.tanh(m.mix(h) + m.drive(u) + m.noise * noise)

    m.noise = getattr(m, "noise", 0.3)
    states = scan(step, torch.zeros(len(x), 5), x)
    m.activity = states.detach().numpy()
    return m.head(states)


@style(5, **RATE)
def descends_an_energy_by_autograd(m, x):
    def step(h, u):
        with torch.enable_grad():
            h = h.detach().requires_grad_()
            energy = m.mix(h).tanh().sum() + F.softplus(h).sum() + (h * h).sum()
            return h - 0.1 * torch.autograd.grad(energy, h)[0] + m.drive(u)

    return scan(step, torch.zeros(len(x), 5), x)


@style(5, centres=(4, 5), **RATE)
def rarer_operations_on_units(m, x):
    sources, targets = torch.tensor([[0, 1, 2, 3, 4, 0], [1, 2, 3, 4, 0, 2]])

    def step(h, u):
        z = m.mix(h) + m.drive(u)
        tokens, (variance, mean) = z[:, None, :, None], torch.var_mean(z, -1, keepdim=True)
        parts = (
            z * (z >= z.topk(2, -1).values[:, -1:]),
            (z - mean) / (variance + 1).sqrt() + z.tanh().prod(-1, keepdim=True),
            (-torch.cdist(z, m.centres)).exp() @ m.centres,
            z.index_add(1, targets, z[:, sources]),
            z.scatter_add(1, sources.expand(len(z), -1), z[:, targets]),
            F.scaled_dot_product_attention(tokens, tokens, tokens)[:, 0, :, 0],
            F.rrelu(z) + F.softshrink(z) + torch.heaviside(z, torch.zeros(1)),
        )
        return torch.tanh(0.2 * sum(parts))

    return scan(step, torch.zeros(len(x), 5), x)


@style(16, drive=linear(2, 16))
def sheet_of_units_with_pooling(m, x):
    def step(h, u):
        return torch.tanh(h.roll(1, 2) - h.mT + m.drive(u).view_as(h))

    sheets = scan(step, torch.zeros(len(x), 1, 4, 4), x)[:, :, 0]
    return (F.max_pool2d(sheets, 2) + F.avg_pool2d(sheets, 2)).flatten(2)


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
