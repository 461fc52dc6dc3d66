"""A task that does what its file says, so that failures can be tested without loading torch."""

import gc
import json
import os
import signal
import time
from pathlib import Path
from uuid import uuid4

from xai_rebel.core.errors import InputError


def perform(file, folder, reports, **settings):
    script = json.loads(file.read_text())
    if "spoil" in script or "SPOILT" in os.environ:
        os.environ["SPOILT"] = "1"
        raise RuntimeError("An illegal memory access was encountered")
    if "bad" in script:
        raise InputError(script["bad"])
    if "die" in script and not Path(script["die"]).exists():
        if script.get("once"):
            Path(script["die"]).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if "hang" in script:
        Path(script["hang"]).write_text(str(os.getpid()))
        while True:
            pass
    time.sleep(script.get("seconds", 0))
    if "collector" in script:
        script["collector"] = [gc.isenabled(), *gc.get_threshold()]
    if not (folder / "result.json").exists():
        (folder / "result.json").write_text(json.dumps([script, str(settings), uuid4().hex]))
    if reports and "bad page" in script:
        raise InputError(script["bad page"])
    if reports:
        (folder / "report.html").write_text(file.name)
    threads = int(os.environ["OMP_NUM_THREADS"])
    return {"network_verdict": "chaos", "threads": threads} | script
