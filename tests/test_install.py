"""The wheel, installed outside the checkout. Its dependencies are borrowed to save minutes."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SOURCES = "xai_rebel", "pretrained", "pyproject.toml", "README.md", "LICENSE"


def run(*command, **options):
    outcome = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert outcome.returncode == 0, outcome.stderr
    return outcome


@pytest.mark.skipif(sys.platform != "linux", reason="It sets where Linux keeps caches")
def test_the_wheel_explains_a_network_from_a_read_only_install(tmp_path):
    source, home, pip = tmp_path / "source", tmp_path / "venv", (sys.executable, "-m", "pip")
    shutil.copytree(
        ROOT,
        source,
        ignore=lambda folder, names: (
            set(names) - set(SOURCES) if Path(folder) == ROOT else {"__pycache__"}
        ),
    )
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    venv.create(home, symlinks=True)
    python, command = home / "bin" / "python", home / "bin" / "xai-rebel"
    run(*pip, "--python", python, "install", "--no-deps", "--no-compile", *tmp_path.glob("*.whl"))
    [site] = home.glob("lib/*/site-packages")
    # A folder named in a .pth file is searched, but its own .pth files, which lead to the
    # checkout, are not read.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (site / "xai_rebel" / "py.typed").exists()
    assert list(site.glob("xai_rebel-*/licenses/LICENSE"))
    # Root may write anywhere, but nobody can make a folder where a file is.
    for package in site.glob("xai_rebel*/**/__init__.py"):
        package.with_name("__pycache__").touch()
    environment = {
        k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "PYTHONPATH")
    }
    options = {"cwd": tmp_path, "env": environment | {"XDG_CACHE_HOME": str(tmp_path / "cache")}}

    imports = run(python, "-X", "importtime", command, "explain", "--help", **options).stderr
    assert not {"torch", "numpy", "numba", "pandas", "sympy"} & set(imports.split())

    explain = command, "explain", "fmri_settling", "--modes", "2", "--json"
    first = run(*explain, "--out", "out", **options)
    assert json.loads(first.stdout)["verdict"]["network"] == "fixed point"
    assert first.stderr.count("Compiling") == 1
    assert "<math" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    later = run(*explain, **options)
    assert (later.stdout, later.stderr) == (first.stdout, "")


def test_the_lowest_release_that_we_allow_is_the_one_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    names = extras.keys() - {"dev", "benchmarks", "models"}
    pins = (ROOT / "constraints.txt").read_text().splitlines()[1:]
    tested = dict(line.split("==") for line in pins)
    for line in project["dependencies"] + [line for name in names for line in extras[name]]:
        requirement = Requirement(line)
        [lowest] = (part.version for part in requirement.specifier if part.operator == ">=")
        assert tested[requirement.name].split(".")[:2] == lowest.split(".")[:2]
