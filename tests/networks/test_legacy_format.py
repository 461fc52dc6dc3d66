"""Checkpoints as torch saved them before 1.6."""

import os
from argparse import Namespace

import pytest
import torch

import xai_rebel as rebel
from xai_rebel.networks.pickles import read_checkpoint


def saved(content, folder):
    torch.save(content, folder / "old.pt", _use_new_zipfile_serialization=False)
    return folder / "old.pt"


def test_every_kind_of_number_and_shared_storage_comes_back(tmp_path):
    whole = torch.arange(300.0).reshape(20, 15)
    kinds = torch.bool, torch.int16, torch.int64, torch.half, torch.double, torch.complex64
    tensors = {str(kind): whole.to(kind) for kind in kinds}
    tensors |= {"whole": whole, "part": whole[3:, ::2], "empty": torch.ones(0)}
    found = read_checkpoint(saved({"args": Namespace(rate=0.1), **tensors}, tmp_path))
    assert found.pop("args").rate == 0.1
    torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_no_code_in_it_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(rebel.InputError, match="mkdir"):
        rebel.load_network(saved({"W": torch.eye(2), "other": MakesAFolder()}, tmp_path))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("kept", [40, 200, -5])
def test_a_file_that_is_cut_short_is_refused(kept, tmp_path):
    path = saved(torch.nn.GRU(2, 3).state_dict(), tmp_path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(rebel.InputError):
        rebel.load_network(path)
