"""Dot products of 8-bit codes, for numba kernels.

A panel holds 64 centres as (groups of four features, 64) int32: four unsigned bytes in each item.
Rows are signed bytes, row-major. With AVX-512 VNNI one instruction does 64 multiplications, four
times as many as in float32. Other hosts get the same integers from ordinary vector arithmetic.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metaseed.engine.jit.simd import (
    CPU_FEATURES,
    Vector,
    _address,
    _call,
    _folded,
    _lanewise,
    _shuffle,
    _spread,
)

HAS_DOT_INSTRUCTION = "avx512vnni" in CPU_FEATURES
PANEL = 64  # centres at a time
ROWS = 6  # rows at a time: with the panel's four registers, 24 accumulators
_INT32 = ir.IntType(32)
_REGISTER = ir.VectorType(_INT32, 16)
_FLOATS = Vector(types.float32, PANEL)


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `total` the four products of that lane's bytes."""
    if HAS_DOT_INSTRUCTION:
        kind = ir.FunctionType(_REGISTER, [_REGISTER] * 3)
        name = "llvm.x86.avx512.vpdpbusd.512"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [total, unsigned, signed])
    for shift in range(0, 32, 8):
        first = builder.and_(builder.lshr(unsigned, _REGISTER([shift] * 16)), _REGISTER([255] * 16))
        second = builder.ashr(
            builder.shl(signed, _REGISTER([24 - shift] * 16)), _REGISTER([24] * 16)
        )
        total = builder.add(total, builder.mul(first, second))
    return total


def _joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    halves = _joined(builder, parts[:half]), _joined(builder, parts[half:])
    return _shuffle(builder, *halves, list(range(16 * len(parts))))


@intrinsic
def products(_: Any, codes: Any, offsets: Any, chosen: Any, start: Any, panel: Any) -> Any:
    """For the six rows `chosen[start:]`, `offsets[row]` plus the dot products with the panel."""
    returns = types.UniTuple(_FLOATS, ROWS)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def item(kind: Any, array: Any, *index: Any) -> Any:
            kinds = kind, types.UniTuple(types.intp, len(index))
            where = context.make_tuple(builder, kinds[1], index)
            return _address(context, builder, kinds, (array, where), _INT32)

        def repeated(pointer: Any) -> Any:
            value = builder.load(pointer, align=1)
            return _spread(context, builder, value, types.int32, Vector(types.int32, 16))

        zero = cgutils.intp_t(0)
        listed = item(chosen, values[2], values[3])
        rows = [builder.load(builder.gep(listed, [_INT32(i)])) for i in range(ROWS)]
        rows = [builder.zext(row, cgutils.intp_t) for row in rows]
        firsts = [item(codes, values[0], row, zero) for row in rows]
        totals = [[cgutils.alloca_once(builder, _REGISTER) for _ in range(4)] for _ in rows]
        for row, slots in zip(rows, totals, strict=True):
            for slot in slots:
                builder.store(repeated(item(offsets, values[1], row)), slot)
        shape = context.make_array(panel)(context, builder, values[4]).shape
        groups = builder.extract_value(shape, 0)
        base = builder.bitcast(item(panel, values[4], zero, zero), _REGISTER.as_pointer())
        builder.assume(builder.icmp_signed(">", groups, zero))
        with cgutils.for_range(builder, groups) as loop:
            line = builder.gep(base, [builder.mul(loop.index, cgutils.intp_t(4))])
            centers = [builder.load(builder.gep(line, [_INT32(i)]), align=1) for i in range(4)]
            for first, slots in zip(firsts, totals, strict=True):
                features = repeated(builder.gep(first, [loop.index]))
                for slot, some in zip(slots, centers, strict=True):
                    builder.store(_add_products(builder, builder.load(slot), some, features), slot)
        sums = [_joined(builder, [builder.load(slot) for slot in slots]) for slots in totals]
        floats = [builder.sitofp(each, context.get_value_type(_FLOATS)) for each in sums]
        return context.make_tuple(builder, returns, floats)

    return returns(codes, offsets, chosen, types.intp, panel), lower


@intrinsic
def load_panel(_: Any, array: Any, index: Any) -> Any:
    """64 items of a float32 or int8 array, from `array[index]` on, as float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.get_value_type(Vector(array.dtype, PANEL))
        value = builder.load(_address(context, builder, signature.args, values, stored), align=1)
        if array.dtype == types.float32:
            return value
        return builder.sitofp(value, context.get_value_type(_FLOATS))

    return _FLOATS(array, index), lower


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector of whole numbers from -127 to 127 into an int8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = ir.VectorType(ir.IntType(8), vector.count)
        whole = builder.fptosi(values[2], ir.VectorType(_INT32, vector.count))
        pointer = _address(context, builder, signature.args, values, target)
        builder.store(builder.trunc(whole, target), pointer, align=1)

    return types.none(array, index, vector), lower


@intrinsic
def prefetch_row(_: Any, array: Any, row: Any) -> Any:
    """Start to load `array[row]` into the cache."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, zero = context.make_array(array)(context, builder, values[0]), cgutils.intp_t(0)
        item = cgutils.get_item_pointer(context, builder, array, rows, [values[1], zero])
        first = builder.bitcast(item, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [first.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = builder.extract_value(rows.strides, 0)
        with cgutils.for_range_slice(builder, zero, size, cgutils.intp_t(64)) as (offset, _):
            builder.call(function, [builder.gep(first, [offset]), _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, types.intp), lower


def _lesser(builder: Any, first: Any, second: Any) -> Any:
    return _call(builder, "minnum", first.type, [first, second], fastmath=("nnan", "nsz"))


@intrinsic
def lesser(_: Any, a: Any, b: Any) -> Any:
    """`simd.minimum` for lanes that are never NaN. It does not turn into a slow masked store."""
    return _lanewise(_lesser, a, b)


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    return _folded(vector, _lesser)
