"""Differences between rows of any numeric type and centres, as float32 vectors."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from metaseed.engine.jit.simd.intrinsics import emit_fma
from metaseed.engine.jit.simd.vector import INT32, Vector, address, broadcast, call_llvm

_FLOATS = Vector(types.float32)


@intrinsic
def difference(
    _: Any, rows: Any, at: Any, centers: Any, center_at: Any, factor: Any, scale: Any, count: Any
) -> Any:
    """`(rows[at] * factor - centers[center_at]) * scale` and the items after, in the centres' type.

    Only then is the result rounded to float32. Unless `count` is None, lanes from there on are
    zero, and their items are not read.
    """
    exact = Vector(centers.dtype, _FLOATS.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def loaded(at: int) -> Any:
            kinds, wanted = signature.args[at : at + 2], context.get_value_type(exact)
            stored = context.get_value_type(Vector(kinds[0].dtype, exact.count))
            pointer = address(context, builder, kinds, values[at : at + 2], stored)
            if isinstance(count, types.NoneType):
                value = builder.load(pointer, align=1)
            else:
                stop = broadcast(context, builder, values[6], count, Vector(types.int32))
                mask = builder.icmp_signed("<", stop.type(list(range(exact.count))), stop)
                arguments = pointer, INT32(1), mask, stored(None)  # alignment 1, and zeros
                value = call_llvm(builder, "masked.load.{}.p0", stored, *arguments)
            if not isinstance(kinds[0].dtype, types.Integer):
                return value
            return (builder.sitofp if kinds[0].dtype.signed else builder.uitofp)(value, wanted)

        factors = broadcast(context, builder, values[4], factor, exact)
        result = emit_fma(builder, loaded(0), factors, builder.fneg(loaded(2)))
        result = builder.fmul(result, broadcast(context, builder, values[5], scale, exact))
        return builder.fptrunc(result, context.get_value_type(_FLOATS))  # no-op for float32

    return _FLOATS(rows, at, centers, center_at, factor, scale, count), lower
