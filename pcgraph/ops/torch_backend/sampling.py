"""Farthest-point sampling of all clouds in step."""

import torch
from torch import Tensor

from pcgraph.ops.clouds import Clouds


def _next_farthest(points: Tensor, gaps: Tensor, latest: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's gap to those chosen, now with `latest`, and `[clouds, 1]` of the widest."""
    origins = points.gather(1, latest[:, :, None].expand(-1, -1, points.size(2)))
    gaps = torch.minimum(gaps, (points - origins).square().sum(2).nan_to_num(0))
    gaps = gaps.scatter(1, latest, -1.0)  # never again, even among duplicates
    return gaps, gaps.argmax(1, keepdim=True)


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    ids = ptr[:-1, None] + torch.arange(int(ptr.diff().max()), device=x.device)
    points = x[ids.clamp(max=len(x) - 1)]
    gaps = torch.where(ids < ptr[1:, None], torch.inf, -1).to(x.dtype)
    wanted, chosen = out_ptr.diff()[:, None], [first[:, None]]
    for _ in range(int(wanted.max()) - 1):
        gaps, latest = _next_farthest(points, gaps, chosen[-1])
        chosen.append(latest)
    table = torch.cat(chosen, 1) + ptr[:-1, None]
    return table[torch.arange(table.size(1), device=x.device) < wanted]


def looped_farthest_points(x: Tensor, clouds: Clouds, count: int) -> Tensor:
    """`count` of each of equal clouds, from its first, in a loop that an exporter can keep."""
    points = x.reshape(clouds.count, clouds.largest, x.size(1))
    slots = torch.arange(count, device=x.device)

    def unfinished(slot: Tensor, *_: Tensor) -> Tensor:
        return (slot <= slots).any()

    # The loop carries flat tensors: the tracer cannot prove that a row's stride stays the same.
    def step(slot: Tensor, gaps: Tensor, latest: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        rows = torch.where(slots == slot, latest, table.view(points.size(0), slots.size(0)))
        widths, latest = _next_farthest(points, gaps.view(points.shape[:2]), latest)
        return slot + 1, widths.view_as(gaps), latest, rows.view_as(table)

    gaps = x.new_full((clouds.count * clouds.largest,), torch.inf)
    latest, table = slots.new_zeros(clouds.count, 1), slots.new_zeros(clouds.count * count)
    table = torch.while_loop(unfinished, step, (slots.new_zeros(()), gaps, latest, table))[-1]
    return (table.view(clouds.count, count) + clouds.ptr[:-1, None]).flatten()
