"""The scorer as a C library: the kernels that only C calls, its header and glue, and its build."""
