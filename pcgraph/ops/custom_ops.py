"""The kernels as `torch.library` operators, each with its shapes and its gradient.

A kernel back end is a module with a function for each operator that it is asked for. All take
the back end's name first. Where a kernel takes moments it returns them by parts, which
its `merge` joins as `moments.merge` does.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from pcgraph.ops.backends import kernels
from pcgraph.ops.clouds import sent
from pcgraph.ops.moments import gradient_terms
from pcgraph.ops.precision import summing_dtype
from pcgraph.ops.tracing import is_differentiated, is_watched


def _refuse_second_derivative(ctx: Any, *grads: Tensor) -> NoReturn:
    raise RuntimeError(
        "pcgraph's kernels have no second derivative. Pass backend='torch' to the layer or model."
    )


def _operator(function: Callable[..., Any]) -> Any:
    """The dispatcher takes longer than a small kernel, so it hears only the calls that it must."""
    operator = torch.library.custom_op(f"pcgraph::{function.__name__}", function, mutates_args=())
    recorded = [operator]  # what a call that autograd records goes through

    def register_autograd(backward: Any, setup_context: Any = lambda *_: None) -> None:
        def forward(ctx: Any, *arguments: Any) -> Any:
            setup_context(ctx, arguments, output := function(*arguments))
            return output

        operator.register_autograd(backward, setup_context=setup_context)
        rule = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        recorded[0] = type(function.__name__, (torch.autograd.Function,), rule).apply  # type: ignore[attr-defined]

    def call(*arguments: Any) -> Any:
        if is_watched(arguments):
            return operator(*arguments)
        return (recorded[0] if is_differentiated(arguments) else function)(*arguments)

    vars(call).update(register_fake=operator.register_fake, register_autograd=register_autograd)
    return call


def _backward_operator(function: Callable[..., Any]) -> Any:
    operator = _operator(function)
    operator.register_autograd(_refuse_second_derivative)
    return operator


def _exact(like: Tensor, *shape: int) -> Tensor:
    """The shape of a sum, which is kept in float32 or better."""
    return like.new_empty(shape, dtype=summing_dtype(like))


def _merged(backend: str, counts: Tensor, parts: Tensor, wanted: bool) -> tuple[Tensor, Tensor]:
    if not wanted:
        return parts.new_empty(0), parts.new_empty(0)
    return kernels(backend).merge(counts, parts)


def _terms(mean: Tensor, grad_mean: Tensor, grad_variance: Tensor, count: int) -> Tensor:
    if mean.numel() == 0:
        return mean.new_empty(0, 0)
    return gradient_terms(mean, grad_mean, grad_variance, count)


@_operator
def search(
    backend: str,
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor,
    ptr_y: Tensor,
    k: int,
    limit: float,
    self_first: bool,
) -> Tensor:
    return kernels(backend).search(x, y, ptr_x, ptr_y, k, limit, self_first)


search.register_fake(
    lambda backend, x, y, ptr_x, ptr_y, k, limit, self_first: ptr_x.new_empty(y.size(0), k)
)


@_operator
def farthest_points(
    backend: str, x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int
) -> Tensor:
    if backend == "torch" and not x.is_cpu:  # whose loop would launch ten kernels for each point
        on_cpu = (tensor.cpu() for tensor in (x.nan_to_num(0, 0, 0), ptr, out_ptr, first))
        return sent(kernels("numba").farthest_points(*on_cpu, count), x.device)
    return kernels(backend).farthest_points(x, ptr, out_ptr, first, count)


farthest_points.register_fake(lambda backend, x, ptr, out_ptr, first, count: ptr.new_empty(count))


@_operator
def linear(
    backend: str, x: Tensor, weight: Tensor, bias: Tensor, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    z, counts, parts = kernels(backend).linear(x, weight, bias, moments)
    return z, *_merged(backend, counts, parts, moments)


def _mapped(rows: Tensor, weight: Tensor, bias: Tensor, moments: bool) -> tuple[Tensor, ...]:
    size = weight.size(0) if moments else 0
    return bias.new_empty(rows.size(0), weight.size(0)), _exact(bias, size), _exact(bias, size)


linear.register_fake(lambda backend, *rest: _mapped(*rest))


@_backward_operator
def linear_backward(
    backend: str, grad: Tensor, x: Tensor, weight: Tensor, z: Tensor, terms: Tensor, to_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return kernels(backend).linear_backward(grad, x, weight, z, terms, to_x)


linear_backward.register_fake(
    lambda backend, grad, x, weight, z, terms, to_x: (
        x.new_empty(x.size(0) if to_x else 0, x.size(1)),
        x.new_empty(weight.shape),
        x.new_empty(weight.size(0)),
    )
)


def _save_linear(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, x, weight, _, moments = inputs
    ctx.save_for_backward(x, weight, output[0] if moments else x.new_empty(0, 0), output[1])


def _linear_gradient(ctx: Any, grad: Tensor, grad_mean: Tensor, grad_variance: Tensor) -> Any:
    x, weight, z, mean = ctx.saved_tensors
    terms, to_x = _terms(mean, grad_mean, grad_variance, x.size(0)), ctx.needs_input_grad[1]
    grad_x, grad_weight, grad_bias = linear_backward(ctx.backend, grad, x, weight, z, terms, to_x)
    return None, grad_x if to_x else None, grad_weight, grad_bias, None


linear.register_autograd(_linear_gradient, setup_context=_save_linear)


@_operator
def activated_linear(
    backend: str,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    weight: Tensor,
    bias: Tensor,
    moments: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    z, *parts = kernels(backend).activated_linear(x, scale, shift, slope, weight, bias, moments)
    return z, *_merged(backend, parts[0], parts[1], moments)


activated_linear.register_fake(lambda backend, x, scale, shift, slope, *rest: _mapped(x, *rest))


@_backward_operator
def activated_linear_backward(
    backend: str,
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    weight: Tensor,
    z: Tensor,
    terms: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What `activate_backward` returns, and the gradients of the weight and the bias."""
    return kernels(backend).activated_linear_backward(
        grad, x, scale, shift, slope, weight, z, terms
    )


activated_linear_backward.register_fake(
    lambda backend, grad, x, scale, shift, slope, weight, *_: tuple(
        x.new_empty(shape) for shape in (x.shape, (2, x.size(1)), weight.shape, weight.shape[:1])
    )
)


def _save_chained(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors, ctx.slope, weight, _, moments = inputs
    z = output[0] if moments else weight.new_empty(0, 0)
    ctx.save_for_backward(*tensors, weight, z, output[1])


def _chained_gradients(backward: Any, ctx: Any, grad: Tensor, *grad_moments: Tensor) -> Any:
    *tensors, weight, z, mean = ctx.saved_tensors
    terms = _terms(mean, grad_moments[0], grad_moments[1], grad.size(0))
    return backward(ctx.backend, grad, *tensors, ctx.slope, weight, z, terms)


def _activated_linear_gradient(ctx: Any, *grads: Tensor) -> Any:
    grad_x, sums, *of_map = _chained_gradients(activated_linear_backward, ctx, *grads)
    return None, grad_x, sums[0], sums[1], None, *of_map, None


activated_linear.register_autograd(_activated_linear_gradient, setup_context=_save_chained)


@_operator
def edge_linear(
    backend: str,
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    source: Tensor,
    slope: float,
    weight: Tensor,
    bias: Tensor,
    moments: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    z, *parts = kernels(backend).edge_linear(a, b, ptr, source, slope, weight, bias, moments)
    return z, *_merged(backend, parts[0], parts[1], moments)


edge_linear.register_fake(lambda backend, a, b, ptr, source, slope, *rest: _mapped(source, *rest))


@_backward_operator
def edge_linear_backward(
    backend: str,
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    source: Tensor,
    slope: float,
    weight: Tensor,
    z: Tensor,
    terms: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return kernels(backend).edge_linear_backward(grad, a, b, ptr, source, slope, weight, z, terms)


edge_linear_backward.register_fake(
    lambda backend, grad, a, b, ptr, source, slope, weight, *_: tuple(
        a.new_empty(shape) for shape in (a.shape, b.shape, weight.shape, weight.shape[:1])
    )
)


def _edge_linear_gradient(ctx: Any, *grads: Tensor) -> Any:
    grad_a, grad_b, *of_map = _chained_gradients(edge_linear_backward, ctx, *grads)
    return None, grad_a, grad_b, None, None, None, *of_map, None


edge_linear.register_autograd(_edge_linear_gradient, setup_context=_save_chained)


@_operator
def covariance(backend: str, x: Tensor) -> tuple[Tensor, Tensor]:
    return kernels(backend).covariance(x)


covariance.register_fake(lambda backend, x: (_exact(x, x.size(1)), _exact(x, x.size(1), x.size(1))))


def _save_covariance(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, x = inputs
    ctx.save_for_backward(x, output[0])


def _covariance_gradient(ctx: Any, grad_mean: Tensor, grad: Tensor) -> Any:
    x, mean = ctx.saved_tensors
    weight = (grad + grad.T) / x.size(0)
    bias = grad_mean / x.size(0) - weight @ mean
    return None, linear(ctx.backend, x, weight.to(x.dtype), bias.to(x.dtype), False)[0]


covariance.register_autograd(_covariance_gradient, setup_context=_save_covariance)


@_operator
def linear_max(backend: str, x: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    """Also returns the row that gave each maximum, or -1."""
    return kernels(backend).linear_max(x, weight, ptr)


@linear_max.register_fake
def _(backend: str, x: Tensor, weight: Tensor, ptr: Tensor) -> tuple[Tensor, Tensor]:
    shape = ptr.size(0) - 1, weight.size(0)
    return x.new_empty(shape), ptr.new_empty(shape)


@_backward_operator
def linear_max_backward(
    backend: str, grad: Tensor, x: Tensor, weight: Tensor, winner: Tensor
) -> tuple[Tensor, Tensor]:
    return kernels(backend).linear_max_backward(grad, x, weight, winner)


linear_max_backward.register_fake(
    lambda backend, grad, x, weight, winner: (x.new_empty(x.shape), weight.new_empty(weight.shape))
)


def _save_linear_max(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, x, weight, _ = inputs
    ctx.save_for_backward(x, weight, output[1])


def _linear_max_gradient(ctx: Any, grad: Tensor, _: Tensor) -> Any:
    return None, *linear_max_backward(ctx.backend, grad, *ctx.saved_tensors), None


linear_max.register_autograd(_linear_max_gradient, setup_context=_save_linear_max)


@_operator
def activate(backend: str, z: Tensor, scale: Tensor, shift: Tensor, slope: float) -> Tensor:
    return kernels(backend).activate(z, scale, shift, slope)


activate.register_fake(lambda backend, z, scale, shift, slope: z.new_empty(z.shape))


@_backward_operator
def activate_backward(
    backend: str, grad: Tensor, z: Tensor, scale: Tensor, shift: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """The gradient of `z`, and those of `scale` and `shift`, stacked."""
    return kernels(backend).activate_backward(grad, z, scale, shift, slope)


activate_backward.register_fake(
    lambda backend, grad, z, scale, shift, slope: (z.new_empty(z.shape), _exact(z, 2, z.size(1)))
)


def _save_activate(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors, ctx.slope = inputs
    ctx.save_for_backward(*tensors)


def _activate_gradient(ctx: Any, grad: Tensor) -> Any:
    grad_z, sums = activate_backward(ctx.backend, grad, *ctx.saved_tensors, ctx.slope)
    return None, grad_z, *sums.unbind(), None


activate.register_autograd(_activate_gradient, setup_context=_save_activate)


@_operator
def pool(
    backend: str, z: Tensor, scale: Tensor, shift: Tensor, slope: float, ptr: Tensor
) -> tuple[Tensor, Tensor]:
    """Each segment's maximum and sum."""
    return kernels(backend).pool(z, scale, shift, slope, ptr)


pool.register_fake(
    lambda backend, z, scale, shift, slope, ptr: tuple(
        _exact(z, ptr.size(0) - 1, z.size(1)) for _ in range(2)
    )
)


@_backward_operator
def pool_backward(
    backend: str,
    grad_peak: Tensor,
    grad_sum: Tensor,
    z: Tensor,
    scale: Tensor,
    shift: Tensor,
    slope: float,
    ptr: Tensor,
    peak: Tensor,
) -> tuple[Tensor, Tensor]:
    """Returns what `activate_backward` does."""
    return kernels(backend).pool_backward(grad_peak, grad_sum, z, scale, shift, slope, ptr, peak)


pool_backward.register_fake(
    lambda backend, grad_peak, grad_sum, z, *_: (z.new_empty(z.shape), _exact(z, 2, z.size(1)))
)


def _save_pool(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, z, scale, shift, ctx.slope, ptr = inputs
    ctx.save_for_backward(z, scale, shift, ptr, output[0])


def _pool_gradient(ctx: Any, grad_peak: Tensor, grad_sum: Tensor) -> Any:
    *values, ptr, peak = ctx.saved_tensors
    grad_z, sums = pool_backward(ctx.backend, grad_peak, grad_sum, *values, ctx.slope, ptr, peak)
    return None, grad_z, sums[0], sums[1], None, None


pool.register_autograd(_pool_gradient, setup_context=_save_pool)


@_operator
def edge_max(
    backend: str, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, moments: bool
) -> tuple[Tensor, Tensor, Tensor]:
    peak, counts, parts = kernels(backend).edge_max(a, b, ptr, source, moments)
    return peak, *_merged(backend, counts, parts, moments)


@edge_max.register_fake
def _(backend: str, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, moments: bool) -> Any:
    size = a.size(1) if moments else 0
    return _exact(a, *a.shape), _exact(a, size), _exact(a, size)


@_backward_operator
def edge_max_backward(
    backend: str, grad: Tensor, peak: Tensor, b: Tensor, ptr: Tensor, source: Tensor, terms: Tensor
) -> tuple[Tensor, Tensor]:
    return kernels(backend).edge_max_backward(grad, peak, b, ptr, source, terms)


edge_max_backward.register_fake(
    lambda backend, grad, peak, b, *_: (b.new_empty(peak.shape), b.new_empty(b.shape))
)


def _save_edge_max(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, _, b, ptr, source, _ = inputs
    ctx.save_for_backward(output[0], b, ptr, source, output[1])


def _edge_max_gradient(ctx: Any, grad: Tensor, grad_mean: Tensor, grad_variance: Tensor) -> Any:
    peak, b, ptr, source, mean = ctx.saved_tensors
    terms = _terms(mean, grad_mean, grad_variance, source.size(0))
    grad_a, grad_b = edge_max_backward(ctx.backend, grad, peak, b, ptr, source, terms)
    return None, grad_a, grad_b, None, None, None


edge_max.register_autograd(_edge_max_gradient, setup_context=_save_edge_max)


@_operator
def edge_activate(
    backend: str, a: Tensor, b: Tensor, ptr: Tensor, source: Tensor, slope: float, summed: bool
) -> Tensor:
    return kernels(backend).edge_activate(a, b, ptr, source, slope, summed)


edge_activate.register_fake(
    lambda backend, a, b, ptr, source, slope, summed: a.new_empty(
        a.size(0) if summed else source.size(0), a.size(1)
    )
)


@_backward_operator
def edge_activate_backward(
    backend: str,
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    source: Tensor,
    slope: float,
    summed: bool,
) -> tuple[Tensor, Tensor]:
    return kernels(backend).edge_activate_backward(grad, a, b, ptr, source, slope, summed)


edge_activate_backward.register_fake(
    lambda backend, grad, a, b, *_: (a.new_empty(a.shape), b.new_empty(b.shape))
)


def _save_edge_activate(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors, ctx.slope, ctx.summed = inputs
    ctx.save_for_backward(*tensors)


def _edge_activate_gradient(ctx: Any, grad: Tensor) -> Any:
    grads = edge_activate_backward(ctx.backend, grad, *ctx.saved_tensors, ctx.slope, ctx.summed)
    return None, *grads, None, None, None, None


edge_activate.register_autograd(_edge_activate_gradient, setup_context=_save_edge_activate)


@_operator
def weighted_gather(
    backend: str, x: Tensor, weight: Tensor, ptr: Tensor, source: Tensor
) -> tuple[Tensor, Tensor]:
    """Each point's maximum and sum."""
    return kernels(backend).weighted_gather(x, weight, ptr, source)


weighted_gather.register_fake(
    lambda backend, x, weight, ptr, source: tuple(
        x.new_empty(ptr.size(0) - 1, x.size(1)) for _ in range(2)
    )
)


@_backward_operator
def weighted_gather_backward(
    backend: str,
    grad_peak: Tensor,
    grad_sum: Tensor,
    x: Tensor,
    weight: Tensor,
    ptr: Tensor,
    source: Tensor,
    peak: Tensor,
) -> tuple[Tensor, Tensor]:
    arguments = grad_peak, grad_sum, x, weight, ptr, source, peak
    return kernels(backend).weighted_gather_backward(*arguments)


weighted_gather_backward.register_fake(
    lambda backend, grad_peak, grad_sum, x, weight, *_: (
        x.new_empty(x.shape),
        x.new_empty(weight.shape),
    )
)


def _save_weighted_gather(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors = inputs
    ctx.save_for_backward(*tensors, output[0])


def _weighted_gather_gradient(ctx: Any, *grads: Tensor) -> Any:
    return None, *weighted_gather_backward(ctx.backend, *grads, *ctx.saved_tensors), None, None


weighted_gather.register_autograd(_weighted_gather_gradient, setup_context=_save_weighted_gather)


@_operator
def squared_lengths(backend: str, x: Tensor, y: Tensor, ptr: Tensor, source: Tensor) -> Tensor:
    return kernels(backend).squared_lengths(x, y, ptr, source)


squared_lengths.register_fake(lambda backend, x, y, ptr, source: x.new_empty(source.shape))


@_backward_operator
def squared_lengths_backward(
    backend: str, grad: Tensor, x: Tensor, y: Tensor, ptr: Tensor, source: Tensor
) -> tuple[Tensor, Tensor]:
    return kernels(backend).squared_lengths_backward(grad, x, y, ptr, source)


squared_lengths_backward.register_fake(
    lambda backend, grad, x, y, *_: (x.new_empty(x.shape), y.new_empty(y.shape))
)


def _save_squared_lengths(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors = inputs
    ctx.save_for_backward(*tensors)


def _squared_lengths_gradient(ctx: Any, grad: Tensor) -> Any:
    return None, *squared_lengths_backward(ctx.backend, grad, *ctx.saved_tensors), None, None


squared_lengths.register_autograd(_squared_lengths_gradient, setup_context=_save_squared_lengths)
