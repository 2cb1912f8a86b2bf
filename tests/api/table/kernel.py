"""Users' kernels. JAX has none of these names, so they have tests of their own."""

from tests.api.rows import TABLE

kernel = TABLE.module("kernel")
kernel.covered("kernel/test_errors.py", "InvalidKernel")
kernel.covered("kernel/test_builder.py", "Builder Kernel define")
kernel.covered("kernel/test_templates.py", "from_template")
kernel.covered("kernel/test_registered_kernels.py", "register")
