"""The weights that pruning, weight norm and spectral norm save in parts, as in evaluation mode."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from xai_rebel.core.errors import InputError
from xai_rebel.networks.weights import as_numbers, option


def _pruned(original: Tensor, mask: Tensor) -> Tensor:
    return original * mask


def _weight_normed(length: Tensor, direction: Tensor) -> Tensor:
    """g v / ‖v‖ (Salimans and Kingma 2016), with the norm over the axes along which g is flat."""
    return length * direction / direction.square().sum_to_size(length.shape or (1,)).sqrt()


def _spectral_normed(original: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """W / (uᵀ W v) (Miyato et al. 2018), with the singular vectors that were saved."""
    return original / (u @ original.flatten(1) @ v)


# torch.nn.utils appends to the weight's key, and its `parametrizations` put it in the middle.
INSIDE = "{layer}parametrizations.{name}."
SCHEMES: dict[tuple[str, ...], Callable[..., Tensor]] = {
    ("{layer}{name}_orig", "{layer}{name}_mask"): _pruned,
    ("{layer}{name}_g", "{layer}{name}_v"): _weight_normed,
    ("{layer}{name}_orig", "{layer}{name}_u", "{layer}{name}_v"): _spectral_normed,
    (INSIDE + "original0", INSIDE + "original1"): _weight_normed,
    (INSIDE + "original", INSIDE + "0._u", INSIDE + "0._v"): _spectral_normed,
}
FIRST_PARTS = (
    re.compile(r"(?P<layer>(.*\.)?)parametrizations\.(?P<name>\w+)\.original0?"),
    re.compile(r"(?P<layer>(.*\.)?)(?P<name>\w+)_orig"),
    # Gates are often called W_g and W_v, so only torch's own names count here.
    re.compile(r"(?P<layer>(.*\.)?)(?P<name>(weight|bias)\w*)_g"),
)


def resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    """The same entries, in the same order, with each such weight in place of its parts."""
    whole, parts = {}, set()
    for key in values:
        if found := next(filter(None, (part.fullmatch(key) for part in FIRST_PARTS)), None):
            name = found["layer"] + found["name"]
            if combined := _combined(values, found.groupdict()):
                whole[key] = name, combined[0]
                parts.update(combined[1])
            elif "parametrizations." in key:
                raise InputError(
                    f"{name} is a function of {key} that the file does not describe: call "
                    "torch.nn.utils.parametrize.remove_parametrizations before saving, or pass the "
                    f"model itself. To take it as it is, pass {option('rename', f'{key}={name}')}."
                )
    pairs = (whole.get(k, (k, v)) for k, v in values.items() if k in whole or k not in parts)
    return dict(pairs)


def _combined(values: Mapping[str, Any], names: dict[str, str]) -> tuple[Tensor, list[str]] | None:
    for templates, combine in SCHEMES.items():
        keys = [template.format(**names) for template in templates]
        if all(key in values for key in keys):
            try:
                return combine(*(as_numbers(values[key], key) for key in keys)), keys
            except RuntimeError:  # The shapes belong to some other scheme.
                return None
    return None
