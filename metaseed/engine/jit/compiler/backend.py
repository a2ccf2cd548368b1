"""A code generator for our kernels alone; numba's own stays as it is for others.

numba optimises each function twice and makes machine code of it, and does so again in every
caller. Here a part stays as it was lowered, and each kernel is optimised once, with its parts.
This leans on numba's private parts: where they have changed, importing it fails.
"""

import copy
import gc
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.types import Type

from metaseed.engine.jit.processor import target

# What is replaced or called below, and would otherwise be missed only in the middle of a fit.
attrgetter("_optimize_functions", "_optimize_final_module", "_finalize_final_module")(
    JITCodeLibrary
)
attrgetter("_get_host_cpu_name", "_get_host_cpu_features")(JITCPUCodegen)
attrgetter("_module_pass_manager")(JITCPUCodegen)


class _Library(JITCodeLibrary):
    _is_part = False
    _linking_libraries: list[Any]

    def add_ir_module(self, module: Any) -> None:
        self._is_part = module.name != "wrapper"  # which comes last, where Python is to call
        if not self._is_part:  # it only unpacks arguments, once a call
            for wrapper in (each for each in module.functions if each.blocks):
                wrapper.attributes.add("noinline")
                wrapper.attributes.add("optnone")
        super().add_ir_module(module)

    def finalize(self) -> None:
        """A kernel links each of its parts once; numba would copy them from caller to caller."""
        direct = self._linking_libraries
        parts = [each for part in direct for each in (part, *getattr(part, "callees", []))]
        # Each after all its callers: the linker drops what nothing calls yet.
        self.callees = [*dict.fromkeys(parts[::-1])][::-1]
        self._linking_libraries = [] if self._is_part else self.callees
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if self._is_part:
            return
        for function in self._final_module.functions:
            # So that LLVM may drop what a part never reads of its arrays' seven fields.
            if not function.is_declaration and function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        made = self._codegen._module_pass_manager()
        passes, *builder = made if isinstance(made, tuple) else [made]  # numba 0.61 has no builder
        passes.run(self._final_module, *builder)

    def _finalize_final_module(self) -> None:
        if self._is_part:
            self._finalized = True
        else:
            super()._finalize_final_module()


class _Codegen(JITCPUCodegen):
    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return target()[0]

    def _get_host_cpu_features(self) -> str:
        return target()[1]

    def set_env(self, name: str, environment: Any) -> None:
        if self._engine.get_global_value_address(name):  # a part has no machine code to hold one
            super().set_env(name, environment)


rtsys.initialize(cpu_target.target_context)  # or our generator would make the runtime for all


def _remembering(shared: Any) -> Any:
    """numba's typing context, but for its search through every template at each `+`."""
    anew, context = shared.resolve_function_type, copy.copy(shared)
    known = cache(lambda function, given: anew(function, given, {}))

    def resolve(function: Any, given: Any, named: Any) -> Any:
        if named or not all(isinstance(each, Type) for each in given):
            return anew(function, given, named)
        return known(function, tuple(given))

    context.resolve_function_type = resolve
    return context


_TYPING = _remembering(cpu_target.typing_context)


class Dispatcher(CPUDispatcher):
    targetdescr = SimpleNamespace(
        options=cpu_target.options,
        typing_context=_TYPING,
        target_context=cpu_target.target_context.subtarget(
            _internal_codegen=_Codegen("metaseed"), cached_internal_func={}, typing_context=_TYPING
        ),
    )

    def compile(self, signature: Any) -> Any:
        """With the garbage collector paused, which would take a tenth of the time."""
        with global_compiler_lock:
            was_on = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if was_on:
                    gc.enable()
