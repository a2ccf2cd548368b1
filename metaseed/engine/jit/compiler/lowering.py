"""Shorter LLVM IR than numba's for what kernels use most: indexing, tuples and ranges.

It runs no faster, but compile time grows with the length of the IR. Indices are never checked.
"""

import operator
from collections import Counter
from typing import Any

from llvmlite.ir import InsertValue, IRBuilder, PhiInstr
from numba import types
from numba.core import cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.lowering import Lower

from metaseed.engine.jit.simd.vector import address, field, loop_hint


class _Builder(IRBuilder):
    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        """Fold `extractvalue` of an `insertvalue` into the value that was inserted."""
        path = [*index] if isinstance(index, list | tuple) else [index]
        while type(aggregate) is InsertValue and len(path) == len(aggregate.indices) == 1:
            if aggregate.indices[0] == path[0]:
                return aggregate.value
            aggregate = aggregate.aggregate
        return super().extract_value(aggregate, index, name)


def _drop_unused_inserts(function: Any) -> None:
    """Dead code elimination, for `insertvalue` instructions."""

    def operands(step: Any) -> Any:
        return [value for value, _ in step.incomings] if type(step) is PhiInstr else step.operands

    steps = [step for block in function.blocks for step in block.instructions]
    pending = [v for step in steps if type(step) is not InsertValue for v in operands(step)]
    read = set()
    for value in pending:
        if type(value) is InsertValue and value not in read:
            read.add(value)
            pending += value.operands
    for block in function.blocks:
        block.instructions = [
            s for s in block.instructions if type(s) is not InsertValue or s in read
        ]


def _start_range(builder: Any, given: Any, iterator: Any) -> Any:
    """numba's range iterator, with the remaining trip count. A step of zero is not caught."""
    start, stop, step = cgutils.unpack_tuple(builder, given, 3)
    zero, one = step.type(0), step.type(1)
    ascending = builder.icmp_signed(">", step, zero)
    span = builder.select(ascending, builder.sub(stop, start), builder.sub(start, stop))
    stride = builder.select(ascending, step, builder.neg(step))
    trip_count = builder.add(builder.udiv(builder.sub(span, one), stride), one)
    trip_count = builder.select(builder.icmp_signed(">", span, zero), trip_count, zero)
    at, remaining = (cgutils.alloca_once_value(builder, each) for each in (start, trip_count))
    return cgutils.make_anonymous_struct(builder, [at, stop, step, remaining], iterator)


def _next_in_range(builder: Any, iterator: Any) -> Any:
    at, step, trip_count = (builder.extract_value(iterator, place) for place in (0, 2, 3))
    value, remaining = builder.load(at), builder.load(trip_count)
    builder.store(builder.add(value, step), at)
    builder.store(builder.sub(remaining, remaining.type(1), flags=["nsw"]), trip_count)
    is_valid = builder.icmp_signed(">", remaining, remaining.type(0))
    return cgutils.make_anonymous_struct(builder, [value, is_valid])


class KernelLower(Lower):
    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder.__class__ = _Builder

    def _find_singly_assigned_variable(self) -> None:
        """Keep more variables in SSA form: numba loads a whole struct to read one field."""
        super()._find_singly_assigned_variable()
        blocks, (uses, definitions) = self.blocks, compute_use_defs(self.blocks)
        counts = Counter(s.target.name for b in blocks.values() for s in b.find_insts(ir.Assign))
        defined_in = {name: at for at, names in definitions.items() for name in names}
        dominators = compute_cfg_from_blocks(blocks).dominators()
        undominated = {
            name
            for at, names in uses.items()
            for name in names
            if not (defined_in.get(name, at) < at and defined_in[name] in dominators.get(at, ()))
        }
        self._singly_assigned_vars |= {name for name in counts if counts[name] == 1} - undominated

    def _item(self, array: Any, index: Any) -> Any:
        """The element's address, if the index selects one scalar of an array; otherwise None."""
        kinds = self.typeof(array.name), self.typeof(index.name)
        axes = kinds[1] if isinstance(kinds[1], types.BaseTuple) else kinds[1:]
        if not (isinstance(kinds[0], types.Array) and len(axes) == kinds[0].ndim):
            return None
        if not all(isinstance(axis, types.Integer) for axis in axes):
            return None
        values = self.loadvar(array.name), self.loadvar(index.name)
        stored = self.context.get_data_type(kinds[0].dtype)
        return address(self.context, self.builder, kinds, values, stored, from_end=True)

    def lower_getitem(self, kind: Any, expression: Any, array: Any, index: Any, typed: Any) -> Any:
        if (pointer := self._item(array, index)) is None:
            return super().lower_getitem(kind, expression, array, index, typed)
        value = self.context.unpack_value(self.builder, typed.return_type, pointer)
        return self.context.cast(self.builder, value, typed.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, typed: Any) -> Any:
        if (pointer := self._item(array, index)) is None:
            return super().lower_setitem(array, index, value, typed)
        given, dtype = self._cast_var(value, typed.args[2]), self.typeof(array.name).dtype
        stored = self.context.cast(self.builder, given, typed.args[2], dtype)
        return self.context.pack_value(self.builder, dtype, stored, pointer)

    def lower_binop(self, kind: Any, expression: Any, symbol: Any) -> Any:
        typed = self.fndesc.calltypes[expression]
        sides = expression.lhs, expression.rhs
        if symbol is operator.pow and expression.static_rhs == 2:  # or numba compiles a loop for it
            sides, own = (expression.lhs, expression.lhs), typed.return_type
            function, typed = operator.mul, own(own, own)
        else:
            typing = self.context.typing_context
            function = typing.resolve_value_type(symbol)
            typed = typing.resolve_function_type(function, typed.args, {})
        values = [*map(self._cast_var, sides, typed.args)]
        result = self.context.get_function(function, typed)(self.builder, values)
        return self.context.cast(self.builder, result, typed.return_type, kind)

    def lower_function_body(self) -> Any:
        """Loops of unknown length are not unrolled: that only makes more code."""
        tail = super().lower_function_body()
        for loop in compute_cfg_from_blocks(self.blocks).loops().values():
            hint, start = loop_hint(self.module, "unroll.runtime.disable"), self.blkmap[loop.header]
            for block in self.function.blocks:
                if block.terminator and start in block.terminator.operands:
                    block.terminator.set_metadata("llvm.loop", hint)
        _drop_unused_inserts(self.function)
        return tail

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        if expression.op == "getattr" and expression.attr == "shape":
            array, name = self.typeof(expression.value.name), expression.value.name
            return field(self.context, self.builder, array, self.loadvar(name), "shape")
        if expression.op in ("getiter", "iternext"):
            given, value = self.typeof(expression.value.name), self.loadvar(expression.value.name)
            if isinstance(given, types.RangeType):
                return _start_range(self.builder, value, self.context.get_value_type(kind))
            if isinstance(given, types.RangeIteratorType):
                return _next_in_range(self.builder, value)
        return super().lower_expr(kind, expression)
