"""numba's nopython pipeline without the passes that kernels do not need."""

import operator
from typing import Any

from numba import types
from numba.core import compiler, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic

from metaseed.engine.jit.compiler.lowering import KernelLower

# They serve closures, `with`, array expressions and reference counting.
_UNUSED_PASSES = {
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
}


def _extremum(is_better: Any) -> Any:
    """`min` or `max` of scalars as a select instruction; numba would compile a function."""

    @intrinsic
    def choose(typing: Any, *kinds: Any) -> Any:
        common = typing.unify_types(*map(types.unliteral, kinds))

        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            compare = context.get_function(is_better, types.boolean(common, common))
            best, *others = (
                context.cast(builder, builder.extract_value(values[0], i), kind, common)
                for i, kind in enumerate(kinds)
            )
            for other in others:
                best = builder.select(compare(builder, (other, best)), other, best)
            return best

        return common(types.StarArgTuple.from_types(kinds)), lower

    return choose


_INLINE_BUILTINS = {"min": _extremum(operator.lt), "max": _extremum(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _InlineMinMax(FunctionPass):
    _name = "metaseed_inline_min_max"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for source in (each.value for each in block.find_insts(ir.Assign)):
                if isinstance(source, ir.Global) and (source.value is min or source.value is max):
                    source.value = _INLINE_BUILTINS[source.value.__name__]
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "metaseed_lowering"
    lowering_class = KernelLower


class Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_InlineMinMax, untyped_passes.IRProcessing)
        pipeline.passes = [
            (_Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
            if step not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]
