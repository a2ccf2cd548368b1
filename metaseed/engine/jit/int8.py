"""Dot products of 8-bit codes, for numba kernels.

A panel holds 64 centres as (groups of four features, 64) int32: four unsigned bytes in each item.
Rows are signed bytes, row-major. With VNNI one instruction does four times as many
multiplications as in float32. Other hosts get the same integers from ordinary vector arithmetic.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metaseed.engine.jit.vector import (
    CPU_FEATURES,
    INT32,
    Vector,
    address,
    call_llvm,
    folded,
    lanewise,
    shuffle,
    spread,
)

HAS_DOT_INSTRUCTION = bool({"avx512vnni", "avxvnni"} & CPU_FEATURES)
PANEL = 64  # centres at a time
ROWS = 6  # rows at a time
# Lanes in a register, and registers of centres in one sweep: all accumulators stay in registers.
_LANES, _ABREAST = (16, 4) if "avx512vnni" in CPU_FEATURES else (8, 2)
_REGISTER = ir.VectorType(INT32, _LANES)
_FLOATS = Vector(types.float32, PANEL)


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `total` the four products of that lane's bytes."""
    if HAS_DOT_INSTRUCTION:
        kind = ir.FunctionType(_REGISTER, [_REGISTER] * 3)
        name = f"llvm.x86.avx512.vpdpbusd.{32 * _LANES}"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [total, unsigned, signed])

    def halves(value: Any, shift: Any) -> list[Any]:
        """The even and the odd bytes, widened to 16 bits."""
        words = builder.bitcast(value, ir.VectorType(ir.IntType(16), 2 * _LANES))
        eight = words.type([8] * 2 * _LANES)
        return [shift(builder.shl(words, eight), eight), shift(words, eight)]

    # LLVM knows this form as one instruction, pmaddwd on x86.
    wide = ir.VectorType(INT32, 2 * _LANES)
    for pair in zip(halves(unsigned, builder.lshr), halves(signed, builder.ashr), strict=True):
        terms = builder.mul(*(builder.sext(words, wide) for words in pair))
        sides = (shuffle(builder, terms, terms, list(range(i, 2 * _LANES, 2))) for i in (0, 1))
        total = builder.add(total, builder.add(*sides))
    return total


def _joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    halves = _joined(builder, parts[:half]), _joined(builder, parts[half:])
    return shuffle(builder, *halves, list(range(_LANES * len(parts))))


@intrinsic
def products(_: Any, codes: Any, offsets: Any, chosen: Any, start: Any, panel: Any) -> Any:
    """For the six rows `chosen[start:]`, `offsets[row]` plus the dot products with the panel."""
    returns = types.UniTuple(_FLOATS, ROWS)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def item(kind: Any, array: Any, *index: Any) -> Any:
            kinds = kind, types.UniTuple(types.intp, len(index))
            where = context.make_tuple(builder, kinds[1], index)
            return address(context, builder, kinds, (array, where), INT32)

        def repeated(pointer: Any) -> Any:
            value = builder.load(pointer, align=1)
            return spread(context, builder, value, types.int32, Vector(types.int32, _LANES))

        zero = cgutils.intp_t(0)
        listed = item(chosen, values[2], values[3])
        rows = [builder.load(builder.gep(listed, [INT32(i)])) for i in range(ROWS)]
        rows = [builder.zext(row, cgutils.intp_t) for row in rows]
        firsts = [item(codes, values[0], row, zero) for row in rows]
        count = PANEL // _LANES
        totals = [[cgutils.alloca_once(builder, _REGISTER) for _ in range(count)] for _ in rows]
        for row, slots in zip(rows, totals, strict=True):
            for slot in slots:
                builder.store(repeated(item(offsets, values[1], row)), slot)
        shape = context.make_array(panel)(context, builder, values[4]).shape
        groups = builder.extract_value(shape, 0)
        base = builder.bitcast(item(panel, values[4], zero, zero), _REGISTER.as_pointer())
        builder.assume(builder.icmp_signed(">", groups, zero))
        for sweep in (range(i, i + _ABREAST) for i in range(0, count, _ABREAST)):
            with cgutils.for_range(builder, groups) as loop:
                line = builder.gep(base, [builder.mul(loop.index, cgutils.intp_t(count))])
                centers = {i: builder.load(builder.gep(line, [INT32(i)]), align=1) for i in sweep}
                for first, slots in zip(firsts, totals, strict=True):
                    features = repeated(builder.gep(first, [loop.index]))
                    for i, some in centers.items():
                        added = _add_products(builder, builder.load(slots[i]), some, features)
                        builder.store(added, slots[i])
        sums = [_joined(builder, [builder.load(slot) for slot in slots]) for slots in totals]
        floats = [builder.sitofp(each, context.get_value_type(_FLOATS)) for each in sums]
        return context.make_tuple(builder, returns, floats)

    return returns(codes, offsets, chosen, types.intp, panel), lower


@intrinsic
def load_panel(_: Any, array: Any, index: Any) -> Any:
    """64 items of a float32 or int8 array, from `array[index]` on, as float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.get_value_type(Vector(array.dtype, PANEL))
        value = builder.load(address(context, builder, signature.args, values, stored), align=1)
        if array.dtype == types.float32:
            return value
        return builder.sitofp(value, context.get_value_type(_FLOATS))

    return _FLOATS(array, index), lower


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector of whole numbers from -127 to 127 into an int8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = ir.VectorType(ir.IntType(8), vector.count)
        whole = builder.fptosi(values[2], ir.VectorType(INT32, vector.count))
        pointer = address(context, builder, signature.args, values, target)
        builder.store(builder.trunc(whole, target), pointer, align=1)

    return types.none(array, index, vector), lower


def _lesser(builder: Any, first: Any, second: Any) -> Any:
    return call_llvm(builder, "minnum", first.type, [first, second], fastmath=("nnan", "nsz"))


@intrinsic
def lesser(_: Any, a: Any, b: Any) -> Any:
    """`simd.minimum` for lanes that are never NaN. It does not turn into a slow masked store."""
    return lanewise(_lesser, a, b)


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    return folded(vector, _lesser)
