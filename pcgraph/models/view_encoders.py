"""The CNNs that turn each view into a vector."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from pcgraph.errors import InputError, did_you_mean
from pcgraph.models.blocks import Blocks, per_layer
from pcgraph.models.grids import channels_last


class ViewEncoder(nn.Module):
    """From `[clouds, views, channels, height, width]` to `[clouds, views, self.width]`."""

    cnn: nn.Module
    width: int

    def forward(self, views: Tensor) -> Tensor:
        return self.cnn(channels_last(views.flatten(0, 1))).unflatten(0, views.shape[:2])

    def load_pretrained(self) -> None:
        """Take the published weights, if there are any."""


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class SmallEncoder(ViewEncoder):
    """Levels that each halve the image and add residual convolutions, and then a dense layer.

    A mean in place of that layer would forget where things are, and learns far more slowly.
    """

    def __init__(
        self,
        blocks: Blocks,
        channels: int,
        resolution: int,
        widths: Sequence[int],
        depths: Sequence[int],
        norm: Callable[[int], nn.Module] = nn.BatchNorm2d,
    ) -> None:
        """`norm` follows each convolution that halves. The others have BatchNorm."""
        super().__init__()
        layers: list[nn.Module] = []
        depths = per_layer("depths", depths, [3] * len(widths))
        for width, depth in zip(widths, depths, strict=True):
            halving = nn.Conv2d(channels, width, 3, stride=2, padding=1, bias=False)
            layers += [halving, norm(width), blocks.activation()]
            for _ in range(depth):
                conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
                layers.append(_Residual(conv, nn.BatchNorm2d(width), blocks.activation()))
            channels, resolution = width, (resolution + 1) // 2
        dense = blocks.layer(channels * resolution**2, channels, bias=False)
        self.cnn, self.width = nn.Sequential(*layers, nn.Flatten(), dense), channels


class TimmEncoder(ViewEncoder):
    """One of timm's models. Building it downloads nothing, so a trained run opens offline."""

    def __init__(self, name: str, channels: int, resolution: int) -> None:
        super().__init__()
        if not find_spec("timm"):
            raise InputError("--encoder needs pcgraph's 'timm' extra: pip install timm")
        import timm

        self.name = name.removeprefix("timm/")
        known = timm.list_pretrained()
        if self.name not in {*known, *(tagged.partition(".")[0] for tagged in known)}:
            hint = did_you_mean(self.name, known)
            raise InputError(f"--encoder: timm has no trained model {name!r}. {hint}")
        config: Any = timm.get_pretrained_cfg(self.name)
        self.mean, self.std = config.mean[0], config.std[0]
        self.arguments: dict[str, Any] = {"num_classes": 0, "in_chans": channels}
        self.arguments |= {"img_size": resolution} if config.fixed_input_size else {}
        try:
            self.cnn = timm.create_model(self.name, **self.arguments).eval()
            self.width = self.cnn(torch.zeros(1, channels, resolution, resolution)).size(1)
        except (AssertionError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{name} cannot take a --resolution of {resolution}: {cause}"
            ) from None
        self.cnn.train()

    def forward(self, views: Tensor) -> Tensor:
        return super().forward((views - self.mean) / self.std)

    def load_pretrained(self) -> None:
        import timm

        try:
            trained = timm.create_model(self.name, pretrained=True, **self.arguments)
        except OSError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"Cannot download {self.name}: {cause} Then use --resume.") from error
        self.cnn.load_state_dict(trained.state_dict())
