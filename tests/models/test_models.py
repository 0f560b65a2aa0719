import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

import pcgraph.nn
from pcgraph.config import registry
from pcgraph.config.options import keywords
from pcgraph.config.registry import imported
from pcgraph.errors import InputError
from pcgraph.models import DGCNN, RSCNN, PointNet, PointNet2
from pcgraph.nn import Clouds
from pcgraph_bench import hierarchy_peers, peers
from plain import assert_same_layer, brute_knn, plain_farthest, ragged, unsettle
from samples import SMALL_MODELS

MODELS = {
    name: imported(registry.MODELS[name].builders["classify"])
    for name in ("dgcnn", "pointnet", "pointnet2", "rscnn")
}
SMALL = {"embedding": 32, "head": (16,)}


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: DGCNN(40), 1_809_576),
        (lambda: DGCNN(40, layers=5), 2_597_032),
        (lambda: PointNet(40), 3_480_049),
        (lambda: PointNet(40, tnets=False), 819_624),
        (lambda: PointNet2(40), 1_475_688),
    ],
)
def test_published_parameter_counts(make, count):
    assert sum(parameter.numel() for parameter in make().parameters()) == count


@pytest.mark.parametrize(
    ("model", "dense"), [(DGCNN, peers.DenseDGCNN), (PointNet, peers.DensePointNet)]
)
def test_equal_to_the_dense_formulation(backend, model, dense):
    ours, plain = model(5, backend=backend).double(), dense(5).double()
    for name, parameter in ours.named_parameters():
        if "tnet.head" in name and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.01)
    pos, batch = ragged([40] * 3, 3)
    assert_same_layer(
        ours,
        lambda pos: ours(pos, batch),
        plain,
        lambda pos: plain(pos.view(3, 40, 3)),
        pos,
        tolerance=1e-6,
    )


@pytest.mark.parametrize(
    ("model", "stock"),
    [(PointNet2, hierarchy_peers.pyg_pointnet2), (RSCNN, hierarchy_peers.pyg_rscnn)],
)
def test_equal_to_stock_pyg(model, stock):
    ours, plain = model(5, k=9).double(), stock(5, 9, pcgraph.nn).double()
    pos, batch = ragged([40] * 3, 3)
    assert_same_layer(
        ours,
        lambda: ours(pos / 6, batch),
        plain,
        lambda: plain(pos.view(3, 40, 3) / 6),
        tolerance=1e-6,
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_stride_computes_the_farthest_points_from_all(dynamic):
    strides, (pos, batch) = (2, 1, 3, 1), ragged([30, 7, 25], 3)
    model = DGCNN(3, k=5, widths=(8,) * 4, strides=strides[:3], dynamic=dynamic, **SMALL).double()
    logits, outputs = model.eval()(pos, batch), [pos]
    for conv, stride in zip(model.convs, strides, strict=True):
        kept = plain_farthest(pos, batch, stride)
        x, searched = outputs[-1], outputs[-1] if dynamic else pos
        rows = [
            conv.nn(torch.cat([x[i].expand(len(near), -1), x[near] - x[i]], 1)).amax(0)
            for i, near in zip(kept, brute_knn(searched, kept, 5, batch), strict=True)
        ]
        pos, batch = pos[kept], batch[kept]
        outputs = [*(out[kept] for out in outputs), torch.stack(rows)]
    assert_close(logits, model.head(model.pool(torch.cat(outputs[1:], 1), batch)))


@pytest.mark.parametrize("name", MODELS)
def test_clouds_do_not_depend_on_their_batch(name):
    model = MODELS[name](2, features=2, **SMALL).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    unsettle(model).eval()
    clouds = [
        Data(pos=torch.randn(n, 3).double(), x=torch.randn(n, 2).double()) for n in (50, 7, 1)
    ]
    together = model(Batch.from_data_list(clouds))
    assert together.shape == (3, 2)
    assert_close(together, torch.cat([model(cloud.pos, x=cloud.x) for cloud in clouds]))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "options",
    [
        {"layers": 1},
        {"widths": (8, 8, 8)},
        {"batch_norm": False, "act": "gelu"},
        {"pool": ["min", "std"]},
    ],
    ids=str,
)
def test_options_train_every_parameter(name, options):
    model = MODELS[name](3, **SMALL, **options)
    model(*ragged([30, 25], 3, torch.float32)).square().sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_an_entry_lists_the_models_own_arguments(name):
    entry = registry.MODELS[name]
    arguments = keywords(imported(entry.builders["classify"]), positional=1).keys()
    unlisted = {"features", "backend", *["depths"] * (name == "dgcnn")}
    assert entry.options_for("classify").keys() == arguments - unlisted


@pytest.mark.parametrize("name", MODELS)
def test_the_last_level_is_what_is_pooled(name):
    model, (pos, batch) = MODELS[name](3, **SMALL).double().eval(), ragged([30, 25], 3)
    *earlier, last = model.forward_intermediates(pos, batch)
    assert_close(model.pool(last.x, last.clouds), model.forward_features(pos, batch))
    for level in (*earlier, last):
        assert len(level.x) == len(level.pos) == len(level.clouds.batch)
        assert torch.cdist(level.pos, pos).amin(1).max() < 1e-6


def test_a_static_graph_is_the_first_layers():
    (pos, batch), model = (
        ragged([30, 25], 3),
        DGCNN(3, k=5, layers=2, dynamic=False, aggr=["max", "mean"]),
    )
    first, second = model.double().eval().convs
    hidden = first(pos, batch)
    joined = torch.cat([hidden, second(hidden, graph=first.neighbors(pos, batch))], 1)
    assert_close(model.forward_features(pos, batch), model.pool(joined, batch))


def test_the_penalty_is_the_published_one():
    model, (pos, batch) = PointNet(3).eval(), ragged([30, 25], 3, torch.float32)
    model.feature_tnet.head[-1].bias.data = torch.eye(64).flatten()  # A = 2 I
    logits, penalty = model.forward_with_penalty(pos, batch)
    assert_close(logits, model(pos, batch))
    assert penalty.item() == pytest.approx(0.016 * 64 * 3**2)


def test_mistakes():
    with pytest.raises(InputError, match="features"):
        DGCNN(3)(torch.randn(9, 3), x=torch.randn(9, 2))
    for model, layers in ((DGCNN, 5), (DGCNN, 4), (PointNet, 4), (RSCNN, 2)):
        with pytest.raises(InputError, match="one width for each"):
            model(3, layers=layers, widths=(8, 8, 8))
    with pytest.raises(InputError, match="'radii' for at most 2 layers"):
        RSCNN(3, radii=(1, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.usefixtures("fresh_compiler")
def test_compiles_whole(name):
    options = {"dgcnn": {"widths": (8, 8), "strides": (1, 2)}, "pointnet": {"layers": 2}}
    options = options.get(name, {"widths": (8,), "radii": (1.0,)})
    eager, ours = (MODELS[name](3, **options, **SMALL).double() for _ in range(2))
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    pos, batch = ragged([30, 30, 30], 3)
    for given in (batch, Clouds.of(pos, batch)):
        assert_same_layer(
            ours, lambda p, b=given: compiled(p, b), eager, lambda p: eager(p, batch), pos
        )
