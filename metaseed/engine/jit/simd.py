"""A vector type for numba kernels, on LLVM's portable vectors.

A vector fills two of the host's registers, so that two chains of arithmetic are always in
flight. Operators work lane by lane, and a scalar operand stands for itself in every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import DTypeLike

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = frozenset(name[1:] for name in _FEATURES.split(",") if name.startswith("+"))
VECTOR_BYTES = 128 if "avx512f" in CPU_FEATURES else 64 if "avx" in CPU_FEATURES else 32
_INT32 = ir.IntType(32)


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


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype = dtype
        self.count = count or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}x{self.count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a `vector`: itself, or a scalar cast and repeated."""
    if isinstance(given, Vector):
        return value
    blank = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, given, vector.dtype)
    return _shuffle(
        builder, builder.insert_element(blank, lane, _INT32(0)), blank, [0] * vector.count
    )


def _operands(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    vector = next(kind for kind in given if isinstance(kind, Vector))
    return [_spread(context, builder, *pair, vector) for pair in zip(values, given, strict=True)]


def _address(context: Any, builder: Any, kinds: Any, values: Any, target: Any) -> Any:
    """Pointer to `array[index]`, for (array, index) with an integer or a tuple as the index."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    if isinstance(kinds[1], types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True))
    else:
        pairs = [(values[1], kinds[1])]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, target.as_pointer())


def _call(builder: Any, name: str, returns: Any, values: list[Any], **options: Any) -> Any:
    """Call the LLVM intrinsic `name`, specialised for the first vector among `values`."""
    vector = next(value.type for value in values if isinstance(value.type, ir.VectorType))
    kind = ir.FunctionType(returns, [value.type for value in values])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), values, **options
    )


def _define(symbol: Callable[..., Any], on_floats: Any, on_integers: Any, mask: bool) -> None:
    @templates.infer_global(symbol)
    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            vector = next((kind for kind in args if isinstance(kind, Vector)), None)
            if vector is None:
                return None
            return (Vector(types.boolean, vector.count) if mask else vector)(*args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = _operands(context, builder, signature.args, values)
        emit = on_integers if isinstance(first.type.element, ir.IntType) else on_floats
        return emit(builder, first, second)

    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *pair)(lower)


_B = ir.IRBuilder
_define(operator.add, _B.fadd, _B.add, mask=False)
_define(operator.sub, _B.fsub, _B.sub, mask=False)
_define(operator.mul, _B.fmul, _B.mul, mask=False)
_define(operator.truediv, _B.fdiv, _B.sdiv, mask=False)
_define(operator.and_, None, _B.and_, mask=False)
_define(operator.or_, None, _B.or_, mask=False)
for _symbol, _sign in (
    (operator.lt, "<"),
    (operator.gt, ">"),
    (operator.le, "<="),
    (operator.eq, "=="),
    (operator.ne, "!="),
):
    _define(
        _symbol,
        lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b),
        lambda builder, a, b, sign=_sign: builder.icmp_signed(sign, a, b),
        mask=True,
    )


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Signature and code of an intrinsic that maps vectors, or scalars beside them, to one."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, kinds, values))

    return next(kind for kind in kinds if isinstance(kind, Vector))(*kinds), lower


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many items of `array` make a vector; a constant to the compiler."""
    return types.intp(array), lambda c, *_: c.get_constant(types.intp, Vector(array.dtype).count)


def _filled(vector: Vector, like: Any, value: Any) -> Any:
    return vector(like, value), lambda c, b, _, values: _spread(c, b, values[1], value, vector)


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
        return builder.load(_address(context, builder, signature.args, values, target), align=1)

    return vector(array, index), lower


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` from `array[index]` on, rounding float64 lanes for a float32 array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = context.get_value_type(Vector(array.dtype, vector.count))
        value = values[2] if array.dtype == vector.dtype else builder.fptrunc(values[2], target)
        builder.store(value, _address(context, builder, signature.args, values, target), align=1)

    return types.none(array, index, vector), lower


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> Any:
    """`array[indices]`, for a flat array and a vector of indices."""
    vector = Vector(array.dtype, indices.count)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = context.make_array(array)(context, builder, values[0]).data
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(_INT32, range(vector.count)):
            item = builder.load(builder.gep(start, [builder.extract_element(values[1], lane)]))
            result = builder.insert_element(result, item, lane)
        return result

    return vector(array, indices), lower


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of `array[index]`; it may lie out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _address(context, builder, signature.args, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.none(array, index), lower


@intrinsic(prefer_literal=True)
def stack_integers(_: Any, count: Any) -> Any:
    """An int32 array of constant length on the stack."""
    kind = types.Array(types.int32, 1, "C")

    def lower(context: Any, builder: Any, _s: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        data = cgutils.alloca_once(builder, _INT32, size=count.literal_value)
        size = context.get_constant(types.intp, 4)
        context.populate_array(
            array, data=data, shape=[values[0]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(count), lower


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    return _lanewise(lambda builder, *v: _call(builder, "fmuladd", v[0].type, list(v)), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(lambda builder, v: _call(builder, "sqrt", v.type, [v]), a)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane, and `b` where either is NaN."""
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and `b` where either is NaN."""
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), a, b)


@intrinsic
def where(_: Any, mask: Any, yes: Any, no: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, (yes, no), values[1:]))

    return (yes if isinstance(yes, Vector) else no)(mask, yes, no), lower


@intrinsic
def reinterpreted(_: Any, vector: Any) -> Any:
    """The bits of float32 lanes as int32, or the other way round."""
    other = Vector(types.int32 if vector.dtype == types.float32 else types.float32, vector.count)
    return other(vector), lambda c, builder, _s, v: builder.bitcast(v[0], c.get_value_type(other))


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    return vector.dtype(vector, lane), lambda _c, builder, _s, v: builder.extract_element(*v)


def _folded(vector: Vector, combine: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value, half = values[0], vector.count // 2
        while half:
            low = _shuffle(builder, value, value, list(range(half)))
            high = _shuffle(builder, value, value, list(range(half, 2 * half)))
            value, half = combine(builder, low, high), half // 2
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), lower


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return _folded(vector, _B.fadd)


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    return _folded(vector, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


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
        base = _spread(context, builder, values[2], first, vector)
        numbers = builder.add(base, base.type(list(range(mask.count))))
        pointer = _address(context, builder, signature.args, values, base.type.element)
        _call(builder, "masked.compressstore", ir.VoidType(), [numbers, pointer, values[3]])
        return builder.add(values[1], builder.ctpop(_mask_bits(builder, values[3])))

    return types.int64(array, types.int64, first, mask), lower


@intrinsic
def four_columns(_: Any, rows: Any, chosen: Any, start: Any, column: Any, like: Any) -> Any:
    """Columns `column` to `column + 3` of `lanes(like)` rows, `chosen[start:]`, as vectors."""
    vector = Vector(rows.dtype, Vector(like.dtype).count)
    returns = types.UniTuple(vector, 4)

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        index_type = context.get_value_type(chosen.dtype)
        first = _address(context, builder, (chosen, types.intp), values[1:3], index_type)
        array = context.make_array(rows)(context, builder, values[0])
        quad = ir.VectorType(context.get_value_type(rows.dtype), 4)

        def joined(positions: range) -> Any:
            if len(positions) > 1:
                half = len(positions) // 2
                halves = joined(positions[:half]), joined(positions[half:])
                return _shuffle(builder, *halves, list(range(8 * half)))
            row = builder.load(builder.gep(first, [_INT32(positions[0])]))
            index = [context.cast(builder, row, chosen.dtype, types.intp), values[3]]
            pointer = cgutils.get_item_pointer(context, builder, rows, array, index)
            return builder.load(builder.bitcast(pointer, quad.as_pointer()), align=1)

        def mixed(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
            size = vector.count
            order = [base + p % 4 + p // 4 * size for base in range(0, size, 4) for p in pattern]
            return _shuffle(builder, a, b, order)

        # Every group of four lanes holds a 4 x 4 block, and all blocks are transposed at once.
        a, b, c, d = (joined(range(offset, vector.count, 4)) for offset in range(4))
        pairs = [(mixed(a, b, p), mixed(c, d, p)) for p in ((0, 4, 1, 5), (2, 6, 3, 7))]
        columns = [mixed(*pair, p) for pair in pairs for p in ((0, 1, 4, 5), (2, 3, 6, 7))]
        return context.make_tuple(builder, returns, columns)

    return returns(rows, chosen, types.intp, types.intp, like), lower
