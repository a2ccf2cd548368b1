"""A code generator for our kernels alone; numba's own stays as it is for others.

numba optimises each function twice and makes machine code of it, and does so again in every
caller. Here a part stays as it was lowered, and each kernel is optimised once, with its parts.
"""

from types import SimpleNamespace
from typing import Any
import os
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

from metaseed.engine.jit.processor import CPU_FLAGS, CPU_NAME

V=os.environ.get("V","")
class _Library(JITCodeLibrary):
    def _entry_points(self) -> list[Any]:
        """The wrappers that Python calls. A part has none."""
        return [f for f in self._final_module.functions if f.name.startswith("_ZN7cpython")]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if not self._is_kernel:
            if "s" in V:
                passes, builder = self._codegen._module_pass_manager(opt=1, loop_vectorize=False)
                passes.run(self._final_module, builder)
            return
        if "i" in V:
          for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)

    _is_kernel = False
    def add_ir_module(self, module: Any) -> None:
        self._is_kernel |= module.name == "wrapper"
        super().add_ir_module(module)

    def _finalize_final_module(self) -> None:
        if self._is_kernel or self._compiled_object is not None:
            super()._finalize_final_module()
        else:
            self._finalized = True

    _compiled_object = None


class _Codegen(JITCPUCodegen):
    _library_class = _Library

    def _get_host_cpu_name(self) -> str:
        return CPU_NAME

    def _get_host_cpu_features(self) -> str:
        return CPU_FLAGS

    def set_env(self, name: str, environment: Any) -> None:
        if self._engine.get_global_value_address(name):  # a part has no machine code to hold one
            super().set_env(name, environment)


rtsys.initialize(cpu_target.target_context)  # or numba's runtime would be made by our generator


class Dispatcher(CPUDispatcher):
    targetdescr = SimpleNamespace(
        options=cpu_target.options,
        typing_context=cpu_target.typing_context,
        target_context=cpu_target.target_context.subtarget(
            _internal_codegen=_Codegen("metaseed"), cached_internal_func={}
        ),
    )
