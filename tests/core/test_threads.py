from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from xai_rebel import load_network
from xai_rebel.core.threads import process_wide


def test_a_setting_lasts_from_the_first_entry_to_the_last_exit():
    events = []

    @process_wide
    @contextmanager
    def setting():
        events.append("made")
        yield
        events.append("undone")

    first, second = setting(), setting()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert events == ["made"]
    with setting():
        assert events == ["made", "undone", "made"]


def test_checkpoints_with_numpy_numbers_load_in_several_threads(tmp_path):
    weights = {"state_dict": torch.nn.GRU(2, 3).state_dict(), "losses": list(np.arange(300.0))}
    torch.save(weights, tmp_path / "model.pt")
    with ThreadPoolExecutor(4) as threads:
        networks = list(threads.map(load_network, [tmp_path / "model.pt"] * 60))
    assert {len(network.names) for network in networks} == {3}
