"""The innermost loops over a tile's features, written in LLVM IR.

Written in numba, they reload their pointers in every iteration, and are unrolled to no gain.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metaseed.engine.jit.simd.intrinsics import emit_prefetch
from metaseed.engine.jit.simd.vector import (
    Vector,
    broadcast,
    call_llvm,
    field,
    rolled_loop,
    shuffle,
    signed_min,
)

_SIZE = cgutils.intp_t


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return field(context, builder, kind, array, "data")


def _extent(context: Any, builder: Any, kind: Any, array: Any, axis: int) -> Any:
    return builder.extract_value(field(context, builder, kind, array, "shape"), axis)


def _indices(
    context: Any, builder: Any, kind: Any, array: Any, first: Any, count: int
) -> list[Any]:
    """`count` items of an integer array, as indices."""
    items = builder.gep(_data(context, builder, kind, array), [first])
    loaded = (builder.load(builder.gep(items, [_SIZE(i)])) for i in range(count))
    return [context.cast(builder, item, kind.dtype, types.intp) for item in loaded]


def _vector_at(builder: Any, items: Any, index: Any, count: int) -> Any:
    kind = ir.VectorType(items.type.pointee, count)
    return builder.bitcast(builder.gep(items, [index]), kind.as_pointer())


def _load_four(builder: Any, items: Any, index: Any) -> Any:
    return builder.load(_vector_at(builder, items, index, 4), align=1)


def _four_columns(builder: Any, quads: list[Any]) -> list[Any]:
    """Transpose rows of four values into four column vectors."""

    def joined(sources: list[Any]) -> Any:
        if len(sources) == 1:
            return sources[0]
        half = len(sources) // 2
        return shuffle(
            builder, joined(sources[:half]), joined(sources[half:]), list(range(8 * half))
        )

    def mixed(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        size = len(quads)
        order = [base + p % 4 + p // 4 * size for base in range(0, size, 4) for p in pattern]
        return shuffle(builder, a, b, order)

    # Every group of four lanes holds a 4 x 4 block, and all blocks are transposed at once.
    a, b, c, d = (joined(quads[offset::4]) for offset in range(4))
    pairs = [(mixed(a, b, p), mixed(c, d, p)) for p in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, p) for pair in pairs for p in ((0, 1, 4, 5), (2, 3, 6, 7))]


@intrinsic
def transpose(
    _: Any, rows: Any, chosen: Any, start: Any, origin: Any, scale: Any, tile: Any
) -> Any:
    """`tile.pack` for a float32 tile. It reads four values from each row, however short."""
    vector = Vector(types.float32)
    count = vector.count // 2  # one register of rows at a time, so that their pointers fit too
    half, narrow = (ir.VectorType(ir.FloatType(), size) for size in (count, 4))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, shifts, out = (
            _data(context, builder, signature.args[i], values[i]) for i in (0, 3, 5)
        )
        d = _extent(context, builder, rows, values[0], 1)
        last = builder.sub(d, signed_min(builder, d, _SIZE(4)))
        padded = cgutils.alloca_once(builder, shifts.type.pointee, size=4)
        for i in map(_SIZE, range(4)):
            shift = builder.gep(shifts, [signed_min(builder, i, builder.sub(d, _SIZE(1)))])
            builder.store(builder.load(shift), builder.gep(padded, [i]))
        shifts = builder.select(builder.icmp_signed("<", d, _SIZE(4)), padded, shifts)
        squares = cgutils.alloca_once(builder, context.get_value_type(vector))
        sums = [cgutils.alloca_once(builder, half) for _ in range(4)]

        def scaled(x: Any, shift: Any) -> Any:
            factor = broadcast(context, builder, values[4], scale, Vector(rows.dtype, x.type.count))
            return builder.fmul(builder.fsub(x, shift), factor)

        def columns(sources: list[Any], first: Any) -> list[Any]:
            quads, shift = (
                [_load_four(builder, row, first) for row in sources],
                _load_four(builder, shifts, first),
            )
            if rows.dtype == types.float64:  # narrowed first, they take a third of the shuffles
                return _four_columns(
                    builder, [builder.fptrunc(scaled(x, shift), narrow) for x in quads]
                )
            each = (shuffle(builder, shift, shift, [i] * count) for i in range(4))
            return list(map(scaled, _four_columns(builder, quads), each))

        with rolled_loop(builder, _SIZE(0), _SIZE(vector.count), _SIZE(count)) as lane:
            first = builder.add(values[2], lane)
            indices = _indices(context, builder, chosen, values[1], first, count)
            sources = [builder.gep(data, [builder.mul(row, d)]) for row in indices]
            for total in sums:
                builder.store(half(None), total)
            with rolled_loop(builder, _SIZE(0), d, _SIZE(4)) as column:
                # The last four columns may overlap those before, or lie past a short row's end.
                first, left = signed_min(builder, column, last), builder.sub(d, column)
                for i, (x, total) in enumerate(zip(columns(sources, first), sums, strict=True)):
                    j = builder.add(first, _SIZE(i))
                    is_new = builder.icmp_unsigned("<", builder.sub(j, column), left)
                    with builder.if_then(is_new, likely=True):
                        place = builder.add(builder.mul(j, _SIZE(vector.count)), lane)
                        builder.store(x, _vector_at(builder, out, place, count), align=1)
                        terms = [x, x, builder.load(total)]
                        builder.store(call_llvm(builder, "fmuladd", half, terms), total)
            items = builder.bitcast(squares, ir.FloatType().as_pointer())
            total = reduce(builder.fadd, map(builder.load, sums))
            builder.store(total, _vector_at(builder, items, lane, count))
        return builder.load(squares)

    return vector(rows, chosen, types.intp, origin, scale, tile), lower


@intrinsic
def transpose_codes(_: Any, codes: Any, chosen: Any, start: Any, tile: Any) -> Any:
    """Lay out the 8-bit rows `chosen[start:]` as a panel of `int8.tile_products`.

    The int32 tile needs room for the next multiple of four groups.
    """
    width = Vector(types.int32).count
    count = width // 2

    def lower(context: Any, builder: Any, _: Any, values: Any) -> None:
        length = _extent(context, builder, codes, values[0], 1)
        groups, out = (
            _extent(context, builder, tile, values[3], 0),
            _data(context, builder, tile, values[3]),
        )
        with rolled_loop(builder, _SIZE(0), _SIZE(width), _SIZE(count)) as lane:
            first = builder.add(values[2], lane)
            indices = _indices(context, builder, chosen, values[1], first, count)
            data = _data(context, builder, codes, values[0])
            sources = [builder.gep(data, [builder.mul(row, length)]) for row in indices]
            sources = [builder.bitcast(row, out.type) for row in sources]
            with rolled_loop(builder, _SIZE(0), groups, _SIZE(4)) as group:
                for i, words in enumerate(
                    _four_columns(builder, [_load_four(builder, row, group) for row in sources])
                ):
                    place = builder.add(
                        builder.mul(builder.add(group, _SIZE(i)), _SIZE(width)), lane
                    )
                    unsigned = builder.xor(words, words.type([0x80808080] * count))
                    builder.store(unsigned, _vector_at(builder, out, place, count), align=1)

    return types.none(codes, chosen, types.intp, tile), lower


@intrinsic
def four_distances(_: Any, tile: Any, centers: Any, listed: Any, start: Any) -> Any:
    """Squared distances from the tile's rows to the centres `listed[start : start + 4]`."""
    vector = Vector(tile.dtype)
    returns = types.UniTuple(vector, 4)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        features, table = (
            _data(context, builder, tile, values[0]),
            _data(context, builder, centers, values[1]),
        )
        d = _extent(context, builder, tile, values[0], 0)
        indices = _indices(context, builder, listed, values[2], values[3], 4)
        length = _extent(context, builder, centers, values[1], 1)  # centres may be padded
        rows = [builder.gep(table, [builder.mul(c, length)]) for c in indices]
        kind = context.get_value_type(vector)
        sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
        with rolled_loop(builder, _SIZE(0), d, _SIZE(1)) as j:
            place = builder.mul(j, _SIZE(vector.count))
            x = builder.load(_vector_at(builder, features, place, vector.count), align=1)
            for row, total in zip(rows, sums, strict=True):
                value = builder.load(builder.gep(row, [j]))
                offset = builder.fsub(x, broadcast(context, builder, value, centers.dtype, vector))
                terms = [offset, offset, builder.load(total)]
                builder.store(call_llvm(builder, "fmuladd", kind, terms), total)
        return context.make_tuple(builder, returns, [builder.load(total) for total in sums])

    return returns(tile, centers, listed, types.intp), lower


@intrinsic
def box_gaps(_: Any, lows: Any, highs: Any, first: Any, low: Any, high: Any) -> Any:
    """Least squared distances from the bounding box (`low`, `high`) to one vector of others.

    Their corners are the columns of `lows` and `highs` from `first` on. A point is a box whose
    corners coincide.
    """
    vector = Vector(lows.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        many, one = (
            [_data(context, builder, signature.args[i], values[i]) for i in pair]
            for pair in ((0, 1), (3, 4))
        )
        d, width = (_extent(context, builder, lows, values[0], axis) for axis in (0, 1))
        kind = context.get_value_type(vector)
        total = cgutils.alloca_once_value(builder, kind(None))

        def greater(*pair: Any) -> Any:
            return call_llvm(builder, "maxnum", kind, list(pair), fastmath=("nnan", "nsz"))

        with rolled_loop(builder, _SIZE(0), d, _SIZE(1)) as j:
            place = builder.add(builder.mul(j, width), values[2])
            starts, ends = (
                builder.load(_vector_at(builder, a, place, vector.count), align=1) for a in many
            )
            start, end = (
                broadcast(context, builder, builder.load(builder.gep(a, [j])), low.dtype, vector)
                for a in one
            )
            gap = greater(greater(builder.fsub(starts, end), builder.fsub(start, ends)), kind(None))
            builder.store(
                call_llvm(builder, "fmuladd", kind, [gap, gap, builder.load(total)]), total
            )
        return builder.load(total)

    return vector(lows, highs, types.intp, low, high), lower


def _scores_of(count: int) -> Any:
    @intrinsic
    def scores(
        _: Any, tile: Any, centers: Any, halves: Any, first: Any, ahead: Any, stride: Any
    ) -> Any:
        """`halves[c] - centers[c] @ tile` for `count` centres c; past the end, the last again.

        With `halves` half the centres' squared norms, this ranks centres as distances do. Each
        feature also prefetches the address `ahead`, which advances by `stride`: issued all at
        once, the prefetches would stall the core.
        """
        vector = Vector(tile.dtype)
        returns = types.UniTuple(vector, count)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            features, table, starts = (
                _data(context, builder, *pair)
                for pair in zip(signature.args[:3], values[:3], strict=True)
            )
            k, length = (_extent(context, builder, centers, values[1], axis) for axis in (0, 1))
            indices = [builder.add(values[3], _SIZE(c)) for c in range(count)]
            last = builder.sub(k, _SIZE(1))
            rows = [
                builder.gep(table, [builder.mul(signed_min(builder, c, last), length)])
                for c in indices
            ]

            def load_broadcast(items: Any, index: Any) -> Any:
                value = builder.load(builder.gep(items, [index]))
                return broadcast(context, builder, value, tile.dtype, vector)

            sums = [cgutils.alloca_once_value(builder, load_broadcast(starts, c)) for c in indices]
            d = _extent(context, builder, tile, values[0], 0)
            with rolled_loop(builder, _SIZE(0), d, _SIZE(1)) as j:
                wanted = builder.add(values[4], builder.mul(j, values[5]))
                emit_prefetch(builder, builder.inttoptr(wanted, ir.IntType(8).as_pointer()))
                place = builder.mul(j, _SIZE(vector.count))
                x = builder.load(_vector_at(builder, features, place, vector.count), align=1)
                for row, total in zip(rows, sums, strict=True):
                    terms = [builder.fneg(x), load_broadcast(row, j), builder.load(total)]
                    builder.store(call_llvm(builder, "fmuladd", x.type, terms), total)
            return context.make_tuple(builder, returns, [builder.load(total) for total in sums])

        return returns(tile, centers, halves, types.intp, types.intp, types.intp), lower

    return scores


# Six centres fill the 16 registers of AVX2. With blocks of four too, no even k wastes any work.
six_scores, four_scores = _scores_of(6), _scores_of(4)
