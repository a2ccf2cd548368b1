"""A code generator for our kernels alone; other users of numba keep the default one.

numba optimises each function twice and emits machine code for it, then repeats that in every
caller. Here a subroutine (`compiling.part`) stays unoptimised LLVM IR, and each kernel is linked
with its subroutines and optimised once, as in link-time optimisation.
"""

import copy
import gc
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.types import Type

from metaseed.engine.jit.processor import target


class _Library(JITCodeLibrary):
    _is_subroutine = False
    _linking_libraries: list[Any]

    def add_ir_module(self, module: Any) -> None:
        self._is_subroutine = (
            module.name != "wrapper"
        )  # a kernel's last module is its Python wrapper
        if not self._is_subroutine:  # it only unpacks arguments, once a call
            for wrapper in (each for each in module.functions if each.blocks):
                wrapper.attributes.add("noinline")
                wrapper.attributes.add("optnone")
        super().add_ir_module(module)

    def finalize(self) -> None:
        """Link each subroutine into a kernel once; numba would copy them from caller to caller."""
        direct = self._linking_libraries
        parts = [each for part in direct for each in (part, *getattr(part, "callees", []))]
        # In topological order, callers first: the linker drops functions that have no caller yet.
        self.callees = [*dict.fromkeys(parts[::-1])][::-1]
        self._linking_libraries = [] if self._is_subroutine else self.callees
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if self._is_subroutine:
            return
        for function in self._final_module.functions:
            # Internal linkage lets LLVM drop unused arguments; each array is passed as seven.
            if not function.is_declaration and function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        manager = self._codegen._module_pass_manager()
        passes, *builder = (
            manager if isinstance(manager, tuple) else [manager]
        )  # alone in numba 0.61
        passes.run(self._final_module, *builder)

    def _finalize_final_module(self) -> None:
        if self._is_subroutine:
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
        if self._engine.get_global_value_address(
            name
        ):  # a subroutine has no machine code of its own
            super().set_env(name, environment)


rtsys.initialize(cpu_target.target_context)  # or our generator would build the shared runtime


def _memoized(shared: Any) -> Any:
    """A copy of numba's typing context that memoises overload resolution."""
    uncached, context = shared.resolve_function_type, copy.copy(shared)
    cached = cache(lambda function, args: uncached(function, args, {}))

    def resolve(function: Any, args: Any, kwargs: Any) -> Any:
        if kwargs or not all(isinstance(each, Type) for each in args):
            return uncached(function, args, kwargs)
        return cached(function, tuple(args))

    context.resolve_function_type = resolve
    return context


_TYPING = _memoized(cpu_target.typing_context)


class Dispatcher(CPUDispatcher):
    targetdescr = SimpleNamespace(
        options=cpu_target.options,
        typing_context=_TYPING,
        target_context=cpu_target.target_context.subtarget(
            _internal_codegen=_Codegen("metaseed"), cached_internal_func={}, typing_context=_TYPING
        ),
    )

    def compile(self, signature: Any) -> Any:
        """Compile with the garbage collector paused; it would take a tenth of the time."""
        with global_compiler_lock:
            was_enabled = gc.isenabled()
            gc.disable()
            try:
                return super().compile(signature)
            finally:
                if was_enabled:
                    gc.enable()
