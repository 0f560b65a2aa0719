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

    def step(slot: Tensor, gaps: Tensor, latest: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        table = torch.where(slots == slot, latest, table)
        return slot + 1, *_next_farthest(points, gaps, latest), table

    gaps = x.new_full(points.shape[:2], torch.inf)
    start = slots.new_zeros(()), gaps, *(slots.new_zeros(clouds.count, n) for n in (1, count))
    table = torch.while_loop(unfinished, step, start)[-1]
    return (table + clouds.ptr[:-1, None]).flatten()
