"""Compile the Triton kernels for the A100, the RTX 40 series and the H100, with no GPU.

    python tests/ops/compile_triton.py [PART OF A KERNEL'S NAME]

It calls the back end as the layers do, with launches turned into compilations. Every kernel must
fit in shared memory, and at the usual sizes it must spill nothing and leave room for two blocks.
"""

import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from tempfile import NamedTemporaryFile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from pcgraph.ops import triton_backend as kernels

SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
REGISTERS = 1 << 16
sources, usual = {}, set()


def record(kernel, *arguments, grid, warmup, **constants):
    """Specialises as Triton does: on multiples of 16, which allow pipelining, and on 1."""
    options = {name: constants.pop(name) for name in list(constants) if name.islower()}
    signature, hints = {}, {}
    for number, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=False)):
        signature[parameter.name] = mangle_type(value)
        whole = type(value) is int and not parameter.do_not_specialize
        if torch.is_tensor(value) or (whole and value % 16 == 0):
            hints[(number,)] = [["tt.divisibility", 16]]
        elif whole and value == 1:
            constants[parameter.name] = 1
    signature |= dict.fromkeys(constants, "constexpr")
    label = f"{kernel.__name__} {' '.join(list(signature.values())[:4])} {len(hints)} {constants}"
    sources[label] = ASTSource(kernel, signature, constants, hints), options


def search(channels, k, limit=math.inf):
    x, ptr = torch.zeros(8, channels), torch.tensor([0, 2, 4, 6, 8])
    kernels.search(x, x, ptr, ptr, k, limit, True)


def call_stages(dtype):
    ptr, source = torch.tensor([0, 2, 4, 6, 8]), torch.zeros(8, dtype=torch.int64)
    z = torch.zeros(4, 16, dtype=dtype)
    wide = z.to(torch.promote_types(dtype, torch.float32))
    row, terms = wide[0], wide[:3]
    kernels.farthest_points(wide[:, :3], ptr, ptr, source[:4], 8)
    kernels.merge(*kernels.linear(z, z, z[:, 0], True)[1:])
    kernels.linear_backward(z, z, z.new_zeros(16, 16), z, terms, True)
    kernels.activate(z, row, row, 0.2)
    kernels.activate_backward(z, z, row, row, 0.2)
    kernels.pool(z, row, row, 0.2, ptr)
    kernels.pool_backward(wide, wide, z, row, row, 0.2, ptr, wide)
    kernels.edge_max_backward(wide, wide, z, ptr, source, terms)
    for flag in (False, True):
        kernels.edge_max(z, z, ptr, source, flag)
        kernels.edge_activate(z, z, ptr, source, 0.2, flag)
        kernels.edge_activate_backward(z, z, z, ptr, source, 0.2, flag)


def call_everything():
    for channels, k in product((3, 33, 64, 128), (20, 40)):
        search(channels, k)
    search(256, 20)
    search(3, 64, 1.0)
    for dtype in (torch.float32, torch.bfloat16):
        call_stages(dtype)
    usual.update(sources)
    for arguments in ((1, 1), (8, 192), (9, 4), (64, 4, 1.0), (128, 129), (512, 100)):
        search(*arguments)
    for dtype in (torch.float16, torch.float64):
        call_stages(dtype)


def faults(label, capability):
    source, options = sources[label]
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    with NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
        code = subprocess.check_output(
            [triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True, stderr=subprocess.PIPE
        )
    registers, stack = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "STACK"))
    # A frame may be reserved and never touched. It is a spill once the code stores or loads there.
    stack = stack if stack and re.search(r"\b(STL|LDL)\b", code) else 0
    shared, blocks = compiled.metadata.shared, 2 if label in usual else 1
    line = f"sm_{capability} {label}: {registers} registers, {stack} spilt, {shared} shared"
    if sys.argv[1:]:
        print(line)
    fits = blocks * registers * 32 * compiled.metadata.num_warps <= REGISTERS
    fits = fits and blocks * shared <= SHARED_MEMORY[capability]
    return [] if fits and not (stack and label in usual) else [line]


if __name__ == "__main__":
    JITFunction.run = record
    call_everything()
    labels = [label for label in sources if "".join(sys.argv[1:]) in label]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda pair: faults(*pair), product(labels, SHARED_MEMORY))
        if lines := [line for part in found for line in part]:
            sys.exit("\n".join(["These spill, or take too much room:", *lines]))
    print(f"Triton {triton.__version__}: {len(labels)} kernels fit sm_80, sm_89 and sm_90.")
