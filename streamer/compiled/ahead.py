"""Puts compiled kernels into one object file, under the symbols that `prebuilt` looks for."""

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from streamer.compiled import prebuilt
from streamer.compiled.kernels import Export, Kernel

#: Numba reads these when it is imported. Every x86 server since 2011 has x86-64-v2.
PORTABLE_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "x86-64-v2" if platform.machine() == "x86_64" else "generic",
    "NUMBA_CPU_FEATURES": "",
    "NUMBA_DISABLE_INTEL_SVML": "1",
}


@contextmanager
def recording() -> Iterator[dict[str, Any]]:
    """Numba's result for each kernel that Python calls meanwhile, by its symbol."""
    results: dict[str, Any] = {}

    def record(kernel: Kernel, *arguments: Any) -> Any:
        returned = kernel.dispatcher(*arguments)
        result = kernel.dispatcher.overloads[tuple(map(kernel.dispatcher.typeof_pyval, arguments))]
        _check_result(kernel, result)
        results[prebuilt.symbol_of(kernel.py_func, arguments)] = result
        return returned

    with patch.object(Kernel, "__call__", record):
        yield results


def object_code(results: dict[str, Any], exports: Iterable[Export]) -> bytes:
    """Position-independent code that needs only the C library."""
    import llvmlite.binding as llvm

    from streamer.compiled import jit

    results = results | {
        prebuilt.export_symbol(each.kernel.py_func): jit.compile_for(each.kernel.dispatcher, each.examples)
        for each in exports
    }
    module = llvm.parse_assembly("")
    for symbol, result in results.items():
        # Each keeps its own copy of what it calls, so that no two definitions meet.
        own = llvm.parse_bitcode(result.library._get_module_for_linking().as_bitcode())
        for value in (*own.functions, *own.global_variables):
            if value.name == result.fndesc.llvm_func_name:
                value.name = symbol
                value.linkage = "external"
            elif not value.is_declaration:
                value.linkage = "internal"
        module.triple, module.data_layout = own.triple, own.data_layout
        module.link_in(own)
    machine = llvm.Target.from_triple(module.triple).create_target_machine(
        cpu=os.environ["NUMBA_CPU_NAME"], opt=3, reloc="pic", codemodel="default"
    )
    # This drops the wrappers for Python, which nothing calls now.
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _check_result(kernel: Kernel, result: Any) -> None:
    """`prebuilt` knows a result's type only from the annotation."""
    annotated = kernel.py_func.__annotations__["return"]
    expected = {int: "int64", float: "float64", None: "none"}.get(annotated) or annotated.__name__
    if str(result.signature.return_type) != expected:
        raise TypeError(f"{kernel.py_func.__name__} returns {result.signature.return_type}, not {expected}")
