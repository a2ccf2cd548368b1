"""What kernels do with vectors: loads and stores, lane-wise functions, reductions and masks."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from metaseed.engine.jit.vector import (
    INT32,
    VECTOR_BYTES,
    Vector,
    address,
    call_llvm,
    folded,
    lanewise,
    operands,
    shuffle,
    spread,
)


def lane_count(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def lane_integer(dtype: DTypeLike) -> np.dtype:
    """The integer type whose vectors have as many lanes as those of `dtype`."""
    return np.dtype(f"i{np.dtype(dtype).itemsize}")


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line: a vector that straddles two costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many items of `array` make a vector; a constant to the compiler."""
    return types.intp(array), lambda c, *_: c.get_constant(types.intp, Vector(array.dtype).count)


def _filled(vector: Vector, like: Any, value: Any) -> Any:
    return vector(like, value), lambda c, b, _, values: spread(c, b, values[1], value, vector)


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """A vector of the type of `like`'s items, with `value` in every lane."""
    return _filled(Vector(like.dtype), like, value)


@intrinsic
def full_integer(_: Any, like: Any, value: Any) -> Any:
    """An integer vector with as many lanes as `full(like, ...)`."""
    return _filled(Vector(types.Integer.from_bitwidth(like.dtype.bitwidth)), like, value)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`. Bounds are the caller's care."""
    vector = Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = context.get_value_type(vector)
        return builder.load(address(context, builder, signature.args, values, target), align=1)

    return vector(array, index), lower


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` from `array[index]` on, rounding float64 lanes for a float32 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = context.get_value_type(Vector(array.dtype, vector.count))
        value = values[2] if array.dtype == vector.dtype else builder.fptrunc(values[2], target)
        builder.store(value, address(context, builder, signature.args, values, target), align=1)

    return types.none(array, index, vector), lower


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """`array[indices]`, for a flat array and a vector of indices."""
    vector = Vector(array.dtype, indices.count)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = context.make_array(array)(context, builder, values[0]).data
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(INT32, range(vector.count)):
            item = builder.load(builder.gep(start, [builder.extract_element(values[1], lane)]))
            result = builder.insert_element(result, item, lane)
        return result

    return vector(array, indices), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of `array[index]`; it may lie out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, signature.args, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, INT32(0), INT32(3), INT32(1)])

    return types.none(array, index), lower


@intrinsic(prefer_literal=True)
def stack_integers(_: Any, count: Any) -> Any:
    """An int32 array of constant length on the stack."""
    kind = types.Array(types.int32, 1, "C")

    def lower(context: Any, builder: Any, _s: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        data = cgutils.alloca_once(builder, INT32, size=count.literal_value)
        size = context.get_constant(types.intp, 4)
        context.populate_array(
            array, data=data, shape=[values[0]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(count), lower


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return lanewise(lambda builder, *v: call_llvm(builder, "fmuladd", v[0].type, list(v)), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return lanewise(lambda builder, v: call_llvm(builder, "sqrt", v.type, [v]), a)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), a, b)


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(values[0], *operands(context, builder, (yes, no), values[1:]))

    return (yes if isinstance(yes, Vector) else no)(mask, yes, no), lower


@intrinsic
def reinterpreted(_: Any, vector: Any) -> Any:
    """The bits of float32 lanes as int32, or the other way round."""
    other = Vector(types.int32 if vector.dtype == types.float32 else types.float32, vector.count)
    return other(vector), lambda c, builder, _s, v: builder.bitcast(v[0], c.get_value_type(other))


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, lane), lambda _c, builder, _s, v: builder.extract_element(*v)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return folded(vector, ir.IRBuilder.fadd)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return folded(vector, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _mask_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of `mask`."""
    return types.int64(mask), lambda _c, builder, _s, values: _mask_bits(builder, values[0])


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    return value(value), lambda _c, builder, _s, v: builder.cttz(v[0], cgutils.true_bit)


@intrinsic
def append_lanes(_: Any, array: Any, count: Any, first: Any, mask: Any) -> Any:
    """Write `first + i` for each true lane i from `array[count]` on; return the new count."""
    vector = Vector(array.dtype, mask.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base = spread(context, builder, values[2], first, vector)
        numbers = builder.add(base, base.type(list(range(mask.count))))
        pointer = address(context, builder, signature.args, values, base.type.element)
        call_llvm(builder, "masked.compressstore", ir.VoidType(), [numbers, pointer, values[3]])
        return builder.add(values[1], builder.ctpop(_mask_bits(builder, values[3])))

    return types.int64(array, types.int64, first, mask), lower


@intrinsic
def four_columns(_: Any, rows: Any, chosen: Any, start: Any, column: Any, like: Any) -> Any:
    """Columns `column` to `column + 3` of `lanes(like)` rows, `chosen[start:]`, as vectors."""
    vector = Vector(rows.dtype, Vector(like.dtype).count)
    returns = types.UniTuple(vector, 4)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        index_type = context.get_value_type(chosen.dtype)
        first = address(context, builder, (chosen, types.intp), values[1:3], index_type)
        array = context.make_array(rows)(context, builder, values[0])
        quad = ir.VectorType(context.get_value_type(rows.dtype), 4)

        def joined(positions: range) -> Any:
            if len(positions) > 1:
                half = len(positions) // 2
                halves = joined(positions[:half]), joined(positions[half:])
                return shuffle(builder, *halves, list(range(8 * half)))
            row = builder.load(builder.gep(first, [INT32(positions[0])]))
            index = [context.cast(builder, row, chosen.dtype, types.intp), values[3]]
            pointer = cgutils.get_item_pointer(context, builder, rows, array, index)
            return builder.load(builder.bitcast(pointer, quad.as_pointer()), align=1)

        def mixed(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
            size = vector.count
            order = [base + p % 4 + p // 4 * size for base in range(0, size, 4) for p in pattern]
            return shuffle(builder, a, b, order)

        # Every group of four lanes holds a 4 x 4 block, and all blocks are transposed at once.
        a, b, c, d = (joined(range(offset, vector.count, 4)) for offset in range(4))
        pairs = [(mixed(a, b, p), mixed(c, d, p)) for p in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mixed(*pair, p) for pair in pairs for p in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, returns, columns)

    return returns(rows, chosen, types.intp, types.intp, like), lower
