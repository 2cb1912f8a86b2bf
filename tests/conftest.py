import os

# JAX is the oracle. It stays on the CPU, so that it leaves the GPU and its memory to zyxf.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="run the tests on this device: cuda, opencl or numpy, with an optional :index"
    )


def pytest_configure(config):
    import zyxf

    if config.getoption("device"):
        os.environ["ZYXF_DEVICE"] = config.getoption("device")
        zyxf.config.update("device", config.getoption("device"))
