"""The authors' networks, written plainly, on `[clouds, points, channels]`."""

import json
import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pcgraph
from pcgraph.nn import Clouds

CLASSIFIER = {
    "conv1": (64, 6), "conv2": (64, 128), "conv3": (128, 128), "conv4": (256, 256),
    "conv5": (1024, 512), "linear1": (512, 2048), "bn6": 512, "linear2": (256, 512), "bn7": 256,
    "linear3": (40, 256),
}  # fmt: skip
EDGE_LAYERS = {
    "conv2": (64, 64),
    "conv3": (64, 128),
    "conv4": (64, 64),
    "conv5": (64, 128),
    "conv6": (1024, 192),
}
ROOMS = {
    "conv1": (64, 18),
    **EDGE_LAYERS,
    "conv7": (512, 1216),
    "conv8": (256, 512),
    "conv9": (13, 256),
}
PARTS = {
    "conv1": (64, 6), **EDGE_LAYERS, "conv7": (64, 16), "conv8": (256, 1280), "conv9": (256, 256),
    "conv10": (128, 256), "conv11": (50, 128),
} | {
    f"transform_net.{name}": shape
    for name, shape in {
        "conv1": (64, 6), "conv2": (128, 64), "conv3": (1024, 128), "linear1": (512, 1024),
        "bn3": 512, "linear2": (256, 512), "bn4": 256, "transform": (9, 256),
    }.items()
}  # fmt: skip


def random_weights(shapes, last, biased=()):
    weights = {f"{name}.bias": torch.randn(shapes[name][0]) for name in biased}
    for name, shape in shapes.items():
        if isinstance(shape, tuple):
            normed = "conv" in name and name != last
            values = torch.randn(shape) / shape[1] ** 0.5
            weights[f"{name}{'.0' * normed}.weight"] = (
                values[..., None] if "conv" in name else values
            )
            name, shape = (f"{name}.1", shape[0]) if normed else (None, None)
        if name:
            weights |= {f"{name}.{key}": torch.randn(shape) / 4 for key in ("bias", "running_mean")}
            weights |= {
                f"{name}.{key}": torch.rand(shape) + 0.5 for key in ("weight", "running_var")
            }
    return weights


class Plain:
    def __init__(self, weights, k):
        self.weights = {key.removeprefix("module."): v.double() for key, v in weights.items()}
        self.k = k

    def linear(self, x, name):
        return F.linear(
            x, self.weights[f"{name}.weight"].flatten(1), self.weights.get(f"{name}.bias")
        )

    def norm(self, x, name):
        mean, variance, scale, shift = (
            self.weights[f"{name}.{key}"]
            for key in ("running_mean", "running_var", "weight", "bias")
        )
        return F.leaky_relu((x - mean) / (variance + 1e-5).sqrt() * scale + shift, 0.2)

    def convs(self, x, *numbers, under=""):
        for number in numbers:
            x = self.norm(self.linear(x, f"{under}conv{number}.0"), f"{under}conv{number}.1")
        return x

    def edge_conv(self, x, *numbers, by=slice(None), under=""):
        table = torch.cdist(x[..., by], x[..., by]).topk(self.k, largest=False)[1]
        others = x[torch.arange(len(x))[:, None, None], table]
        own = x[:, :, None].expand_as(others)
        return self.convs(torch.cat([others - own, own], 3), *numbers, under=under).amax(2)

    def with_context(self, x, by=slice(None), extra=()):
        layers = [self.edge_conv(x, 1, 2, by=by)]
        layers.append(self.edge_conv(layers[-1], 3, 4))
        layers.append(self.edge_conv(layers[-1], 5))
        context = torch.cat([self.convs(torch.cat(layers, 2), 6).amax(1), *extra], 1)
        return torch.cat([context[:, None].expand(-1, x.size(1), -1), *layers], 2)

    def rooms(self, x):
        return self.linear(self.convs(self.with_context(x, slice(6, 9)), 7, 8), "conv9")

    def parts(self, x, category):
        t = "transform_net."
        y = self.convs(self.edge_conv(x, 1, 2, under=t), 3, under=t).amax(1)
        y = self.norm(
            self.linear(self.norm(self.linear(y, f"{t}linear1"), f"{t}bn3"), f"{t}linear2"),
            f"{t}bn4",
        )
        x = x @ self.linear(y, f"{t}transform").view(-1, 3, 3)
        code = self.convs(F.one_hot(category, 16).double(), 7)
        return self.linear(self.convs(self.with_context(x, extra=[code]), 8, 9, 10), "conv11")

    def classes(self, x):
        layers = [x := self.edge_conv(x, number) for number in (1, 2, 3, 4)]
        wide = self.convs(torch.cat(layers, 2), 5)
        y = self.norm(self.linear(torch.cat([wide.amax(1), wide.mean(1)], 1), "linear1"), "bn6")
        return self.linear(self.norm(self.linear(y, "linear2"), "bn7"), "linear3")


def imported(cli, weights, *options):
    torch.save(
        {f"module.{key.removeprefix('module.')}": v for key, v in weights.items()}, "model.t7"
    )
    cli("import", "model.t7", "--out=run", *options)
    return pcgraph.load("run", "cpu")


@pytest.mark.parametrize("kind", ["real", "random"])
def test_the_network_for_rooms(cli, request, tmp_path, kind):
    weights = random_weights(ROOMS, "conv9")
    if kind == "real":
        path = request.getfixturevalue("real_data") / "checkpoints/dgcnn_s3dis_5.t7"
        weights = torch.load(path, "cpu", weights_only=True)
    predictor, x = imported(cli, weights), torch.rand(2, 150, 9).double()
    room = np.random.default_rng(0).random((300, 6)) * [2, 3, 2.5, 1, 1, 1]
    labels = predictor.predict(room, columns="x,y,z,r,g,b").labels

    flat, plain = x.flatten(0, 1), Plain(weights, 20)
    found = predictor.model.double()(flat[:, :3], Clouds.uniform(2, 150), flat[:, 3:])
    torch.testing.assert_close(found, plain.rooms(x).flatten(0, 1))

    # `predict` makes the nine inputs: the block about its axis, the colour, the place in the room.
    pos, low, high = room[:, :3], room[:, :3].min(0), room[:, :3].max(0)
    centre = [*(low + high)[:2] / 2, np.sort(pos[:, 2])[3]]
    nine = torch.tensor(np.hstack([pos - centre, room[:, 3:], (pos - low) / (high - low)]))
    assert (plain.rooms(nine[None])[0].argmax(1).numpy() == labels).mean() > 0.95


def test_the_network_for_parts(cli):
    weights = random_weights(PARTS, "conv11", ["transform_net.transform"])
    x, category = torch.randn(2, 90, 3).double(), torch.tensor([4, 15])
    found = imported(cli, weights).model.double()(
        x.flatten(0, 1), Clouds.uniform(2, 90), None, category
    )
    torch.testing.assert_close(found, Plain(weights, 40).parts(x, category).flatten(0, 1))


def test_the_classifier(cli, tmp_path):
    weights, x = (
        random_weights(CLASSIFIER, None, ["linear2", "linear3"]),
        torch.randn(2, 90, 3).double(),
    )
    found = imported(cli, weights, "--k=7").model.double()(x.flatten(0, 1), Clouds.uniform(2, 90))
    torch.testing.assert_close(found, Plain(weights, 7).classes(x))
    np.savetxt("a.xyz", x[0])
    assert (
        json.loads(cli("predict", "run", "a.xyz", "--json"))[0]["label"]
        in pcgraph.load("modelnet40").classes
    )
    assert "--data" in cli("eval", "run", status=1)


def test_pickled_code_is_not_run_and_other_networks_are_refused(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"conv9.weight": Trap()}, "trap.t7")
    assert "never runs pickled code" in cli("import", "trap.t7", "--out=run", status=1)
    torch.save(random_weights(ROOMS | {"conv9": (21, 256)}, "conv9"), "other.t7")
    assert "differs" in cli("import", "other.t7", "--out=run", status=1)
    assert not (tmp_path / "sprung").exists() and not (tmp_path / "run").exists()
