"""Plain versions of the layers and the search, which share no code with pcgraph."""

import copy

import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode


def ragged(sizes, channels, dtype=torch.float64):
    sizes = torch.tensor(sizes)
    return torch.randn(int(sizes.sum()), channels, dtype=dtype), torch.repeat_interleave(sizes)


def distances(x, y, batch_x=None, batch_y=None):
    """`[len(y), len(x)]` in float64, and infinite between clouds."""
    found = torch.cdist(y.double(), x.double(), compute_mode="donot_use_mm_for_euclid_dist")
    if batch_x is not None:
        found[batch_y[:, None] != batch_x[None]] = torch.inf
    return found


def brute_knn_graph(x, k, batch=None, loop=False):
    """Nearest first, ties to the lower index."""
    table = distances(x.detach(), x.detach(), batch, batch).fill_diagonal_(
        -1 if loop else torch.inf
    )
    lengths, order = (part[:, :k] for part in table.sort(stable=True))
    target = torch.arange(len(x), device=x.device)[:, None].expand_as(order)
    return torch.stack([order[lengths.isfinite()], target[lengths.isfinite()]])


def edge_set(edge_index):
    return sorted(map(tuple, edge_index.T.tolist()))


def block(inputs, outputs, act=None, norm=True, bias=True):
    steps = [nn.Linear(inputs, outputs, bias=bias), *[nn.BatchNorm1d(outputs)] * norm]
    return nn.Sequential(*steps, act or nn.LeakyReLU(0.2))


def unsettle(module):
    """Give every BatchNorm scales of both signs, and statistics that are not the initial ones."""
    with torch.no_grad():
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm1d) and norm.affine:
                norm.weight.normal_()
                norm.bias.normal_()
            if isinstance(norm, nn.BatchNorm1d) and norm.track_running_stats:
                norm.running_mean.normal_()
                norm.running_var.uniform_(0.5, 2)
    return module


def assert_same_layer(ours, run_ours, plain, run_plain, *inputs, tolerance=1e-9):
    """Compare output, every gradient and every buffer, in training and then in evaluation."""
    plain.load_state_dict(copy.deepcopy(unsettle(ours).state_dict()))
    for training in (True, False):
        results = []
        for layer, run in ((ours, run_ours), (plain, run_plain)):
            layer.train(training).zero_grad()
            leaves = [x.clone().requires_grad_() for x in inputs]
            torch.manual_seed(1)
            out = run(*leaves)
            (out * torch.randn(out.shape, dtype=out.dtype).to(out.device)).sum().backward()
            grads = {name: p.grad for name, p in layer.named_parameters()}
            results.append((out, [x.grad for x in leaves], grads, dict(layer.named_buffers())))
        assert_close(*results, rtol=tolerance, atol=tolerance)


def plain_farthest(pos, batch, stride):
    """One point in `stride` of each cloud, from its first."""
    chosen = []
    for cloud in batch.unique():
        (members,) = (batch == cloud).nonzero().T
        table, picked = distances(pos[members].detach(), pos[members].detach()), [0]
        while len(picked) * stride < len(members):
            picked.append(int(table[picked].amin(0).argmax()))
        chosen.append(members[picked])
    return torch.cat(chosen)


def brute_knn(x, queries, k, batch):
    """For each of the points `queries`, the indices of its `k` nearest."""
    lengths, order = distances(x.detach(), x[queries].detach(), batch, batch[queries]).sort()
    return [row[:k][length[:k].isfinite()] for length, row in zip(lengths, order, strict=True)]


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple | list) else [result]:
            self.size = max(self.size, tensor.numel() if torch.is_tensor(tensor) else 0)
        return result
