"""An int8 matrix-multiplication micro-kernel: dot products of six rows with 64 centres.

The centres are packed into a panel, as in BLAS: an int32 array of shape (n_features / 4, 64), whose
items hold four codes each, made unsigned by adding 128. Rows are signed bytes, row-major. Every
host gets exact integers, in one of three ways:

- With VNNI, one instruction adds four products to a 32-bit sum.
- With AVX2 alone, one instruction gives sums of two products, and a second adds them to 16-bit
  accumulators (`INT16_ACCUMULATORS`). These are widened after every `RUN` features. To rule out
  overflow, codes must respect `PAIR_LIMIT` and `RUN_LIMIT`, which costs Gaussian data half a bit.
- Other hosts widen the bytes first.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metaseed.engine.jit.processor import CPU_FEATURES
from metaseed.engine.jit.simd.intrinsics import emit_lesser
from metaseed.engine.jit.simd.vector import (
    INT32,
    Vector,
    address,
    broadcast,
    call_llvm,
    field,
    halved,
    lanewise,
    reduce_lanes,
    rolled_loop,
    shuffle,
    signed_min,
)

HAS_DOT_INSTRUCTION = bool({"avx512vnni", "avxvnni"} & CPU_FEATURES)
INT16_ACCUMULATORS = "avx2" in CPU_FEATURES and not HAS_DOT_INSTRUCTION
# Their throughput, relative to products of float32.
PRODUCTS_PER_FLOAT = 4 if HAS_DOT_INSTRUCTION else 2.5 if INT16_ACCUMULATORS else 0.5
PANEL = 64  # centres at a time
ROWS = 6  # rows at a time
RUN = 64  # features for two 16-bit accumulators, which take alternate pairs
# Limits on codes before rounding, which adds up to 1/2 to each.
PAIR_LIMIT = 127  # on a pair's absolute sum: 255 times 128 still fits 16 bits
RUN_LIMIT = math.sqrt(2**15 - 1) - math.sqrt(RUN / 2) / 2 - 0.01  # on the norm per accumulator
# Lanes in a register, and registers of centres in one block: all accumulators stay in registers.
_IS_512 = ("avx512bw" if INT16_ACCUMULATORS else "avx512vnni") in CPU_FEATURES
_LANES, _BLOCK_REGISTERS = (16, 4) if _IS_512 else (8, 2)
_REGISTER = ir.VectorType(INT32, _LANES)
_WORDS = ir.VectorType(ir.IntType(16), 2 * _LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * _LANES)
_FLOATS = Vector(types.float32, PANEL)


def _word_products(builder: Any, first: Any, second: Any) -> Any:
    """Sums of two products of 16 bits. LLVM knows this form as one instruction, pmaddwd on x86."""
    wide = ir.VectorType(INT32, 2 * _LANES)
    terms = builder.mul(builder.sext(first, wide), builder.sext(second, wide))
    sides = (shuffle(builder, terms, terms, range(i, 2 * _LANES, 2)) for i in (0, 1))
    return builder.add(*sides)


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `total` the four products of that lane's bytes."""
    if HAS_DOT_INSTRUCTION:
        name = f"avx512.vpdpbusd.{32 * _LANES}"
        return call_llvm(builder, f"x86.{name}", _REGISTER, total, unsigned, signed)
    if INT16_ACCUMULATORS:
        name = "avx512.pmaddubs.w.512" if _IS_512 else "avx2.pmadd.ub.sw"
        both = (builder.bitcast(value, _BYTES) for value in (unsigned, signed))
        # The sum may wrap around on the way: the row's offset brings it back into range.
        return builder.add(total, call_llvm(builder, f"x86.{name}", _WORDS, *both))

    def halves(value: Any, shift: Any) -> list[Any]:
        """The even and the odd bytes, widened to 16 bits."""
        words, eight = builder.bitcast(value, _WORDS), _WORDS([8] * 2 * _LANES)
        return [shift(builder.shl(words, eight), eight), shift(words, eight)]

    for pair in zip(halves(unsigned, builder.lshr), halves(signed, builder.ashr), strict=True):
        total = builder.add(total, _word_products(builder, *pair))
    return total


def _widened(builder: Any, sums: Any) -> Any:
    if not INT16_ACCUMULATORS:
        return sums
    name = "avx512.pmaddw.d.512" if _IS_512 else "avx2.pmadd.wd"
    return call_llvm(builder, f"x86.{name}", _REGISTER, sums, _WORDS([1] * 2 * _LANES))


def _products_of(width: int) -> Any:
    floats, registers = Vector(types.float32, width), min(_BLOCK_REGISTERS, width // _LANES)

    @intrinsic
    def products(
        _: Any, codes: Any, offsets: Any, chosen: Any, start: Any, panel: Any, count: Any = width
    ) -> Any:
        """Dot products of the six rows `chosen[start:]` with the first `count` centres.

        The other lanes are finite, but unspecified.
        """
        returns = types.UniTuple(floats, ROWS)
        omitted = not isinstance(count, types.Integer)
        count = types.Omitted(width) if omitted else types.intp
        size, summed = cgutils.intp_t, _WORDS if INT16_ACCUMULATORS else _REGISTER

        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            def item(kind: Any, array: Any, *index: Any) -> Any:
                kinds = kind, types.UniTuple(types.intp, len(index))
                where = context.make_tuple(builder, kinds[1], index)
                return address(context, builder, kinds, (array, where), INT32)

            def load_broadcast(pointer: Any, index: Any) -> Any:
                value = builder.load(builder.gep(pointer, [index]), align=1)
                return broadcast(context, builder, value, types.int32, Vector(types.int32, _LANES))

            def register(pointer: Any, index: Any, offset: int) -> Any:
                """The `offset`-th register from item `index` on."""
                first = builder.bitcast(builder.gep(pointer, [index]), _REGISTER.as_pointer())
                return builder.gep(first, [INT32(offset)])

            listed = item(chosen, values[2], values[3])
            places = (builder.gep(listed, [INT32(i)]) for i in range(ROWS))
            rows = [builder.zext(builder.load(place), size) for place in places]
            features = [item(codes, values[0], row, size(0)) for row in rows]
            starts = [item(offsets, values[1], row, size(0)) for row in rows]
            centers = item(panel, values[4], size(0), size(0))
            groups = builder.extract_value(field(context, builder, panel, values[4], "shape"), 0)
            stop = size(width)
            if not omitted and registers * _LANES < width:
                stop = signed_min(builder, values[5], stop)
            whole = ir.VectorType(INT32, width)
            totals = [cgutils.alloca_once_value(builder, whole(None)) for _ in rows]
            items = [builder.bitcast(total, INT32.as_pointer()) for total in totals]
            sums = [[cgutils.alloca_once(builder, summed) for _ in range(registers)] for _ in rows]

            def accumulate(run: Any, first: Any, last: Any, lane: Any) -> None:
                """Add the groups from `first` to `last`, for the centres from `lane` on."""
                for offset, slots in zip(starts, sums, strict=True):
                    for slot in slots:
                        builder.store(builder.bitcast(load_broadcast(offset, run), summed), slot)
                with rolled_loop(builder, first, last, size(1)) as group:
                    line = builder.add(builder.mul(group, size(width)), lane)
                    center_codes = [
                        builder.load(register(centers, line, i), align=1) for i in range(registers)
                    ]
                    for row, slots in zip(features, sums, strict=True):
                        row_codes = load_broadcast(row, group)
                        for center_code, slot in zip(center_codes, slots, strict=True):
                            new = _add_products(builder, builder.load(slot), center_code, row_codes)
                            builder.store(new, slot)
                for total, slots in zip(items, sums, strict=True):
                    for i, slot in enumerate(slots):
                        place = register(total, lane, i)
                        more = _widened(builder, builder.load(slot))
                        builder.store(builder.add(builder.load(place), more), place)

            length = size(RUN // 4) if INT16_ACCUMULATORS else groups
            with rolled_loop(builder, size(0), groups, length) as first:
                run = builder.udiv(first, length)
                last = signed_min(builder, builder.add(first, length), groups)
                with rolled_loop(builder, size(0), stop, size(registers * _LANES)) as lane:
                    accumulate(run, first, last, lane)
            kind = context.get_value_type(floats)
            results = [builder.sitofp(builder.load(total), kind) for total in totals]
            return context.make_tuple(builder, returns, results)

        return returns(codes, offsets, chosen, types.intp, panel, count), lower

    return products


products = _products_of(PANEL)
# With the roles exchanged: six centres, and a tile of rows as a narrow panel.
tile_products = _products_of(Vector(types.float32).count)


@intrinsic
def pair_magnitudes(_: Any, first: Any, second: Any) -> Any:
    """What `PAIR_LIMIT` limits, for each pair of lanes of two vectors, in an unspecified order."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        n = first.count
        evens = [i + offset for i in range(0, n, 4) for offset in (0, 2, n, n + 2)]
        sides = (shuffle(builder, x, y, [i + side for i in evens]) for side in (0, 1))
        one, other = (call_llvm(builder, "fabs.{}", side.type, side) for side in sides)
        if INT16_ACCUMULATORS:
            return builder.fadd(one, other)
        return builder.select(builder.fcmp_ordered(">", one, other), one, other)

    return lanewise(emit, first, second)


@intrinsic
def accumulator_totals(_: Any, vector: Any) -> Any:
    """Four lanes: the total for the first 16-bit accumulator twice, then that for the second."""

    def lower(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        add = ir.IRBuilder.fadd if vector.dtype == types.float32 else ir.IRBuilder.add
        value = halved(builder, values[0], add, 4)
        return add(builder, value, shuffle(builder, value, value, [1, 0, 3, 2]))

    return Vector(vector.dtype, 4)(vector), lower


@intrinsic
def load_panel(_: Any, array: Any, index: Any) -> Any:
    """64 items of a float32 or int8 array, from `array[index]` on, as float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = context.get_value_type(Vector(array.dtype, PANEL))
        value = builder.load(address(context, builder, signature.args, values, stored), align=1)
        return builder.sitofp(value, context.get_value_type(_FLOATS))  # no-op for float32

    return _FLOATS(array, index), lower


@intrinsic
def store_last_bytes(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Write the least significant byte of each lane of two int32 vectors into an int8 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = ir.VectorType(ir.IntType(8), 2 * first.count)
        both = shuffle(builder, values[2], values[3], range(target.count))
        pointer = address(context, builder, signature.args, values, target)
        builder.store(builder.trunc(both, target), pointer, align=1)

    return types.none(array, index, first, second), lower


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    """The minimum over all lanes, none of which may be NaN."""
    return reduce_lanes(vector, emit_lesser)
