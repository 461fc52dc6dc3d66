"""A saved term is read at once, or refused: none keeps SymPy busy."""

import json
import math
import zipfile
from functools import reduce

import pytest
import sympy
import torch

import xai_rebel as rebel
from xai_rebel.core.library import Library
from xai_rebel.files.expressions import MOST_DEPTH, from_lists, to_lists

x = sympy.Symbol("x")
TEN, HUGE = ["Rational", 10, 1], ["Rational", 10**12, 1]


def nested(head, inner, depth, *before):
    return reduce(lambda node, _: [head, *before, node], range(depth), inner)


def saved_with(term, path):
    rebel.save(rebel.Equations.from_sympy({x: sympy.cos(x)}, [1.0]), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b'["cos", "x"]', json.dumps(term).encode()))
    return path


@pytest.mark.parametrize(
    "term",
    [
        ["Pow", "x", nested("Pow", TEN, 3, TEN)],
        ["Pow", "x", nested("Pow", 10.0, 3, 10.0)],
        ["Mul", "x", nested("exp", TEN, 4)],
        ["sin", nested("cosh", ["pi"], 5)],
        ["Pow", ["Rational", 1, 2], HUGE],
        ["Pow", ["Mul", TEN, "x"], HUGE],
        ["Pow", ["Add", "x", "x"], HUGE],
        ["Pow", TEN, ["Add", "x", HUGE]],
        ["exp", ["Mul", HUGE, ["log", TEN]]],
        ["Mul", "x", ["Rational", 1, 0]],
        nested("sinh", "x", 60),
    ],
)
def test_what_cannot_be_worked_out_is_refused(term, tmp_path):
    with pytest.raises(rebel.InputError, match=r"is damaged.*\(a term"):
        rebel.load(saved_with(term, tmp_path / "term.rebel"))


@pytest.mark.parametrize(
    ("head", "function"), [("Abs", abs), ("sinh", math.sinh), ("tan", math.tan)]
)
def test_the_deepest_terms_have_their_value(head, function, tmp_path):
    system = rebel.load(saved_with(nested(head, "x", MOST_DEPTH), tmp_path / "term.rebel"))
    expected = reduce(lambda value, _: function(value), range(MOST_DEPTH), -0.1)
    assert system.field(torch.tensor([-0.1], dtype=torch.float64)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "(x - 100)**12",
        "x**(1/3) + sqrt(2)*pi",
        "exp(-1e12*(x - 0.7)**2)",
        "exp(-x/1000000)",
        "2**x * x**x",
        "cosh(2*x) / cot(x + E)",
        "exp(-(log(x) - 5)**2/50)",
    ],
)
def test_ordinary_terms_keep_their_form_and_value(text):
    term = sympy.sympify(text)
    loaded = from_lists(to_lists(term))
    [[value]] = Library(["x"], [], [loaded]).features(torch.tensor([[0.7]]).double(), None)
    at = sympy.Float(float(torch.tensor(0.7)))
    assert str(loaded) == str(term)
    assert float(value) == pytest.approx(float(term.subs(x, at)), rel=1e-12)


def test_a_library_of_ones_own_cannot_hang_either():
    tower = reduce(lambda top, _: sympy.Pow(10, top, evaluate=False), range(3), sympy.Integer(10))
    with pytest.raises(rebel.InputError, match="below 1e308"):
        Library(["x"], [], [sympy.Pow(x, tower, evaluate=False)])
