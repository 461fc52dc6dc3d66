"""Torch's larger operations in terms of the few that a tape records.

Those are functions of single numbers, products with a constant matrix, sums and maxima.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn


def _axes(x: Tensor, dim: Any) -> list[int]:
    listed = [dim] if isinstance(dim, int) else list(dim or range(x.ndim))
    return sorted(axis % max(x.ndim, 1) for axis in listed)


def as_rows(x: Tensor, dim: Any) -> Tensor:
    """`(row, number)`, with the axes to reduce in each row."""
    axes = _axes(x, dim)
    return x.movedim(axes, list(range(-len(axes), 0))).reshape(
        -1, math.prod(x.shape[axis] for axis in axes)
    )


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    axes = _axes(x, dim)
    return x.sum(axes, keepdim) / math.prod(x.shape[axis] for axis in axes)


def _var(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
    axes, centred = _axes(x, dim), x - _mean(x, dim, True)
    freedom = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (centred * centred).sum(axes, keepdim) / freedom


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if order == math.inf:
        return x.abs().amax(_axes(x, dim), keepdim)
    return (x.abs() ** order).sum(_axes(x, dim), keepdim) ** (1 / order)


def _log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


def _softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    return _log_softmax(x, dim).exp().contiguous()


def _scaled(x: Tensor, gain: Tensor | None, shift: Tensor | None, trailing: int = 0) -> Tensor:
    new_axes = (..., *[None] * trailing)
    x = x if gain is None else x * gain[new_axes]
    return (x if shift is None else x + shift[new_axes]).contiguous()


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean = _mean(x, axes, True)
    centred = x - mean
    factor = (_mean(centred * centred, axes, True) + eps).rsqrt()
    return centred * factor, mean, factor


def _layer_norm(x: Tensor, shape: list[int], gain: Any, shift: Any, eps: float) -> Any:
    unit, *moments = _standardised(x, range(-len(shape), 0), eps)
    return _scaled(unit, gain, shift), *moments


def _group_norm(x: Tensor, gain: Any, shift: Any, *sizes: Any) -> Any:
    groups, eps = sizes[-2:]
    unit, *moments = _standardised(x.reshape(len(x), groups, -1), [2], eps)
    return _scaled(unit.reshape(x.shape), gain, shift, x.ndim - 2), *moments


def _batch_norm(x: Tensor, gain: Any, shift: Any, mean: Any, var: Any, *rest: Any) -> Any:
    is_training, _, eps = rest
    if is_training:
        unit, mean, factor = _standardised(x, [0, *range(2, x.ndim)], eps)
    else:
        factor = (var + eps).rsqrt()
        unit = _scaled(x, factor, -mean * factor, x.ndim - 2)
    return _scaled(unit, gain, shift, x.ndim - 2), mean, factor


def _convolution(x: Tensor, weight: Tensor, bias: Any, *geometry: Any) -> Any:
    strides, paddings, dilations, is_transposed, _, groups = geometry
    if is_transposed:
        return NotImplemented
    count = x.ndim - 2
    strides, paddings, dilations = ((v * count)[:count] for v in (strides, paddings, dilations))
    x = nn.functional.pad(x, [side for side in reversed(paddings) for _ in range(2)])
    for axis, (size, stride, gap) in enumerate(
        zip(weight.shape[2:], strides, dilations, strict=True), 2
    ):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    windows = x.movedim(1, 1 + count).flatten(1 + count).unflatten(-1, (groups, -1))
    if groups == 1:
        y = windows[..., 0, :] @ weight.flatten(1).T
    else:
        kernels = weight.flatten(1).unflatten(0, (groups, -1))
        y = (windows[..., None, :] * kernels).sum(-1).flatten(-2)
    return _scaled(y, None, bias).movedim(-1, 1).contiguous()


def _plus_product(
    product: Callable[..., Tensor],
    base: Tensor,
    a: Tensor,
    b: Tensor,
    beta: Any = 1,
    alpha: Any = 1,
) -> Tensor:
    return torch.add(product(a, b) if alpha == 1 else alpha * product(a, b), base, alpha=beta)


def by_elements(a: Tensor, b: Tensor) -> Tensor:
    """A matrix product in which neither factor need be constant."""
    return (a[..., None, :] * b.mT[..., None, :, :]).sum(-1)


def _scan(join: Callable[..., Tensor], empty: float, x: Tensor, dim: int, **_: Any) -> Tensor:
    totals = [torch.full_like(x.select(dim, 0), empty)]
    for part in x.unbind(dim):
        totals.append(join(totals[-1], part))
    return torch.stack(totals[1:], dim)


def _places(x: Tensor, dim: int) -> Tensor:
    """Each number's position along an axis."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _extreme(sign: int, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None:
        return sign * (sign * x).amax()
    values = sign * (sign * x).amax(dim, True)
    first = -torch.where(x == values, -_places(x, dim), -x.shape[dim]).amax(dim, keepdim)
    return values if keepdim else values.squeeze(dim), first


def _is_chosen(index: Tensor, size: int) -> Tensor:
    """One-hot along a new last axis, by a lookup, which marks an input as a token."""
    return nn.functional.embedding(index, torch.eye(size, device=index.device)) != 0


def _gather(x: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    options = x.movedim(dim, -1).unsqueeze(dim % x.ndim)
    return (options * _is_chosen(index, x.shape[dim])).sum(-1)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    for k, places in enumerate(index.unbind(dim)):
        value = source.narrow(dim, k, 1) if isinstance(source, Tensor) else source
        x = torch.where(_is_chosen(places, x.shape[dim]).movedim(-1, dim), value, x).to(x.dtype)
    return x


def _in_each_row(x: Tensor, indices: list[Any]) -> bool:
    """As in `x[range(len(x)), choice]`."""
    is_pair = x.ndim == len(indices) == 2 and all(getattr(i, "ndim", 0) == 1 for i in indices)
    return is_pair and indices[0].tolist() == list(range(len(x)))


def _index(x: Tensor, indices: list[Any]) -> Any:
    return _gather(x, 1, indices[1][:, None])[:, 0] if _in_each_row(x, indices) else NotImplemented


def _index_put(x: Tensor, indices: list[Any], values: Tensor, adds: bool = False) -> Any:
    mask = indices[0]
    if not adds and len(indices) == 1 and mask.dtype == torch.bool and values.numel() == 1:
        return torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], values, x)
    if adds or not _in_each_row(x, indices):
        return NotImplemented
    return _scatter(x, 1, indices[1][:, None], values.expand(len(x))[:, None])


def _bilinear(a: Tensor, weight: Tensor, b: Tensor, *axes: Any) -> Tensor:
    halves = (a @ weight.movedim(1, 0).flatten(1)).unflatten(1, (len(weight), -1))
    return (halves * b[:, None]).sum(-1)


def _running_maximum(x: Tensor, dim: int) -> Any:
    values = torch.stack(list(accumulate(x.unbind(dim), torch.maximum)), dim)
    return values, _scan(torch.maximum, 0, torch.where(x == values, _places(x, dim), 0), dim)


def _product_along(x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    rows = x.flatten() if dim is None else x.movedim(dim, 0)
    total = reduce(torch.mul, rows)
    return total.unsqueeze(dim) if keepdim else total


def _top(x: Tensor, count: int, dim: int = -1, is_largest: bool = True, *rest: Any) -> Any:
    sign, found = 1 if is_largest else -1, []
    for _ in range(count):
        found.append(_extreme(sign, x, dim, True))
        x = torch.where(_places(x, dim) == found[-1][1], sign * torch.finfo(x.dtype).min, x)
    return tuple(torch.cat(parts, dim) for parts in zip(*found, strict=True))


def _patches(x: Tensor, size: list[int], stride: Any = (), padding: Any = (0,), *rest: Any) -> Any:
    """`(..., row, column, number)`, for pooling without padding, dilation or partial patches."""
    if any(padding) or any(option not in (None, False, [1], [1, 1]) for option in rest[:2]):
        return None
    size, stride = size * 2, (stride or size) * 2
    return x.unfold(-2, size[0], stride[0]).unfold(-2, size[1], stride[1]).flatten(-2)


def _average_pool(x: Tensor, *geometry: Any) -> Any:
    patches = _patches(x, *geometry[:4])
    return NotImplemented if patches is None else patches.mean(-1)


def _maximum_pool(x: Tensor, *geometry: Any) -> Any:
    """The indices, which only unpooling reads, are those within each patch."""
    patches = _patches(x, *geometry)
    return NotImplemented if patches is None else _extreme(1, patches, -1)


def _distances(a: Tensor, b: Tensor, order: float, *_: Any) -> Tensor:
    return _norm(a[..., None, :] - b[..., None, :, :], order, -1)


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    chosen = _is_chosen(index, x.shape[dim]).to(x.dtype)
    return torch.add(x, (source.movedim(dim, -1) @ chosen).movedim(-1, dim), alpha=alpha)


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    spread = _is_chosen(index, x.shape[dim]) * source[..., None]
    return x + spread.sum(dim % x.ndim).movedim(-1, dim)


REAL: dict[str, Callable[..., Any]] = {
    "addmm": partial(_plus_product, torch.mm),
    "_sparse_addmm": partial(_plus_product, torch.mm),
    "addmv": partial(_plus_product, torch.mv),
    "baddbmm": partial(_plus_product, torch.bmm),
    "mv": lambda a, b: (a @ b[:, None])[:, 0],
    "dot": lambda a, b: (a * b).sum(),
    "_trilinear": _bilinear,
    "convolution": _convolution,
    "mean": _mean,
    "var": _var,
    "std": lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    "linalg_vector_norm": _norm,
    "amin": lambda x, *args: -(-x).amax(*args),
    "max": partial(_extreme, 1),
    "min": partial(_extreme, -1),
    "argmax": lambda x, dim=0, keepdim=False: _extreme(1, x, dim, keepdim)[1],
    "logsumexp": lambda x, dim, keepdim=False: x.exp().sum(dim, keepdim).log(),
    "_softmax": _softmax,
    "_safe_softmax": _softmax,
    "_log_softmax": lambda *args: _log_softmax(*args).contiguous(),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "polar": lambda radius, angle: torch.complex(radius * angle.cos(), radius * angle.sin()),
    "glu": lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    "_prelu_kernel": lambda x, slope: torch.where(x > 0, x, slope * x),
    "hardswish": lambda x: x * nn.functional.hardsigmoid(x),
    "log_sigmoid_forward": lambda x: (-nn.functional.softplus(-x), x),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "prod": _product_along,
    "topk": _top,
    "avg_pool2d": _average_pool,
    "max_pool2d_with_indices": _maximum_pool,
    "_cdist_forward": _distances,
    "index_add": _index_add,
    "scatter_add": _scatter_add,
    "var_mean": lambda x, *args, **kwargs: (_var(x, *args, **kwargs), _mean(x, *args, **kwargs)),
    "std_mean": lambda x, *args, **kwargs: (x.std(*args, **kwargs), _mean(x, *args, **kwargs)),
    "rrelu_with_noise": lambda x, _, low=1 / 8, high=1 / 3, *__: x.where(
        x > 0, (low + high) / 2 * x
    ),
    "heaviside": lambda x, at_zero: torch.where(x == 0, at_zero, (x > 0).to(x.dtype)),
    "cummax": _running_maximum,
    "cumsum": partial(_scan, torch.add, 0.0),
    "cumprod": partial(_scan, torch.mul, 1.0),
    "logcumsumexp": partial(_scan, torch.logaddexp, -1e3),
}
# Those that torch's own decompositions write in such terms, among them slopes for autograd.
BY_TORCH = {
    *("_scaled_dot_product_flash_attention_for_cpu", "_euclidean_dist", "addr"),
    *("linalg_cross", "index_fill", "nansum", "select_backward", "slice_backward"),
    *("softplus_backward", "elu_backward", "leaky_relu_backward", "softshrink", "floor_divide"),
}
# For indices that depend on the data.
BY_INDEX: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "scatter": _scatter,
    "index": _index,
    "index_put": _index_put,
}
