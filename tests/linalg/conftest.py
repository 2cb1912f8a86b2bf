import pytest

import zyxf


@pytest.fixture
def on_the_evaluator():
    """For sweeps of rules that do not depend on lowering. Every loop would cost a compile."""
    with zyxf.config.override("device", "numpy"):
        yield
