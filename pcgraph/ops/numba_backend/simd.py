"""A vector type for Numba: several floats that stay in registers.

LLVM's own vectoriser will not keep a tile of sums in registers across a gather, so the kernels
say what they mean. The type is a plain LLVM vector, which LLVM lowers for whatever CPU it finds.
Vectors take `+`, `-`, `*` and comparisons, with each other or with scalars.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

Vector = Any  # how kernels annotate it

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
# The product's tile is six vectors plus one of operands: 28 of AVX-512's or NEON's 32 registers,
# and 14 of AVX2's 16.
VECTOR_BYTES = 256 if "+avx512f" in _CPU_FEATURES else 64
# AMD's processors, which alone have SSE4a, multiply pairs as fast as floats. Intel's do not.
MULTIPLIES_PAIRS = "+avx512bf16" in _CPU_FEATURES and "+sse4a" in _CPU_FEATURES

_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _vector_of(array: Any) -> VectorType:
    return VectorType(array.dtype, VECTOR_BYTES * 8 // array.dtype.bitwidth)


def _first_vector(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, lanes), None))


def _widen(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    return _repeat(builder, context.cast(builder, value, given, vector.dtype), vector.lanes)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """For (row, column): the address, whether a whole vector fits, and the lanes that do."""
    row_type, column_type = signature.args[:2]
    row = context.make_array(row_type)(context, builder, arguments[0])
    column = context.cast(builder, arguments[1], column_type, types.intp)
    vector = context.get_value_type(_vector_of(row_type))
    address = builder.bitcast(builder.gep(row.data, [column]), vector.as_pointer())
    left = builder.sub(builder.extract_value(row.shape, 0), column)
    lane_numbers = ir.Constant(ir.VectorType(_INT32, vector.count), list(range(vector.count)))
    limit = _repeat(builder, builder.trunc(left, _INT32), vector.count)
    fits = builder.icmp_signed(">=", left, left.type(vector.count))
    return address, fits, builder.icmp_signed("<", lane_numbers, limit)


def _is_row(array: Any) -> bool:
    return isinstance(array, types.Array) and array.ndim == 1 and array.layout == "C"


@intrinsic
def load(typing: Any, row: Any, column: Any) -> Any:
    """The vector that starts at `row[column]`, with zeros past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, fits, inside = _locate(context, builder, signature, arguments)
        vector = context.get_value_type(signature.return_type)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with part:
                name = f"llvm.masked.load.{_suffix(vector)}.p0"
                operands = [address, _INT32(4), inside, ir.Constant(vector, None)]
                builder.store(_call(builder, name, vector, operands), result)
        return builder.load(result)

    return (_vector_of(row)(row, column), generate) if _is_row(row) else None


@intrinsic
def load_whole(typing: Any, row: Any, column: Any) -> Any:
    """`load` without the check, for rows that are padded to whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_locate(context, builder, signature, arguments)[0], align=4)

    return (_vector_of(row)(row, column), generate) if _is_row(row) else None


@intrinsic
def store(typing: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector from `row[column]` on, as far as the row goes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, fits, inside = _locate(context, builder, signature, arguments)
        value = arguments[2]
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(value, address, align=4)
            with part:
                name = f"llvm.masked.store.{_suffix(value.type)}.p0"
                _call(builder, name, ir.VoidType(), [value, address, _INT32(4), inside])

    fitting = _is_row(row) and vector == _vector_of(row)
    return (types.void(row, column, vector), generate) if fitting else None


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of this array's elements make a vector."""
    size = _vector_of(array).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, size)


@intrinsic
def filled(typing: Any, array: Any, value: Any) -> Any:
    """A vector of this array's element type with `value` in every lane."""
    vector = _vector_of(array)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widen(context, builder, arguments[1], value, vector)

    return vector(array, value), generate


def _lanewise(emit: Callable[..., Any], *, compares: bool = False) -> Any:
    """An intrinsic of two operands, of which one may be a scalar."""

    @intrinsic
    def operation(typing: Any, left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args, strict=True)
            return emit(builder, *(_widen(context, builder, *pair, vector) for pair in pairs))

        result = VectorType(types.boolean, vector.lanes) if compares else vector
        return result(left, right), generate

    return operation


def _define(symbol: Any, operation: Any) -> None:
    @overload(symbol, jit_options={"forceinline": True}, strict=False)
    def for_vectors(left: Any, right: Any) -> Any:
        if _first_vector(left, right) is None:
            return None
        return lambda left, right: operation(left, right)


def _comparison(relation: str) -> Any:
    return _lanewise(lambda builder, a, b: builder.fcmp_ordered(relation, a, b), compares=True)


_define(operator.add, _lanewise(ir.IRBuilder.fadd))
_define(operator.sub, _lanewise(ir.IRBuilder.fsub))
_define(operator.mul, _lanewise(ir.IRBuilder.fmul))
_define(operator.lt, _comparison("<"))
_define(operator.le, _comparison("<="))
_define(operator.gt, _comparison(">"))
_define(operator.eq, _comparison("=="))

# The larger of each pair, and NaN if either is.
maximum = _lanewise(
    lambda builder, a, b: builder.select(
        builder.or_(builder.fcmp_ordered(">", b, a), builder.fcmp_unordered("uno", b, b)), b, a
    )
)
# The smaller of each pair, for values known not to be NaN.
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, in one instruction where the CPU has it.

    Where `right` holds `pair`s, so does `left`, and both of a lane's products are added.
    """
    vector = _first_vector(left, right, addend)
    if vector.dtype == types.int32:
        return addend(left, right, addend), _multiply_add_pairs

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        operands = [_widen(context, builder, *pair, vector) for pair in pairs]
        result = operands[0].type
        return _call(builder, f"llvm.fmuladd.{_suffix(result)}", result, operands)

    return vector(left, right, addend), generate


def _multiply_add_pairs(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The instruction takes one register, so the vectors are cut up and joined again."""
    if not MULTIPLIES_PAIRS:
        return _multiply_add_halves(builder, *arguments)

    def picked(first: Any, second: Any, start: int, count: int) -> Any:
        numbers = ir.Constant(ir.VectorType(_INT32, count), list(range(start, start + count)))
        return builder.shuffle_vector(first, second, numbers)

    left, right, addend = arguments
    name, left, parts = "llvm.x86.avx512bf16.dpbf16ps.512", _repeat(builder, left, 16), []
    for start in range(0, addend.type.count, 16):
        sums, factors = (picked(vector, vector, start, 16) for vector in (addend, right))
        parts.append(_call(builder, name, sums.type, [sums, factors, left]))
    while len(parts) > 1:
        size = 2 * parts[0].type.count
        parts = [picked(a, b, 0, size) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _multiply_add_halves(builder: Any, left: Any, right: Any, sums: Any) -> Any:
    """The same sums with no such instruction, so that any CPU can test the kernels' pairing."""
    count, name = sums.type.count, f"llvm.fma.{_suffix(sums.type)}"
    shift, mask = (_repeat(builder, _INT32(value), count) for value in (16, -1 << 16))
    for half in (lambda pairs: builder.shl(pairs, shift), lambda pairs: builder.and_(pairs, mask)):
        factors = (half(pairs) for pairs in (_repeat(builder, left, count), right))
        floats = [builder.bitcast(factor, sums.type) for factor in factors]
        sums = _call(builder, name, sums.type, [*floats, sums])
    return sums


@intrinsic
def pair(typing: Any, low: Any, high: Any) -> Any:
    """Two float32 vectors, rounded to bfloat16, side by side in each lane of one."""
    vector = VectorType(types.int32, low.lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def constant(value: int) -> Any:
            return _repeat(builder, _INT32(value), vector.lanes)

        def rounded(floats: Any) -> Any:
            words = builder.bitcast(floats, context.get_value_type(vector))
            is_nan = builder.fcmp_unordered("uno", floats, floats)  # its carry could make it zero
            nearest = builder.add(words, constant(0x8000))
            return builder.select(is_nan, constant(0x7FC0_0000), nearest)

        lower = builder.lshr(rounded(arguments[0]), constant(16))
        return builder.or_(lower, builder.and_(rounded(arguments[1]), constant(-1 << 16)))

    return vector(low, high), generate


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    vector = _first_vector(chosen, otherwise)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        return builder.select(arguments[0], *(_widen(context, builder, *p, vector) for p in pairs))

    return vector(mask, chosen, otherwise), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        name, operands = f"llvm.vector.reduce.fadd.{_suffix(kind)}", [kind.element(0), *arguments]
        return _call(builder, name, kind.element, operands, fastmath=("reassoc", "nsz"))

    return vector.dtype(vector), generate


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The largest lane, of values known not to be NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        name = f"llvm.vector.reduce.fmax.{_suffix(kind)}"
        return _call(builder, name, kind.element, list(arguments), fastmath=("nnan",))

    return vector.dtype(vector), generate


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A comparison's result as an integer, one bit a lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, words: builder.ctpop(words[0])


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return word(word), generate
