"""However a model refers to itself, only a copy of it is run."""

import collections
import functools
import logging
import threading
import types
import weakref

import pytest
import torch
from torch import nn

from xai_rebel import as_network, record
from xai_rebel.core.copying import private_copy


class Helper:
    def __init__(self, model):
        self.model = model

    def read(self, h):
        return self.model.counted(h)


def counted_by(model, h):
    return model.counted(h)


def by_global(model):
    script = {"model": model}
    return eval("lambda h: [model.counted(h) for _ in range(1)][0]", script)


def by_hook(model):
    model.rnn.register_forward_hook(lambda *_: model.history.append(0))
    return model.head


def by_helper(model):
    model.helper = Helper(model)
    return lambda h: model.helper.read(h)


def by_list_method(model):
    note = model.history.append
    return lambda h: note(0) or model.head(h)


def by_attribute(refer):
    def make(model):
        vars(model.head)["parent"] = refer(model)
        return functools.partial(lambda head, h: head.parent().counted(h), model.head)

    return make


def by_proxy(model):
    proxy = weakref.proxy(model)
    return lambda h: proxy.counted(h)


def by_decorator(model):
    return torch.no_grad()(lambda h: model.counted(h))


class Slotted:
    __slots__ = "read", "unset"


Pair = collections.namedtuple("Pair", "first second")


def held_in(wrap, unwrap):
    def make(model):
        model.held = wrap(lambda h: model.counted(h))
        return lambda h: unwrap(model.held)(h)

    return make


def slotted(read):
    holder = Slotted()
    holder.read = read
    return holder


READERS = {
    "closure": lambda m: lambda h: m.counted(h),
    "default": lambda m: lambda h, self=m: self.counted(h),
    "keyword default": lambda m: lambda h, *, self=m: self.counted(h),
    "nested": lambda m: (lambda inner: lambda h: inner[0](h))([lambda h: m.counted(h)]),
    "method": lambda m: m.counted,
    "patched method": lambda m: types.MethodType(lambda _, h: m.counted(h), m),
    "partial": lambda m: functools.partial(counted_by, m),
    "partial of a closure": lambda m: functools.partial(lambda k, h: k * m.counted(h), 1),
    "method of a stranger": lambda m: Helper(m).read,
    "weak reference": by_attribute(weakref.ref),
    "weak proxy": by_proxy,
    "global": by_global,
    "hook": by_hook,
    "helper": by_helper,
    "method of a list": by_list_method,
    "decorator": by_decorator,
    "tuples": held_in(lambda f: (1, Pair(2, f)), lambda held: held[1].second),
    "containers": held_in(lambda f: {0: collections.deque([f])}, lambda held: held[0][0]),
    "set": held_in(lambda f: {f}, lambda held: next(iter(held))),
    "slots": held_in(slotted, lambda held: held.read),
    "keyword of a partial": held_in(lambda f: functools.partial(dict, f=f), lambda p: p()["f"]),
}


class Tally:
    calls = 0


class Model(nn.Module):
    def __init__(self, reader):
        super().__init__()
        self.rnn = nn.GRU(2, 4, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(4, 1))
        self.history, self.tally = [], Tally()
        self.lock, self.logger = threading.Lock(), logging.getLogger("model")
        self.read = reader(self)

    def counted(self, h):
        self.history.append(0)
        return self.head(h)

    def forward(self, x):
        self.tally.calls += 1
        return self.read(self.rnn(x)[0])


@pytest.mark.parametrize("name", READERS)
def test_the_original_is_never_run_and_the_copy_gives_its_output(name):
    torch.manual_seed(0)
    model, x = Model(READERS[name]), torch.randn(3, 9, 2)
    network = as_network(model, inputs=x)
    outputs = network.observe(record(model, x).stacked()[:, 1:])
    assert (model.history, model.tally.calls) == ([], 0)
    assert all(m.training for m in model.modules())
    assert all(p.requires_grad and p.dtype == torch.float32 for p in model.parameters())
    torch.testing.assert_close(outputs.float(), model.eval()(x).detach())


def test_a_step_function_runs_a_copy_of_the_modules_that_it_uses():
    cell, norm, x = nn.GRUCell(2, 3), nn.BatchNorm1d(3), torch.randn(4, 6, 2)
    runs = record(lambda z, u: norm(cell(u, z)), x, start=torch.zeros(3))
    assert (norm.training, int(norm.num_batches_tracked)) == (True, 0)
    first = norm.eval()(cell(x[:, 0]))
    torch.testing.assert_close(runs.stacked()[:, 1].float(), first.detach())


def test_what_does_not_lead_to_the_model_is_shared(tmp_path):
    model = Model(lambda m: torch.tanh)
    model.backend, model.loader = torch, torch.utils.data.DataLoader([1.0])
    model.batches = (batch for batch in model.loader)
    with (tmp_path / "log").open("w") as file:
        model.files = {"log": functools.partial(print, file=file)}
        copy = private_copy(model)
    assert (copy.lock, copy.logger, copy.read) == (model.lock, model.logger, torch.tanh)
    assert (copy.backend, copy.loader, copy.batches) == (torch, model.loader, model.batches)
    assert copy.files["log"].keywords["file"] is file
    assert copy.rnn.weight_hh_l0.data_ptr() != model.rnn.weight_hh_l0.data_ptr()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("normed", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_derived_weights_are_copied(normed):
    layer, x = normed(nn.Linear(2, 3)), torch.randn(5, 2)
    torch.testing.assert_close(private_copy(layer).double()(x.double()).float(), layer(x).detach())
    assert layer.weight.dtype == torch.float32


def test_a_model_may_hold_its_training():
    model, x = Model(lambda m: nn.Linear(4, 1)), torch.randn(3, 9, 2)
    model.loader = torch.utils.data.DataLoader([x])
    model.optimiser = torch.optim.Adam(model.parameters())
    model.thread = threading.Thread(target=model.counted)
    network = as_network(model, inputs=x)
    outputs = network.observe(record(model, x).stacked()[:, 1:])
    torch.testing.assert_close(outputs.float(), model(x).detach())
