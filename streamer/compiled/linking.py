"""A Numba compiler for helpers, which only kernels call.

Numba optimises each helper, with all that it calls, and makes machine code of it. Then it links the helper
into its caller and does both again. Only the kernel's copy ever runs, so here a helper is merely kept for
linking. That takes about a third off the first start.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LibraryForLinking(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """The kernel that it is linked into will be optimised as a whole."""

    def _finalize_final_module(self) -> None:
        # Numba keeps this copy, and gives it to each caller.
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                # LLVM makes no machine code for a function that is said to be defined elsewhere.
                function.linkage = "available_externally"
        super()._finalize_final_module()


class HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LibraryForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
