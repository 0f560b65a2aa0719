"""Cases for whole models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from pcgraph import nn
from pcgraph.models import DGCNN, RSCNN, PointNet, PointNet2
from pcgraph.training.replay import Replay
from pcgraph_bench import peers
from pcgraph_bench.case import OURS, Case, Setup, Suite
from pcgraph_bench.graph_cases import compiled_libraries, library_searches
from pcgraph_bench.hierarchy_peers import pyg_pointnet2, pyg_rscnn

# The peers' search is not exact, and each neighbour that it changes moves the later graphs.
TOLERANCE = 5e-2
_CLASSES = 40

Forward = Callable[[], Tensor]


def call_of(
    model: torch.nn.Module, forward: Forward, training: bool, replayed: bool = False
) -> Callable[[], list[Tensor]]:
    """Inference, or a training step with SGD. Either returns the logits."""
    model.train(training)
    if not training:
        return torch.inference_mode()(lambda: [forward()])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)

    def both_ways() -> tuple[Tensor]:
        logits = forward()
        y = torch.arange(len(logits), device=logits.device) % _CLASSES
        F.cross_entropy(logits, y).backward()
        return (logits.detach(),)

    passes = partial(Replay(model.parameters()), both_ways, ()) if replayed else both_ways

    def step() -> list[Tensor]:
        (logits,) = passes()
        optimizer.step()
        optimizer.zero_grad()
        return [logits]

    return step


def _with_weights(model: torch.nn.Module, like: torch.nn.Module, setup: Setup) -> torch.nn.Module:
    model.load_state_dict(like.state_dict())
    return model.to(setup.device)


def _model_case(
    setup: Setup,
    ours: Callable[..., torch.nn.Module],
    others: dict[str, Callable[[], Any]],
    training: bool,
    shape: Callable[[Tensor], Tensor] = lambda pos: pos,
) -> Case:
    (pos, batch), initial, calls = setup.equal_clouds(3), ours(), {}
    pos = shape(pos)
    clouds, dense = nn.Clouds.of(pos, batch), pos.view(setup.clouds, setup.points, 3)
    # `pcgraph train` replays its steps as a CUDA graph, so the peers get to as well.
    ways = {"": False} | ({", replayed": True} if training and pos.is_cuda else {})
    for name, backend in setup.backends.items():
        for way, replayed in ways.items():
            model = _with_weights(ours(backend=backend), initial, setup)
            calls[name + way] = call_of(model, partial(model, pos, clouds), training, replayed)
    for name, make in others.items():
        # Each form gets a model of its own, since a step changes the weights.
        for form, (way, replayed) in product(setup.peer(name, make), ways.items()):
            model = _with_weights(make(), initial, setup)
            forward = partial(setup.peer(name, model)[form], dense)
            calls[form + way] = call_of(model, forward, training, replayed)
    if not training and pos.is_cpu and find_spec("onnxruntime") and find_spec("onnxscript"):
        model = _with_weights(others["dense"](), initial, setup)
        calls["ONNX Runtime"] = peers.in_onnx_runtime(model, dense)
    return Case(calls, {"clouds": setup.clouds, "points": len(pos)}, tolerance=TOLERANCE)


def _dense_search(clouds: int, x: Tensor, k: int, batch: Tensor) -> Tensor:
    return peers.table_edges(peers.flat_table(peers.dense_knn(x.view(clouds, -1, x.size(1)), k)))


def _dgcnn_case(setup: Setup, training: bool) -> Case:
    others: dict[str, Callable[[], Any]] = {"dense": partial(peers.DenseDGCNN, _CLASSES, setup.k)}
    searches = library_searches() or {"dense search": partial(_dense_search, setup.clouds)}
    for name, search in searches.items():
        others[f"PyG on {name}"] = partial(peers.PyGDGCNN, _CLASSES, setup.k, search)
    return _model_case(setup, partial(DGCNN, _CLASSES, setup.k), others, training)


def _pointnet_case(setup: Setup) -> Case:
    others: dict[str, Callable[[], Any]] = {"plain torch": partial(peers.DensePointNet, _CLASSES)}
    return _model_case(setup, partial(PointNet, _CLASSES), others, training=True)


def _hierarchy_case(setup: Setup, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Case:
    """On a sphere whose balls hold about the published numbers of points. No ball reaches the cap,
    past which torch-cluster would keep other neighbours."""
    size, cap = 0.6 * (setup.points / 1024) ** 0.5, 128
    libraries = compiled_libraries() or {"pcgraph's graphs": nn}
    others: dict[str, Callable[[], Any]] = {
        f"PyG on {name}": partial(theirs, _CLASSES, cap, graphs)
        for name, graphs in libraries.items()
    }
    model = partial(ours, _CLASSES, cap)
    return _model_case(setup, model, others, True, lambda pos: size * F.normalize(pos))


def _example_case(setup: Setup) -> Case:
    """Only the convolutions differ, as after `accelerate`."""
    (pos, batch), k, network = setup.equal_clouds(3), setup.k, peers.TwoLayerDGCNN

    def dense(conv: pyg.EdgeConv, x: Tensor, batch: Tensor) -> Tensor:
        table = peers.dense_knn(x.view(setup.clouds, -1, x.size(1)), k)
        return peers.dense_edge_conv(conv.nn, x, peers.flat_table(table))

    def pool(x: Tensor) -> Tensor:
        return x.view(setup.clouds, setup.points, -1).max(1)[0]

    models = {
        name: network(partial(nn.DynamicEdgeConv, k=k, backend=backend), torch.nn.Module.__call__)
        for name, backend in setup.backends.items()
    }
    models["dense"] = network(pyg.EdgeConv, dense)
    searches = library_searches() or {"dense search": partial(_dense_search, setup.clouds)}
    for name, search in searches.items():
        models[f"PyG on {name}"] = network(pyg.EdgeConv, lambda c, x, b, s=search: c(x, s(x, k, b)))
    calls = {
        name: call_of(
            _with_weights(model, models[OURS], setup), partial(model, pos, batch, pool), True
        )
        for name, model in models.items()
    }
    return Case(calls, {"clouds": setup.clouds, "points": len(pos)}, tolerance=TOLERANCE)


def _own_case(setup: Setup, batches: dict[str, list[int]], training: bool = True) -> Case:
    """Our DGCNN against itself, on batches of these sizes."""
    calls = {}
    for name, sizes in batches.items():
        model = DGCNN(_CLASSES, setup.k, backend=setup.backend).to(setup.device)
        calls[name] = call_of(model, partial(model, *setup.clouds_of(sizes, 3)), training)
    return Case(calls, digest=None)


def _bf16_case(setup: Setup) -> Case:
    sizes = [setup.points] * setup.clouds
    case = _own_case(setup, {OURS: sizes, "in float32": sizes})
    autocast = torch.autocast(setup.device.type, torch.bfloat16, cache_enabled=False)
    return replace(case, contenders=case.contenders | {OURS: autocast(case.contenders[OURS])})


def model_suite(setup: Setup) -> Suite:
    return {
        "DGCNN, training step": partial(_dgcnn_case, setup, True),
        "DGCNN, inference": partial(_dgcnn_case, setup, False),
        "PointNet, training step": partial(_pointnet_case, setup),
    }


def hierarchy_suite(setup: Setup) -> Suite:
    return {
        "PointNet++, training step": partial(_hierarchy_case, setup, PointNet2, pyg_pointnet2),
        "RS-CNN, training step": partial(_hierarchy_case, setup, RSCNN, pyg_rscnn),
    }


def reuse_suite(setup: Setup) -> Suite:
    return {
        "PyG's example DGCNN, training step": partial(_example_case, setup),
        "DGCNN, inference on one cloud": partial(_dgcnn_case, replace(setup, clouds=1), False),
    }


def scaling_suite(setup: Setup) -> Suite:
    equal = [setup.points] * setup.clouds
    # The same points in all, which leaves the search a quarter more pairs.
    uneven = torch.linspace(200, 2000, 30).int().tolist()
    even = [sum(uneven) // 30] * 30
    return {
        "DGCNN step, 200 to 2,000 points": partial(
            _own_case, setup, {OURS: uneven, "equal clouds": even}
        ),
        "DGCNN step, ten times the clouds": partial(
            _own_case, setup, {OURS: equal * 10, "a tenth of them": equal}
        ),
        "DGCNN step, in bfloat16": partial(_bf16_case, setup),
        "DGCNN inference, one cloud of 50,000": partial(_own_case, setup, {OURS: [50_000]}, False),
    }
