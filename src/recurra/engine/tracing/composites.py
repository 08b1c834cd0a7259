"""Operations written in terms of simpler ones. Derivatives come from PyTorch's own table.

An entry here either fills a gap in that table, or avoids the half second that PyTorch's version
spends importing its symbolic shapes.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

from recurra.engine.interception import bind_arguments
from recurra.engine.tracing import indexing
from recurra.engine.tracing.indexing import positions_along

aten = torch.ops.aten
COMPOSITES = dict(indexing.COMPOSITES)
_MOST_HEADS = 32
_LONGEST_CUMULATIVE_SUM = 256  # the work grows with its square


def decompose(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `op` through simpler operations, or return NotImplemented."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
        return NotImplemented
    if op._schema.is_mutable:
        pure = getattr(aten, name[:-1], None)
        return NotImplemented if pure is None else args[0].copy_(pure(*args, **kwargs))
    if name in COMPOSITES:
        return COMPOSITES[name](*bind_arguments(op, args, kwargs).values())
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), composite):
        return op._op_dk(composite, *args, **kwargs)
    theirs = decomposition_table.get(op)
    if op.is_view or theirs is None or theirs.__module__.startswith("torch._refs"):
        return NotImplemented  # those end in primitives, which the engine does not read
    return inspect.unwrap(theirs)(*args, **kwargs)  # the wrappers only promote half precision


def _composite(function: Callable[..., Any]) -> Callable[..., Any]:
    COMPOSITES[function.__name__[1:]] = function
    return function


def _axes(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _added(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def add_product(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
        result = product(a, b) * alpha
        return result if beta == 0 else result + (bias if beta == 1 else bias * beta)

    return add_product


def _spread(x: Tensor, dim: Any, correction: float | None, keepdim: bool) -> Tensor:
    axes = _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (x - x.mean(axes, keepdim=True)).square().sum(axes, keepdim) / max(count, 0)


def _extreme(reduce: Callable[..., Tensor]) -> Callable[..., Any]:
    def with_position(x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if not isinstance(dim, int):
            return NotImplemented
        best = reduce(x, dim, True)
        where = torch.where((x == best) | x.isnan(), positions_along(x, dim), x.shape[dim])
        return best if keepdim else best.squeeze(dim), where.amin(dim, keepdim)

    return with_position


def _position(extreme: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, keepdim: NotImplemented if dim is None else extreme(x, dim, keepdim)[1]


def _triangle(keep: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, diagonal: x.masked_fill(
        ~keep(x.new_ones(x.shape[-2:], dtype=torch.bool), diagonal), 0
    )


def _gate(x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) / 6


COMPOSITES.update(
    addmm=_added(torch.mm),
    addmv=_added(torch.mv),
    baddbmm=_added(torch.bmm),
    mv=lambda matrix, vector: torch.mm(matrix, vector[:, None])[:, 0],
    dot=lambda a, b: (a * b).sum(),
    addcmul=lambda x, a, b, value: x + value * a * b,
    addcdiv=lambda x, a, b, value: x + value * a / b,
    lerp=lambda start, end, weight: start + weight * (end - start),
    rsub=lambda x, other, alpha: torch.neg(x * alpha) + other,
    reciprocal=lambda x: torch.ones_like(x, dtype=(x / 1).dtype) / x,
    rsqrt=lambda x: x.sqrt().reciprocal(),
    exp2=lambda x: (x * math.log(2)).exp(),
    log2=lambda x: x.log() / math.log(2),
    log10=lambda x: x.log() / math.log(10),
    sign=lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    sgn=torch.sign,
    isnan=lambda x: x != x,
    isinf=lambda x: x.abs() == math.inf,
    deg2rad=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    heaviside=lambda x, at_zero: torch.where(x == 0, at_zero, (x > 0).to(x.dtype)),
    masked_fill=lambda x, mask, value: torch.where(mask, torch.zeros_like(x) + value, x).to(
        x.dtype
    ),
    fill=lambda x, value: (torch.zeros_like(x) + value).to(x.dtype),
    zero=torch.zeros_like,
    relu=lambda x: x.clamp_min(0),
    hardtanh=lambda x, low, high: x.clamp(low, high),
    threshold=lambda x, threshold, value: x.masked_fill(x <= threshold, value),
    leaky_relu=lambda x, slope: torch.where(x > 0, x, x * slope),
    elu=lambda x, alpha, scale, rate: torch.where(x > 0, x, alpha * (x * rate).expm1()) * scale,
    celu=lambda x, alpha: aten.elu(x, alpha, 1, 1 / alpha),
    softplus=lambda x, beta, limit: torch.where(
        x * beta > limit, x, (x * beta).exp().log1p() / beta
    ),
    silu=lambda x: x * x.sigmoid(),
    mish=lambda x: x * functional.softplus(x).tanh(),
    hardsigmoid=_gate,
    hardswish=lambda x: x * _gate(x),
    glu=lambda x, dim: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
    var=_spread,
    std=lambda *args: _spread(*args).sqrt(),
    var_mean=lambda x, dim, *rest: (_spread(x, dim, *rest), x.mean(_axes(x, dim), rest[-1])),
    std_mean=lambda x, dim, *rest: (_spread(x, dim, *rest).sqrt(), x.mean(_axes(x, dim), rest[-1])),
    tril=_triangle(torch.tril),
    triu=_triangle(torch.triu),
    max=_extreme(torch.amax),
    min=_extreme(torch.amin),
    argmax=_position(_extreme(torch.amax)),
    argmin=_position(_extreme(torch.amin)),
    any=lambda x, dim=None, keepdim=False: (x != 0).amax(_axes(x, dim), keepdim),
    all=lambda x, dim=None, keepdim=False: (x != 0).amin(_axes(x, dim), keepdim),
    stack=lambda parts, dim: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    _softmax=lambda x, dim, _: (e := (x - x.amax(dim, True)).exp()) * e.sum(dim, True).reciprocal(),
    _log_softmax=lambda x, dim, _: (z := x - x.amax(dim, True)) - z.exp().sum(dim, True).log(),
)


@_composite
def _bmm(a: Tensor, b: Tensor) -> Any:
    """A product for each head, as `einsum` makes; those for each row are a primitive."""
    if len(a) > _MOST_HEADS:
        return NotImplemented
    return torch.stack([torch.mm(left, right) for left, right in zip(a, b, strict=True)])


@_composite
def _cumsum(x: Tensor, dim: int, dtype: Any) -> Any:
    if dtype is not None or x.shape[dim] > _LONGEST_CUMULATIVE_SUM:
        return NotImplemented
    terms, positions = x.movedim(dim, -1)[..., None], torch.arange(x.shape[dim], device=x.device)
    sums = torch.where(positions[:, None] <= positions, terms, 0).sum(-2)
    return sums.movedim(-1, dim).contiguous()


@_composite
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + torch.where(a == b, 0, -(a - b).abs()).exp().log1p()


@_composite
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scaled by the larger side, whose square could overflow or vanish."""
    large, small = a.abs().maximum(b.abs()), a.abs().minimum(b.abs())
    length = large * (1 + torch.where(small == large, 1, small / large).square()).sqrt()
    return length.masked_fill(a.isinf() | b.isinf(), math.inf)


@_composite
def _linalg_cross(a: Tensor, b: Tensor, dim: int) -> Any:
    if a.ndim != b.ndim or a.shape[dim] != 3 or b.shape[dim] != 3:
        return NotImplemented
    (ax, ay, az), (bx, by, bz) = a.unbind(dim), b.unbind(dim)
    return torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], dim)


@_composite
def _diag_embed(x: Tensor, offset: int, *axes: int) -> Any:
    size = x.shape[-1] + abs(offset)
    zeros = x.new_zeros(*x.shape[:-1], size, size).movedim((-2, -1), axes)
    return _diagonal_scatter(zeros, x, offset, *axes)


@_composite
def _diagonal_scatter(base: Tensor, source: Tensor, offset: int, *axes: int) -> Any:
    base = base.movedim(axes, (-2, -1))
    before = max(-offset, 0)
    by_row = functional.pad(source, (before, base.shape[-2] - source.shape[-1] - before))
    on_diagonal = positions_along(base, -2) + offset == positions_along(base, -1)
    return torch.where(on_diagonal, by_row[..., None], base).movedim((-2, -1), axes).contiguous()


@_composite
def _nan_to_num(x: Tensor, nan: Any, highest: Any, lowest: Any) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    limits = torch.finfo(x.dtype)
    result = torch.where(x == math.inf, limits.max if highest is None else highest, x)
    result = torch.where(x == -math.inf, limits.min if lowest is None else lowest, result)
    return torch.where(x.isnan(), nan or 0, result)


@_composite
def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


@_composite
def _gelu(x: Tensor, approximate: str) -> Tensor:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())


@_composite
def _mean(x: Tensor, *how: Any) -> Any:
    *where, dtype = how
    if dtype is not None:
        return NotImplemented
    total = x.sum(*where)
    return total / (x.numel() // total.numel())


@_composite
def _logsumexp(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    peak = x.amax(dim, True)
    peak = peak.masked_fill(peak.abs() == math.inf, 0)
    result = (x - peak).exp().sum(dim, True).log() + peak
    return result if keepdim else result.squeeze(dim)


@_composite
def _linalg_vector_norm(x: Tensor, order: float, dim: Any, keepdim: bool, dtype: Any) -> Any:
    if dtype is not None or order <= 0:
        return NotImplemented
    if order == math.inf:
        return x.abs().amax(_axes(x, dim), keepdim)
    return (x.abs() ** order).sum(_axes(x, dim), keepdim) ** (1 / order)


@_composite
def _native_layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = x.mean(axes, keepdim=True)
    scale = ((x - mean).square().mean(axes, keepdim=True) + eps).rsqrt()
    result = (x - mean) * scale
    result = result if weight is None else result * weight
    return result if bias is None else result + bias, mean, scale


@_composite
def _native_layer_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], mean: Tensor, scale: Tensor, weight: Any, *rest: Any
) -> Any:
    inner, outer = list(range(-len(shape), 0)), list(range(x.ndim - len(shape)))
    normalised, inward = (x - mean) * scale, grad if weight is None else grad * weight
    along = (inward * normalised).mean(inner, keepdim=True)
    gradients = (
        (inward - inward.mean(inner, keepdim=True) - normalised * along) * scale,
        rest[-1][1] and (grad * normalised).sum(outer),
        rest[-1][2] and grad.sum(outer),
    )
    return tuple(
        found if wanted else None for found, wanted in zip(gradients, rest[-1], strict=True)
    )


@_composite
def _select_scatter(base: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    result = base.clone()
    result.select(dim, index).copy_(source)
    return result


@_composite
def _slice_scatter(
    base: Tensor, source: Tensor, dim: int, start: Any, end: Any, step: int
) -> Tensor:
    result = base.clone()
    region = aten.slice(result, dim, start, end)
    if step > 1:  # repeat each element over its gap, and keep the old values there
        dim %= base.ndim
        spread = torch.stack([source] * step, dim + 1).flatten(dim, dim + 1)
        on_step = positions_along(region, dim) % step == 0
        source = torch.where(on_step, spread.narrow(dim, 0, region.shape[dim]), region)
    region.copy_(source)
    return result


@_composite
def _roll(x: Tensor, shifts: list[int], dims: list[int]) -> Any:
    if not dims:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        moved = shift % x.shape[dim]
        x = torch.cat(x.split([x.shape[dim] - moved, moved], dim)[::-1], dim)
    return x


@_composite
def _repeat(x: Tensor, counts: list[int]) -> Tensor:
    shape = [1] * (len(counts) - x.ndim) + list(x.shape)
    pairs = list(zip(counts, shape, strict=True))
    spaced = x.reshape([n for _, size in pairs for n in (1, size)])
    tiled = spaced.expand([n for pair in pairs for n in pair]).clone(
        memory_format=torch.contiguous_format
    )
    return tiled.view([count * size for count, size in pairs])


@_composite
def _constant_pad_nd(x: Tensor, pads: list[int], value: float) -> Tensor:
    for dim, left, right in zip(range(x.ndim - 1, -1, -1), pads[::2], pads[1::2], strict=False):
        kept = x.narrow(dim, max(-left, 0), x.shape[dim] + min(left, 0) + min(right, 0))
        sides = [
            x.new_full((*x.shape[:dim], max(n, 0), *x.shape[dim + 1 :]), value)
            for n in (left, right)
        ]
        x = torch.cat([sides[0], kept, sides[1]], dim)
    return x
