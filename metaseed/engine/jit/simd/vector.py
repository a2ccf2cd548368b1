"""A vector type for numba kernels, on LLVM's portable vectors.

A vector fills two of the host's registers, so that two independent dependency chains hide
the latency of arithmetic. Operators work lane by lane, and broadcast a scalar operand.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from metaseed.engine.jit.processor import VECTOR_BYTES

INT32 = ir.IntType(32)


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


def shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(list(order)))


def signed_min(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed("<", first, second), first, second)


def broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a `vector`: itself, or a scalar cast and repeated."""
    if isinstance(given, Vector):
        return value
    blank = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, given, vector.dtype)
    return shuffle(
        builder, builder.insert_element(blank, lane, INT32(0)), blank, [0] * vector.count
    )


def operands(context: Any, builder: Any, given: Any, values: Any) -> list[Any]:
    vector = next(kind for kind in given if isinstance(kind, Vector))
    return [broadcast(context, builder, *pair, vector) for pair in zip(values, given, strict=True)]


def field(context: Any, builder: Any, kind: Any, array: Any, name: str) -> Any:
    """An array's "data", "shape" or "strides". numba's `make_array` goes through memory."""
    return context.data_model_manager[kind].get(builder, array, name)


def address(
    context: Any, builder: Any, kinds: Any, values: Any, target: Any, from_end: bool = False
) -> Any:
    """Pointer to `array[index]`, for (array, index) with an integer or a tuple as the index.

    With `from_end`, a negative index counts from the end of its axis. Bounds are not checked.
    """
    array, several = kinds[0], isinstance(kinds[1], types.BaseTuple)
    member = partial(field, context, builder, array, values[0])
    index, sizes = [], cgutils.unpack_tuple(builder, member("shape"))
    given = cgutils.unpack_tuple(builder, values[1]) if several else values[1:2]
    for value, kind, size in zip(given, kinds[1] if several else kinds[1:2], sizes, strict=False):
        at = context.cast(builder, value, kind, types.intp)
        if from_end and kind.signed and getattr(kind, "literal_value", -1) < 0:
            at = builder.select(builder.icmp_signed("<", at, at.type(0)), builder.add(at, size), at)
        index.append(at)
    strides = [] if array.layout in "CF" else cgutils.unpack_tuple(builder, member("strides"))
    data = member("data")
    pointer = cgutils.get_item_pointer2(context, builder, data, sizes, strides, array.layout, index)
    return builder.bitcast(pointer, target.as_pointer())


def call_llvm(builder: Any, name: str, returns: Any, *values: Any, **options: Any) -> Any:
    """Call an LLVM intrinsic. A "{}" in its name stands for the first vector type of the call."""
    kinds = [value.type for value in values]
    if "{}" in name:
        vector = next(kind for kind in (returns, *kinds) if isinstance(kind, ir.VectorType))
        name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    signature = ir.FunctionType(returns, kinds)
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, values, **options)


def loop_hint(module: Any, name: str) -> Any:
    """LLVM metadata for the back edges of one loop."""
    hint = module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{name}")])
    identity = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    identity.operands = (identity, hint)  # LLVM wants a loop's metadata to start with itself
    return identity


@contextmanager
def rolled_loop(builder: Any, start: Any, stop: Any, step: Any) -> Iterator[Any]:
    """A do-while loop that LLVM may not unroll. Yields the index.

    Unrolling a body that fills the registers gains nothing, and multiplies compile time.
    """
    entry, body, end = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(start.type)
    yield index
    following = builder.add(index, step, flags=["nsw"])
    index.add_incoming(start, entry)
    index.add_incoming(following, builder.block)
    back = builder.cbranch(builder.icmp_signed("<", following, stop), body, end)
    back.set_metadata("llvm.loop", loop_hint(builder.module, "unroll.disable"))
    builder.position_at_end(end)


def _define_operator(
    symbol: Callable[..., Any], on_floats: Any, on_integers: Any, mask: bool
) -> None:
    @templates.infer_global(symbol)
    class Typing(templates.AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            vector = next((kind for kind in args if isinstance(kind, Vector)), None)
            if vector is None:
                return None
            return (Vector(types.boolean, vector.count) if mask else vector)(*args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second = operands(context, builder, signature.args, values)
        emit = on_integers if isinstance(first.type.element, ir.IntType) else on_floats
        return emit(builder, first, second)

    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *pair)(lower)


_B = ir.IRBuilder
_define_operator(operator.add, _B.fadd, _B.add, mask=False)
_define_operator(operator.sub, _B.fsub, _B.sub, mask=False)
_define_operator(operator.mul, _B.fmul, _B.mul, mask=False)
_define_operator(operator.truediv, _B.fdiv, _B.sdiv, mask=False)
_define_operator(operator.and_, None, _B.and_, mask=False)
_define_operator(operator.or_, None, _B.or_, mask=False)
for _symbol, _sign in (
    (operator.lt, "<"),
    (operator.gt, ">"),
    (operator.le, "<="),
    (operator.eq, "=="),
    (operator.ne, "!="),
):
    _define_operator(
        _symbol,
        lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b),
        lambda builder, a, b, sign=_sign: builder.icmp_signed(sign, a, b),
        mask=True,
    )


def lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Signature and code of an intrinsic that maps vectors, or scalars beside them, to one."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, *operands(context, builder, kinds, values))

    return next(kind for kind in kinds if isinstance(kind, Vector))(*kinds), lower


def halved(builder: Any, value: Any, combine: Callable[..., Any], lanes: int) -> Any:
    """Combine the two halves of a vector lane by lane, until that many lanes are left."""
    while (half := value.type.count // 2) >= lanes:
        halves = (shuffle(builder, value, value, range(i, i + half)) for i in (0, half))
        value = combine(builder, *halves)
    return value


def reduce_lanes(vector: Vector, combine: Callable[..., Any]) -> Any:
    """Signature and code of an intrinsic that combines all lanes, by a pairwise reduction."""

    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_element(halved(builder, values[0], combine, 1), INT32(0))

    return vector.dtype(vector), lower
