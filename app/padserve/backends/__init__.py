"""The kernels that run plans, and how one is chosen."""
