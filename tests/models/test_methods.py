"""The voxel and view networks, ECC and DeLA, against what their papers say."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from pcgraph.errors import InputError
from pcgraph.models import ECC, MLVCNN, DeLA, SeqViews, ShapeNets, Subvolume, VoxNet
from pcgraph.models.boltzmann import contrastive_divergence
from pcgraph.models.mlvcnn import LoopNorm
from plain import brute_knn, plain_farthest, ragged, unsettle


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (ShapeNets, 11_178_408),
        (VoxNet, 921_736),
        (Subvolume, 16_601_912),
        (ECC, 345_288),
        (DeLA, 5_337_424),
    ],
)
def test_published_parameter_counts(model, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in model(40).parameters()) == count


def plain_ecc(model, pos):
    """One cloud's embedding, with a matrix for each edge."""
    low, high = pos.amin(0), pos.amax(0)
    pos = (pos - (low + high) / 2) * 32 / (high - low).max() + 16.01
    x, layers = None, list(zip(model.convs, model.finishes, strict=True))
    for size, radius, convs in [
        (1, 2, layers[:2]),
        (2.5, 7.5, layers[2:4]),
        (7.5, 22.5, layers[4:]),
    ]:
        cells = (pos / size).floor().unique(dim=0, return_inverse=True)[1]
        centroids = torch.stack([pos[cells == cell].mean(0) for cell in cells.unique()])
        if x is None:
            x = pos.new_ones(len(centroids), 1)
        else:
            owners = torch.cdist(pos, centroids).argmin(1)
            x = torch.stack([F.pad(x[owners == n], (0, 0, 0, 1)).amax(0) for n in cells.unique()])
        pos = centroids
        offsets = (pos[None] - pos[:, None]) / size
        (dx, dy, dz), lengths = offsets.unbind(2), offsets.norm(dim=2)
        angles = torch.atan2(dz + 1e-4, dx + 1e-4), (dy / (lengths + 1e-3)).acos()
        edges, near = torch.stack([dx, dy, dz, lengths, *angles], 2), lengths * size < radius
        for conv, finish in convs:
            matrices = conv.nn(edges).unflatten(2, (x.size(1), -1))
            total = torch.einsum("ij,jc,ijcd->id", near.double(), x, matrices)
            x = finish(total / near.sum(1, keepdim=True))
    return x.amax(0)


def test_ecc_equals_a_plain_version():
    model, (pos, batch) = ECC(3, widths=(4, 5, 6, 7, 8)).double().eval(), ragged([90, 40], 3)
    pos = pos**3  # so that a voxel has several points
    expected = torch.stack([plain_ecc(model, pos[batch == n]) for n in range(2)])
    assert_close(model.forward_features(pos, batch), expected, atol=1e-12, rtol=1e-6)
    assert expected.count_nonzero() > 4


def plain_dela(model, pos, k):
    """One cloud's embedding, with a tensor of edges for each layer."""

    def propagated(layer, x, near):
        y = layer.linear.nn(x)
        return layer.norm((y[near] - y[:, None]).amax(1))

    def neighbours(pos):
        return torch.stack(brute_knn(pos, torch.arange(len(pos)), k, torch.zeros(len(pos))))

    def coded(code, edges):
        return code.global_nn(code.local_nn(edges.flatten(0, 1)).view(len(edges), k, -1).amax(1))

    x, near = (pos[:, 1:2] - pos[:, 1].min()) / 10, neighbours(pos)
    for depth, (stage, stride) in enumerate(zip(model.backbone.stages, model.strides, strict=True)):
        kept = plain_farthest(pos, torch.zeros(len(pos)), stride)
        if depth == 0:
            x = coded(stage.code, torch.cat([x[near], pos[near] - pos[:, None]], 2))[kept]
        else:
            x = (stage.carry.nn(x) + propagated(stage.widen, x, near))[kept]
        near = neighbours(pos := pos[kept])
        x = x + coded(stage.code, pos[near] - pos[:, None]) if depth else x
        for step, kind in zip(stage.steps, "MLLMLLM", strict=True):
            x = x + (step.nn(x) if kind == "M" else propagated(step, x, near))
    return model.pool.nn(model.norm(x)).amax(0)


@pytest.mark.parametrize("strides", [(1, 3), (2, 2)])
def test_dela_equals_a_plain_version(backend, strides):
    sizes = {"widths": (4, 6), "code_width": 8, "embedding": 8}
    model = unsettle(DeLA(3, 4, strides=strides, backend=backend, **sizes)).double().eval()
    pos, batch = ragged([40, 23], 3)
    found = model.forward_features(pos, batch)
    expected = torch.stack([plain_dela(model, pos[batch == n], 4) for n in range(2)])
    weights = [part for name, part in model.named_parameters() if "stages" in name]
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(x.square().sum(), weights) for x in (found, expected)))


def test_delas_side_loss_falls_and_is_only_for_training():
    model, (pos, batch) = DeLA(3, 4, widths=(4, 6), embedding=8).double(), ragged([40, 23], 3)
    losses = []
    for done in (0, 1):
        torch.manual_seed(0)
        model.begin_epoch(done)
        losses.append(model.forward_with_penalty(pos, batch)[1].item())
    assert 0.3 < losses[0] < 1.5 and losses[1] == pytest.approx(0.003 * losses[0])
    assert model.eval().forward_with_penalty(pos, batch)[1] == 0


def test_subvolume_sums_nine_losses_and_predicts_by_one():
    model, grids, heard = (
        Subvolume(5, widths=(2, 3, 4), head=(6,)).eval(),
        torch.rand(2, 1, 30, 30, 30),
        [],
    )
    logits, loss = model.forward_with_loss((grids,), lambda z: heard.append(z) or z.sum())
    assert_close(logits, model(grids))
    assert_close(loss, torch.stack(heard).sum())
    corner = model.side_heads[5](model.stages(grids)[:, :, 1, 0, 1])
    assert len(heard) == 9 and any(torch.allclose(z, corner) for z in heard)


def test_the_first_view_of_a_ring_does_not_matter_but_the_order_does():
    model, views = SeqViews(3, 12, 8, widths=(8,)).eval(), torch.randn(2, 12, 1, 8, 8) ** 3
    assert_close(model(views.roll(5, 1)), model(views))
    assert not torch.allclose(model(views[:, torch.randperm(12)]), model(views), atol=1e-4)
    assert_close(model.forward_with_loss((views,), torch.sum)[0], model(views))


def test_loop_norm():
    images = torch.randn(6, 5, 3, 2) * torch.arange(1, 7).view(6, 1, 1, 1)
    found = LoopNorm(5, views=3)(images)
    for part, rows in [(slice(2), slice(3)), (slice(2), slice(3, 6)), (slice(2, 5), slice(6))]:
        variance, mean = torch.var_mean(images[rows, part], (0, 2, 3), correction=0, keepdim=True)
        assert_close(found[rows, part], (images[rows, part] - mean) / (variance + 1e-5).sqrt())


def test_a_boltzmann_machine_learns_a_code_for_its_patterns():
    patterns, layer = torch.eye(4).repeat_interleave(6, 1), nn.Linear(24, 8)

    def noisy(kinds):
        return (patterns[kinds] - (torch.rand(len(kinds), 24) < 0.05).float()).abs()

    contrastive_divergence(layer, (noisy(torch.arange(32) % 4) for _ in range(300)), 0.03, 0.25)
    kinds = torch.arange(200) % 4
    codes = layer(noisy(kinds)).sigmoid()
    assert codes.mean().item() == pytest.approx(0.25, abs=0.08) and codes.std(0).min() > 0.25
    assert (torch.cdist(codes, layer(patterns).sigmoid()).argmin(1) == kinds).float().mean() > 0.97


def test_sigmoids_pass_on_their_input_from_the_start():
    grids = (torch.rand(8, 1, 26, 26, 26) < 0.03).float()
    assert (
        ShapeNets(3, 26, widths=(8, 8, 8), head=(8,)).forward_features(grids).std(0).mean() > 0.05
    )


def test_pretraining_changes_only_the_layers_that_are_named():
    model = ShapeNets(3, 26, widths=(2, 3, 4), head=(5,), pretraining=(1, 0, 2, 1))
    before = {name: part.clone() for name, part in model.named_parameters() if "weight" in name}
    passes = []
    model.pretrain(lambda: passes.append(1) or [(torch.rand(2, 1, 26, 26, 26).round(),)])
    same = [torch.equal(model.get_parameter(name), part) for name, part in before.items()]
    assert same == [False, True, False, False, True] and len(passes) == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VoxNet(3, 10), "at least 11"),
        (lambda: ShapeNets(3, 25), "at least 26"),
        (lambda: Subvolume(3, widths=(8, 8)), "Expected 3 'widths'"),
        (lambda: ShapeNets(3, batch_norm=True, pretraining=(1,)), "needs --act sigmoid"),
        (lambda: MLVCNN(3, views=10), "3 equal loops"),
        (lambda: VoxNet(3, 11)(torch.zeros(9, 3)), r"\[clouds, 1, 11, 11, 11\], got \[9, 3\]"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(InputError, match=message):
        make()
