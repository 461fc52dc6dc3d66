import os
from pathlib import Path

import pytest
import sympy

from xai_rebel import Equations


@pytest.fixture(scope="session")
def data():
    """The folder of other people's networks and series."""
    folder = os.environ.get("XAI_REBEL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("XAI_REBEL_DATA does not name the data folder")
    return Path(folder)


@pytest.fixture(scope="session")
def lorenz():
    x, y, z = sympy.symbols("x0:3")
    sides = {x: 10 * (y - x), y: x * (28 - z) - y, z: x * y - 8 * z / 3}
    return Equations.from_sympy(sides, [-8.0, 8.0, 27.0], dt=0.01)
