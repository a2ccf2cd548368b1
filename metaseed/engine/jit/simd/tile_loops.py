"""The innermost loops over a tile's features, written in LLVM IR.

Written in numba, they reload their pointers in every iteration, and are unrolled to no gain.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metaseed.engine.jit.simd.intrinsics import emit_fma, emit_prefetch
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


class _ArrayArgument:
    """Emits the loads from one C-ordered array that an intrinsic was given."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._context, self._builder, self.dtype = context, builder, kind.dtype
        self.data = field(context, builder, kind, value, "data")
        self.shape = cgutils.unpack_tuple(builder, field(context, builder, kind, value, "shape"))

    def row(self, index: Any) -> Any:
        return self._builder.gep(self.data, [self._builder.mul(index, self.shape[1])])

    def indices(self, first: Any, count: int) -> list[Any]:
        """`count` items of an integer array, as indices."""
        builder, items = self._builder, self._builder.gep(self.data, [first])
        loaded = (builder.load(builder.gep(items, [_SIZE(i)])) for i in range(count))
        return [self._context.cast(builder, item, self.dtype, types.intp) for item in loaded]

    def repeated(self, start: Any, index: Any, vector: Vector) -> Any:
        """The item at `index` from the pointer `start`, in every lane."""
        value = self._builder.load(self._builder.gep(start, [index]))
        return broadcast(self._context, self._builder, value, self.dtype, vector)


def _arguments(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        _ArrayArgument(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _vector_at(builder: Any, items: Any, index: Any, count: int) -> Any:
    kind = ir.VectorType(items.type.pointee, count)
    return builder.bitcast(builder.gep(items, [index]), kind.as_pointer())


def _load(builder: Any, items: Any, index: Any, count: int) -> Any:
    return builder.load(_vector_at(builder, items, index, count), align=1)


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    builder.store(emit_fma(builder, a, b, builder.load(total)), total)


def _four_columns(builder: Any, quads: list[Any]) -> list[Any]:
    """Transpose rows of four values into four column vectors."""

    def joined(sources: list[Any]) -> Any:
        if len(sources) == 1:
            return sources[0]
        half = len(sources) // 2
        return shuffle(builder, joined(sources[:half]), joined(sources[half:]), range(8 * half))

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
        rows, chosen, start, origin, factor, tile = _arguments(context, builder, signature, values)
        d, shifts = rows.shape[1], origin.data
        last = builder.sub(d, signed_min(builder, d, _SIZE(4)))
        padded = cgutils.alloca_once(builder, shifts.type.pointee, size=4)
        for i in map(_SIZE, range(4)):
            shift = builder.gep(shifts, [signed_min(builder, i, builder.sub(d, _SIZE(1)))])
            builder.store(builder.load(shift), builder.gep(padded, [i]))
        shifts = builder.select(builder.icmp_signed("<", d, _SIZE(4)), padded, shifts)
        squares = cgutils.alloca_once(builder, context.get_value_type(vector))
        sums = [cgutils.alloca_once(builder, half) for _ in range(4)]

        def scaled(x: Any, shift: Any) -> Any:
            factors = broadcast(context, builder, factor, scale, Vector(rows.dtype, x.type.count))
            return builder.fmul(builder.fsub(x, shift), factors)

        def columns(sources: list[Any], first: Any) -> list[Any]:
            *quads, shift = (_load(builder, row, first, 4) for row in (*sources, shifts))
            if rows.dtype == types.float64:  # narrowed first, they take a third of the shuffles
                narrowed = [builder.fptrunc(scaled(x, shift), narrow) for x in quads]
                return _four_columns(builder, narrowed)
            each = (shuffle(builder, shift, shift, [i] * count) for i in range(4))
            return list(map(scaled, _four_columns(builder, quads), each))

        with rolled_loop(builder, _SIZE(0), _SIZE(vector.count), _SIZE(count)) as lane:
            sources = [rows.row(i) for i in chosen.indices(builder.add(start, lane), count)]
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
                        builder.store(x, _vector_at(builder, tile.data, place, count), align=1)
                        _add_product(builder, total, x, x)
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

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        codes, chosen, start, tile = _arguments(context, builder, signature, values)
        with rolled_loop(builder, _SIZE(0), _SIZE(width), _SIZE(count)) as lane:
            indices = chosen.indices(builder.add(start, lane), count)
            sources = [builder.bitcast(codes.row(i), tile.data.type) for i in indices]
            with rolled_loop(builder, _SIZE(0), tile.shape[0], _SIZE(4)) as group:
                quads = [_load(builder, row, group, 4) for row in sources]
                for i, words in enumerate(_four_columns(builder, quads)):
                    first = builder.mul(builder.add(group, _SIZE(i)), _SIZE(width))
                    place = _vector_at(builder, tile.data, builder.add(first, lane), count)
                    unsigned = builder.xor(words, words.type([0x80808080] * count))
                    builder.store(unsigned, place, align=1)

    return types.none(codes, chosen, types.intp, tile), lower


@intrinsic
def four_distances(_: Any, tile: Any, centers: Any, listed: Any, start: Any) -> Any:
    """Squared distances from the tile's rows to the centres `listed[start : start + 4]`."""
    vector = Vector(tile.dtype)
    returns = types.UniTuple(vector, 4)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile, centers, listed, start = _arguments(context, builder, signature, values)
        rows = [centers.row(c) for c in listed.indices(start, 4)]
        kind = context.get_value_type(vector)
        sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in rows]
        with rolled_loop(builder, _SIZE(0), tile.shape[0], _SIZE(1)) as j:  # centres may be padded
            x = _load(builder, tile.data, builder.mul(j, _SIZE(vector.count)), vector.count)
            for row, total in zip(rows, sums, strict=True):
                offset = builder.fsub(x, centers.repeated(row, j, vector))
                _add_product(builder, total, offset, offset)
        return context.make_tuple(builder, returns, [builder.load(total) for total in sums])

    return returns(tile, centers, listed, types.intp), lower


@intrinsic
def box_distances(_: Any, lows: Any, highs: Any, first: Any, low: Any, high: Any) -> Any:
    """Least squared distances from the bounding box (`low`, `high`) to one vector of others.

    Their corners are the columns of `lows` and `highs` from `first` on. A point is a box whose
    corners coincide.
    """
    vector = Vector(lows.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lows, highs, first, low, high = _arguments(context, builder, signature, values)
        kind = context.get_value_type(vector)
        total = cgutils.alloca_once_value(builder, kind(None))

        def greater(*pair: Any) -> Any:
            return call_llvm(builder, "maxnum.{}", kind, *pair, fastmath=("nnan", "nsz"))

        with rolled_loop(builder, _SIZE(0), lows.shape[0], _SIZE(1)) as j:
            place = builder.add(builder.mul(j, lows.shape[1]), first)
            starts, ends = (_load(builder, a.data, place, vector.count) for a in (lows, highs))
            start, end = (a.repeated(a.data, j, vector) for a in (low, high))
            gap = greater(greater(builder.fsub(starts, end), builder.fsub(start, ends)), kind(None))
            _add_product(builder, total, gap, gap)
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

        def lower(context: Any, builder: Any, *call: Any) -> Any:
            tile, centers, halves, first, ahead, stride = _arguments(context, builder, *call)
            indices = [builder.add(first, _SIZE(c)) for c in range(count)]
            last = builder.sub(centers.shape[0], _SIZE(1))
            rows = [centers.row(signed_min(builder, c, last)) for c in indices]
            starts = (halves.repeated(halves.data, c, vector) for c in indices)
            sums = [cgutils.alloca_once_value(builder, start) for start in starts]
            with rolled_loop(builder, _SIZE(0), tile.shape[0], _SIZE(1)) as j:
                wanted = builder.add(ahead, builder.mul(j, stride))
                emit_prefetch(builder, builder.inttoptr(wanted, ir.IntType(8).as_pointer()))
                x = _load(builder, tile.data, builder.mul(j, _SIZE(vector.count)), vector.count)
                for row, total in zip(rows, sums, strict=True):
                    _add_product(builder, total, builder.fneg(x), centers.repeated(row, j, vector))
            return context.make_tuple(builder, returns, [builder.load(total) for total in sums])

        return returns(tile, centers, halves, types.intp, types.intp, types.intp), lower

    return scores


# Six centres fill the 16 registers of AVX2. With blocks of four too, no even k wastes any work.
six_scores, four_scores = _scores_of(6), _scores_of(4)
