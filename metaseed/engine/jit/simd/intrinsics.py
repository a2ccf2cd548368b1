"""SIMD intrinsics for kernels: loads and stores, lane-wise functions, reductions and masks."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from metaseed.engine.jit.processor import CPU_FEATURES, VECTOR_BYTES
from metaseed.engine.jit.simd.vector import (
    INT32,
    Vector,
    address,
    broadcast,
    call_llvm,
    field,
    lanewise,
    operands,
    reduce_lanes,
    shuffle,
)

_EIGHT_INTEGERS = ir.VectorType(INT32, 8)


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
    """How many items of `array` make a vector; a compile-time constant."""
    return types.intp(array), lambda c, *_: c.get_constant(types.intp, Vector(array.dtype).count)


def _filled(vector: Vector, like: Any, value: Any) -> Any:
    return vector(like, value), lambda c, b, _, values: broadcast(c, b, values[1], value, vector)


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
    """The vector that starts at `array[index]`. Bounds are never checked."""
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
        value = builder.fptrunc(values[2], target)  # no-op if the types agree
        builder.store(value, address(context, builder, signature.args, values, target), align=1)

    return types.none(array, index, vector), lower


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """`array[indices]`, for a flat array and a vector of indices."""
    vector = Vector(array.dtype, indices.count)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = field(context, builder, array, values[0], "data")
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(INT32, range(vector.count)):
            item = builder.load(builder.gep(start, [builder.extract_element(values[1], lane)]))
            result = builder.insert_element(result, item, lane)
        return result

    return vector(array, indices), lower


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """For reading, into every level of the data cache."""
    call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of `array[index]`; it may lie out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, address(context, builder, signature.args, values, ir.IntType(8)))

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


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_llvm(builder, "fmuladd.{}", a.type, a, b, c)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return lanewise(emit_fma, a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return lanewise(lambda builder, v: call_llvm(builder, "sqrt.{}", v.type, v), a)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), a, b)


def emit_lesser(builder: Any, first: Any, second: Any) -> Any:
    return call_llvm(builder, "minnum.{}", first.type, first, second, fastmath=("nnan", "nsz"))


@intrinsic
def lesser(_: Any, a: Any, b: Any) -> Any:
    """`minimum` for lanes that are never NaN. It does not turn into a slow masked store."""
    return lanewise(emit_lesser, a, b)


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
    """The sum of all lanes."""
    return reduce_lanes(vector, ir.IRBuilder.fadd)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return reduce_lanes(vector, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _mask_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of `mask`."""
    return types.int64(mask), lambda _c, builder, _s, values: _mask_bits(builder, values[0])


@intrinsic
def lowest_bit(_: Any, value: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""
    return value(value), lambda _c, builder, _s, v: builder.cttz(v[0], cgutils.true_bit)


def _true_lanes(builder: Any, byte: Any) -> Any:
    """The positions of a byte's set bits, as the first of eight int32 lanes."""
    name, eight = "true_lanes", ir.VectorType(ir.IntType(8), 8)
    if name not in builder.module.globals:
        orders = (sorted(range(8), key=lambda bit: ~value >> bit & 1) for value in range(256))
        table = cgutils.make_bytearray(b"".join(map(bytes, orders)))
        cgutils.global_constant(builder.module, name, table)
    entries = builder.bitcast(builder.module.globals[name], eight.as_pointer())
    return builder.zext(builder.load(builder.gep(entries, [byte]), align=1), _EIGHT_INTEGERS)


@intrinsic
def append_lanes(_: Any, array: Any, count: Any, first: Any, mask: Any) -> Any:
    """Compress-store `first + i` for each true lane i at `array[count]`; return the new count.

    The int32 array needs room for all lanes: what follows the new count is overwritten.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = address(context, builder, signature.args, values, INT32)
        flags = _mask_bits(builder, values[3])
        if "avx512f" in CPU_FEATURES:
            base = broadcast(context, builder, values[2], first, Vector(types.int32, mask.count))
            ids = builder.add(base, base.type(list(range(mask.count))))
            call_llvm(builder, "masked.compressstore.{}", ir.VoidType(), ids, pointer, values[3])
        else:  # LLVM would branch on each lane
            width = min(8, mask.count)
            base = broadcast(context, builder, values[2], first, Vector(types.int32, 8))
            for lane in range(0, mask.count, 8):
                byte = builder.and_(builder.lshr(flags, flags.type(lane)), flags.type(255))
                start = builder.add(base, base.type([lane] * 8))
                ids = builder.add(start, _true_lanes(builder, byte))
                ids = shuffle(builder, ids, ids, range(width))
                builder.store(ids, builder.bitcast(pointer, ids.type.as_pointer()), align=1)
                pointer = builder.gep(pointer, [builder.ctpop(byte)])
        return builder.add(values[1], builder.ctpop(flags))

    return types.int64(array, types.int64, first, mask), lower
