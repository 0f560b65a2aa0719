"""Run by torchrun: each process has one cloud, and compares with a layer that has both."""

import copy

import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch_geometric.nn import MLP

from pcgraph.nn import DynamicEdgeConv
from pcgraph.training.distributed import leave

dist.init_process_group("gloo")
torch.manual_seed(0)
x, batch = torch.randn(50, 3).double().requires_grad_(), (torch.arange(50) >= 20).long()
own = batch == dist.get_rank()
for backend in ("numba", "torch"):
    for widths, aggr in (([6, 8], "max"), ([6, 8, 5], "mean")):
        whole = DynamicEdgeConv(MLP(widths, plain_last=False), 4, aggr, backend=backend).double()
        shared = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
        expected, found = whole(x, batch), shared(x[own])
        assert shared.path().name != "plain"
        assert_close(found, expected[own])
        grads = [torch.autograd.grad(out.pow(3).sum(), x)[0][own] for out in (found, expected)]
        assert_close(*grads)
        assert_close(shared.state_dict(), whole.state_dict())
print("agrees")
leave()
