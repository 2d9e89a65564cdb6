"""Every private use of Numba and llvmlite. Other modules need only the decorators in `kernels`."""
