"""Every private use of Numba and llvmlite. No other module imports either."""
