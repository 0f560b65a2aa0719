"""ParticleNet (Qu and Gouskos, 2020) from pcgraph's layers, on its authors' weights."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn import global_mean_pool

from pcgraph.nn import EdgeConv, knn_graph

K, BLOCKS = 16, 3


def within(weights, prefix):
    return {key.removeprefix(prefix): t for key, t in weights.items() if key.startswith(prefix)}


def loaded_norm(weights, name):
    norm = nn.BatchNorm1d(len(weights[f"{name}.weight"])).double().eval()
    norm.load_state_dict(within(weights, f"{name}."))
    return norm


def edge_conv(block):
    steps = []
    for depth in range(3):
        weight = block[f"convs.{depth}.weight"].flatten(1)
        steps += [nn.Linear(*weight.T.shape, bias=False), loaded_norm(block, f"bns.{depth}")]
        steps.append(nn.ReLU())
    state = {key: t.clone() for key, t in nn.Sequential(*steps).state_dict().items()}
    state |= {f"{3 * n}.weight": block[f"convs.{n}.weight"].flatten(1) for n in range(3)}
    conv = EdgeConv(nn.Sequential(*steps), "mean").double().eval()
    conv.nn.load_state_dict(state)
    assert conv.path().name == "lifted"
    return conv


def ours(weights, place, x, batch):
    x = loaded_norm(weights, "bn_fts")(x)
    for number in range(BLOCKS):
        block = within(weights, f"edge_convs.{number}.")
        shortcut = loaded_norm(block, "sc_bn")(x @ block["sc.weight"][..., 0].T)
        place = x = (shortcut + edge_conv(block)(x, knn_graph(place, K, batch))).relu()
    return global_mean_pool(x, batch)


def dense(weights, place, x):
    """One jet, with channels first as in the checkpoint."""

    def norm(x, name):
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{name}.{part}"] for part in parts))

    x = norm(x.T[None], "bn_fts")
    for number in range(BLOCKS):
        name = f"edge_convs.{number}"
        others = x[:, :, torch.cdist(place, place).argsort()[:, 1 : K + 1]]
        edges = torch.cat([x[..., None].expand_as(others), others - x[..., None]], 1)
        for depth in range(3):
            edges = F.conv2d(edges, weights[f"{name}.convs.{depth}.weight"])
            edges = norm(edges, f"{name}.bns.{depth}").relu()
        shortcut = norm(F.conv1d(x, weights[f"{name}.sc.weight"]), f"{name}.sc_bn")
        x = (shortcut + edges.mean(-1)).relu()
        place = x[0].T
    return x.mean(-1)


@torch.no_grad()
def test_equals_a_dense_version_on_made_up_jets(real_data):
    saved = torch.load(real_data / "checkpoints/ParticleNet_kin.pt", "cpu", weights_only=True)
    weights = {key: t.double() for key, t in within(saved, "mod.").items()}
    sizes = [17, 60, 128, 33, 90]
    x, batch = torch.randn(sum(sizes), 7).double(), torch.repeat_interleave(torch.tensor(sizes))
    x[:, 5:] *= 0.2  # each particle's place in its jet

    def logits(pooled):
        hidden = F.linear(pooled, weights["fc.0.0.weight"], weights["fc.0.0.bias"]).relu()
        return F.linear(hidden, weights["fc.1.weight"], weights["fc.1.bias"])

    expected = logits(torch.cat([dense(weights, jet[:, 5:], jet) for jet in x.split(sizes)]))
    assert expected.std(0).min() > 1e-3
    assert_close(logits(ours(weights, x[:, 5:], x, batch)), expected, rtol=1e-8, atol=1e-8)
