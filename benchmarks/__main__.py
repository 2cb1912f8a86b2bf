"""`python -m benchmarks [names...] [--odd] [--json PATH]`"""

import os
import sys
import tempfile

with tempfile.TemporaryDirectory(prefix="zyxf-benchmarks-") as cache:
    # Every compile cache starts cold. The frameworks and drivers read these when they are imported.
    os.environ.update(
        ZYXF_CACHE_DIR=cache,
        POCL_KERNEL_CACHE="0",
        PYOPENCL_NO_CACHE="1",
        CUDA_CACHE_DISABLE="1",
        JAX_ENABLE_COMPILATION_CACHE="false",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    from benchmarks.report import main

    sys.exit(main())
