"""Lets a machine use the kernels that `streamer compile` made on another, if it has all their instructions.

It then compiles any further kernel for that other processor too. A vectorised sum's order depends on the
processor, and results must not depend on which kernels happened to be cached.
"""

import platform

import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target

from streamer.compiled import folders

_NOTE = "processor"


def note() -> None:
    """Say beside the kernels which processor they are for."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    folders.write(folders.paths()[0], _NOTE, f"{platform.machine()} {name} {features}".encode())


def adopt() -> None:
    """Take the noted processor, unless the user has named one, or the program has already used Numba."""
    config = numba.config
    is_chosen = config.CPU_NAME is not None or config.CPU_FEATURES is not None
    if is_chosen or "_toplevel_target_context" in vars(cpu_target):
        return
    if noted := folders.read(folders.paths()[0], _NOTE):
        machine, name, features = noted.decode().split(" ")
        if machine == platform.machine() and can_run(machine, name, features, get_host_cpu_features()):
            config.CPU_NAME = name
            config.CPU_FEATURES = features


def can_run(machine: str, name: str, features: str, own_features: str) -> bool:
    """Features are listed as LLVM does it: `+avx2,-avx512f`."""
    theirs = set(features.split(","))
    ours = set(own_features.split(","))
    if any(feature.startswith("+") for feature in theirs - ours):
        return False
    if name == "generic":
        return True
    # Any other name implies features, unless they are switched off. Only on x86 does LLVM list those we lack.
    return machine == "x86_64" and not any(feature.startswith("-") for feature in ours - theirs)
