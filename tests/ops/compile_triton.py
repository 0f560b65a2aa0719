"""Compile every configuration of the Triton kernels for A100 and H100, with no GPU.

    python tests/ops/compile_triton.py

It calls the back end as the layers do, with launches turned into compilations.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from pcgraph.ops import triton_backend as kernels

SHARED_MEMORY = {80: 163 << 10, 90: 227 << 10}
sources = {}


def record(kernel, *arguments, grid, warmup, **constants):
    signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    # Aligned pointers and widths allow pipelining, which is what takes shared memory.
    aligned = [
        n for n, name in enumerate(signature) if "*" in signature[name] or name == "channels"
    ]
    hints = {(n,): [["tt.divisibility", 16]] for n in aligned}
    signature |= dict.fromkeys(constants, "constexpr")
    label = f"{kernel.__name__} {' '.join(list(signature.values())[:4])} {constants}"
    sources[label] = ASTSource(kernel, signature, constants, hints)
    if kernel.__name__ == "_search" and constants["SLOTS"] == 16 and not constants["BY_PRODUCT"]:
        one_channel = signature | {"channels": "constexpr"}  # Triton specialises on an integer 1
        sources[f"{label} one channel"] = ASTSource(
            kernel, one_channel, constants | {"channels": 1}
        )


def call_everything():
    ptr, source = torch.tensor([0, 2, 4, 6, 8]), torch.zeros(8, dtype=torch.int64)
    for k in range(1, 130):
        for channels, limit in ((3, math.inf), (64, math.inf), (3, 1.0)):
            x = torch.zeros(8, channels)
            kernels.search(x, x, ptr, ptr, k, limit, True)
    for dtype in (torch.float32, torch.float64):
        kernels.farthest_points(torch.zeros(8, 3, dtype=dtype), ptr, ptr, source[:4], 8)
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        z = torch.zeros(4, 4, dtype=dtype)
        wide = z.to(torch.promote_types(dtype, torch.float32))
        row, terms = wide[0], wide[:3]
        kernels.linear(z, z, z[0], True)
        kernels.linear_backward(z, z, z, z, terms, True)
        kernels.activate(z, row, row, 0.2)
        kernels.activate_backward(z, z, row, row, 0.2)
        kernels.pool(z, row, row, 0.2, ptr)
        kernels.pool_backward(wide, wide, z, row, row, 0.2, ptr, wide)
        kernels.edge_max_backward(wide, wide, z, ptr, source, terms)
        for flag in (False, True):
            kernels.edge_max(z, z, ptr, source, flag)
            kernels.edge_activate(z, z, ptr, source, 0.2, flag)
            kernels.edge_activate_backward(z, z, z, ptr, source, 0.2, flag)


def check(label, capability):
    compiled = triton.compile(sources[label], target=GPUTarget("cuda", capability, 32))
    assert compiled.metadata.shared <= SHARED_MEMORY[capability], label
    return compiled.metadata.shared


if __name__ == "__main__":
    JITFunction.run = record
    call_everything()
    with ThreadPoolExecutor(2) as pool:
        used = [
            max(found)
            for found in pool.map(lambda c: [check(name, c) for name in sources], SHARED_MEMORY)
        ]
    print(
        f"Triton {triton.__version__}: {len(sources)} configurations compile for sm_80 and sm_90, "
        f"in at most {used} bytes of shared memory."
    )
