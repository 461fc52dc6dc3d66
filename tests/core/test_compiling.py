import os
import shutil
import subprocess
import sys
from pathlib import Path

import xai_rebel

HELPER = """
import numba

@numba.njit(inline="always")
def value():
    return {}
"""
KERNEL = """
from xai_rebel.core.compiling import kernel
from xai_rebel.helper import value

@kernel
def answer():
    return value()

print(answer(), sum(answer.stats.cache_hits.values()))
"""


def test_a_kernel_is_compiled_again_when_a_helper_in_another_file_changes(tmp_path):
    package = tmp_path / "xai_rebel"
    (package / "core").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(Path(xai_rebel.__file__).parent / "core/compiling.py", package / "core")
    (package / "user.py").write_text(KERNEL)

    def answer_and_cache_hits(value):
        (package / "helper.py").write_text(HELPER.format(value))
        command = [sys.executable, "-B", "-c", "import xai_rebel.user"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.stdout.split() or done.stderr

    assert [answer_and_cache_hits(k) for k in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
