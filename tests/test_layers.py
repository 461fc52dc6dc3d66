"""`lint-imports` sees import statements. These are the ways round it."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "xai_rebel"
[CONTRACT] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
    "contracts"
]
DEPTH = {name: k for k, row in enumerate(CONTRACT["layers"]) for name in row.split(" | ")}
MODULE = re.compile(r"(xai_rebel\.|\.\.|\.)?(\w+)(\.\w*)?[\w.:]*")


def reached(source):
    """The layers that strings name. The package's own public names lead to every layer."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names) if any(alias.name == "xai_rebel" for alias in names):
                yield "batch"
            case ast.ImportFrom(module="xai_rebel", names=names):
                yield from (alias.name if alias.name in DEPTH else "batch" for alias in names)
            case ast.Call(args=[ast.Constant("xai_rebel"), *_], func=function):
                yield from ["batch"] * ("import" in ast.unparse(function))
            case ast.Constant(value=str(text)) if found := MODULE.fullmatch(text):
                prefix, layer, module = found.groups("")
                if layer in DEPTH and (prefix or (PACKAGE / layer / f"{module[1:]}.py").exists()):
                    yield layer


@pytest.mark.parametrize(
    "source",
    [
        "import_module('xai_rebel.report.page')",
        "import_module(f'xai_rebel.report.{topic}_figures')",
        "import_module('..report', __package__)",
        "HOMES = {'summary': 'report.page'}",
        "TASK = 'xai_rebel.report.page:write_report'",
        "import xai_rebel as rebel",
        "from xai_rebel import write_report",
        "import_module('xai_rebel').write_report",
    ],
)
def test_hidden_imports_are_seen(source):
    assert min(DEPTH[layer] for layer in reached(source)) <= DEPTH["report"]


@pytest.mark.parametrize("layer", DEPTH)
def test_no_layer_names_one_above_or_beside_it(layer):
    crossings = [
        (path.name, other)
        for path in (PACKAGE / layer).rglob("*.py")
        for other in reached(path.read_text(encoding="utf-8"))
        if other != layer and DEPTH[other] <= DEPTH[layer]
    ]
    assert crossings == []


def test_a_result_displays_although_no_report_was_imported():
    script = (
        "import sys, xai_rebel; assert 'numpy' not in sys.modules;"
        "result = xai_rebel.load(sys.argv[1]); assert 'xai_rebel.report' not in sys.modules;"
        "assert '<svg' in result._repr_html_()"
    )
    saved = ROOT / "tests" / "files" / "format1" / "fit.rebel"
    assert subprocess.run([sys.executable, "-c", script, saved], check=False).returncode == 0
