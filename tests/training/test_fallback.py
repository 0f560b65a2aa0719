"""What a GPU is asked to do, seen without one."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from pcgraph.errors import InputError
from pcgraph.models import DGCNN, PointNet
from pcgraph.nn import Clouds
from pcgraph.ops.clouds import sent
from pcgraph.training.devices import choose_device


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        self.count += not function.is_view
        return function(*arguments, **(named or {}))


@pytest.mark.parametrize(("kind", "limit"), [(PointNet, 300), (DGCNN, 500)])
def test_a_step_on_the_torch_back_end_takes_few_operations(kind, limit):
    with torch.device("meta"):
        model, pos, y = kind(40), torch.empty(32 * 1024, 3), torch.zeros(32, dtype=torch.int64)
    clouds = Clouds.uniform(32, 1024, "meta")
    with Operations() as operations:
        F.cross_entropy(model(pos, clouds), y).backward()
    assert 100 < operations.count <= limit


def test_choosing_a_gpu_opens_no_context(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))
    assert [str(choose_device(name)) for name in ("auto", "cuda:1")] == ["cuda:0", "cuda:1"]
    with pytest.raises(InputError, match="from 0 to 1"):
        choose_device("cuda:2")


def test_only_copies_to_cuda_are_not_waited_for():
    class OnCpu:
        is_cpu = True

        def to(self, device, non_blocking):
            return non_blocking

    assert [sent(OnCpu(), device) for device in ("cuda:1", "mps", "cpu")] == [True, False, False]
