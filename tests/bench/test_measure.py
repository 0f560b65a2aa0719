import sys

import pytest
import torch

from pcgraph_bench.case import OURS, Case, Setup
from pcgraph_bench.measure import measure
from pcgraph_bench.suites import SUITES
from pcgraph_cli.bench import SuiteName


def test_a_peer_that_disagrees_or_fails_gets_no_time():
    contenders = {
        OURS: lambda: [torch.ones(10_000_000)[:3]],
        "wrong": lambda: [torch.zeros(3)],
        "broken": lambda: 1 / 0,
        "right": lambda: [torch.ones(3)],
    }
    result = measure("case", lambda: Case(contenders), Setup(torch.device("cpu")))
    assert [timing.median is None for timing in result.timings] == [False, True, True, False]
    assert result.failed and result.fastest_peer == "right"
    assert sys.platform != "linux" or result.timings[0].peak_bytes == pytest.approx(40e6, rel=0.2)


def test_the_command_offers_every_suite():
    assert list(SuiteName) == list(SUITES)
