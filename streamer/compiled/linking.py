"""Compiles helpers, which only kernels call, with less work than Numba would spend on them.

Numba optimises each helper, with all that it calls, and makes machine code of it. Then it links the helper
into its caller and does both again. Only the kernel's copy ever runs, so here a helper is merely kept for
linking.

Numba also compiles a helper anew for each caller whose options differ in any way, and a helper inherits some
of them, so all that an inlined helper calls would be inlined too. Here a helper has its own options only.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.targetconfig import ConfigStack
from numba.core.typing.templates import infer, infer_global, make_overload_template


def register_helper(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """In place of Numba's `register_jitable`."""
    options = options | {"nopython": True, "no_cpython_wrapper": True}
    # A vectorised helper is optimised by itself, so that its sums have one order in every kernel.
    if "fastmath" not in options:
        options["pipeline_class"] = _HelperCompiler
    usual = make_overload_template(function, lambda *_, **__: function, options, strict=False, inline="never")

    class Template(usual):  # type: ignore[misc, valid-type]
        def _get_impl(self, arguments: Any, keywords: Any) -> Any:
            # Numba inherits from the flags on top of this stack, and files the compiled helper under them.
            with ConfigStack().enter(_flags_to_inherit()):
                return super()._get_impl(arguments, keywords)

    infer(Template)
    infer_global(function, types.Function(Template))


def _flags_to_inherit() -> Any:
    """Only the freedom to reorder sums, without which a caller's loop could not be vectorised."""
    flags = Flags()
    if caller := ConfigStack.top_or_none():
        flags.fastmath = caller.fastmath
    return flags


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


class _HelperCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LibraryForLinking(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
