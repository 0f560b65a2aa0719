"""Farthest-point sampling of all clouds in step."""

import torch
from torch import Tensor


def farthest_points(x: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, count: int) -> Tensor:
    ids = ptr[:-1, None] + torch.arange(int(ptr.diff().max()), device=x.device)
    points = x[ids.clamp(max=len(x) - 1)]
    gaps = torch.where(ids < ptr[1:, None], torch.inf, -1).to(x.dtype)
    wanted, chosen = out_ptr.diff()[:, None], [first[:, None]]
    for _ in range(int(wanted.max()) - 1):
        latest = points.take_along_dim(chosen[-1][:, :, None], dim=1)
        gaps = torch.minimum(gaps, (points - latest).square().sum(2).nan_to_num(0))
        gaps.scatter_(1, chosen[-1], -1)  # never again, even among duplicates
        chosen.append(gaps.argmax(1, keepdim=True))
    table = torch.cat(chosen, 1) + ptr[:-1, None]
    return table[torch.arange(table.size(1), device=x.device) < wanted]
