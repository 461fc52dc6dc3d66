"""A model cut off before or after one of its layers, which is again a model to trace."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from xai_rebel.core.copying import private_copy
from xai_rebel.networks.batches import Batch, parameters_of
from xai_rebel.networks.tracing.layout import Axes, Layout, first_tensor, leaves_of, with_leaves


def up_to(model: nn.Module, name: str) -> nn.Module:
    """A copy that returns what the layer does, stacked over time if it is called in a loop."""
    model, results = private_copy(model), list[Tensor]()
    vars(model)["_results"] = results

    def keep(layer: nn.Module, args: Any, result: Any) -> None:
        results.append(first_tensor(result).clone())

    def kept(whole: nn.Module, args: Any, output: Any) -> Tensor:
        return torch.stack(results).squeeze(0)

    model.get_submodule(name).register_forward_hook(keep)
    model.register_forward_hook(kept)
    return model


class From(nn.Module):
    """Takes a stock layer's own `(trial, time, input)`; `batch` only gets the model that far."""

    def __init__(self, model: nn.Module, name: str, batch: Batch, axes: Axes) -> None:
        super().__init__()
        self.model, self.name, self.batch, self.axes = model, name, batch, axes

    def forward(self, inputs: Tensor) -> Any:
        leaves = leaves_of(self.batch, list(parameters_of(self.model)))
        layout = Layout.of(leaves, self.axes)
        assert layout is not None
        batch = with_leaves(self.batch, layout.resized(leaves, *inputs.shape[:2]))
        layer = self.model.get_submodule(self.name)
        with layer.register_forward_pre_hook(partial(_instead, inputs)):
            return self.model(*batch.args, **batch.kwargs)


def _instead(inputs: Tensor, layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(args[0], PackedSequence):
        return pack_padded_sequence(inputs, [inputs.shape[1]] * len(inputs), True), *args[1:]
    return inputs if layer.batch_first else inputs.transpose(0, 1), *args[1:]
