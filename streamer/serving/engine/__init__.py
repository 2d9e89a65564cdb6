"""The kernels that take a request from its bytes to its answer. Python and the C library both call them."""
