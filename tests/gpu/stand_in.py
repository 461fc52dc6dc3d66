"""A torch device that stands in for a GPU.

Its tensors live in host memory, but as on a GPU they refuse NumPy and will not mix with the
CPU's. So whatever works here keeps its data where it should. It says nothing about speed.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE, aten = torch.device("standin", 0), torch.ops.aten
COPIES = aten._to_copy.default, aten.copy_.default
# CUDA takes its indices from the host as well.
INDEXING = aten.index.Tensor, aten.index_put_.default, aten.index_put.default


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory):
        layout = {"strides": memory.stride(), "storage_offset": memory.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, memory.shape, dtype=memory.dtype, device=DEVICE, **layout
        )
        self.memory = memory
        return self

    def __repr__(self):
        return f"Remote({self.memory})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.overloadpacket is aten.to:  # It arrives whole from within a dispatch mode.
            return function.decompose(*args, **kwargs)
        if function is aten._unsafe_view.default:  # It shares memory without saying so.
            return args[0].view(args[1])
        operands = tree_leaves((args[::2] if function in INDEXING else args, kwargs))
        if function not in COPIES and any(type(x) is torch.Tensor and x.ndim for x in operands):
            raise RuntimeError(f"Expected all tensors to be on the same device in {function}")
        result = function(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
        target = args[0].device if function is aten.copy_.default else kwargs.get("device", DEVICE)
        if target.type == "cpu":
            return result
        return return_and_correct_aliasing(
            function, args, kwargs, tree_map_only(torch.Tensor, cls, result)
        )


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.memory if isinstance(value, Remote) else value


def _factory(function):
    def make(*args, **kwargs):
        memory = function(*args, **tree_map(_on_host, kwargs))
        # So that reading what was never written shows.
        return Remote(memory.fill_(torch.nan) if memory.is_floating_point() else memory)

    return make


library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(factory, _factory(factory), "PrivateUse1")
library.impl(
    aten._copy_from.default, lambda values, to, _=False: to.memory.copy_(values), "PrivateUse1"
)
