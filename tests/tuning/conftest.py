import pytest

import zyxf
from zyxf.tuning.bench import Trial


@pytest.fixture
def device():
    if zyxf.devices()[0].backend == "numpy":
        pytest.skip("the numpy device has no kernels to tune")
    return zyxf.devices()[0]


@pytest.fixture
def clock(monkeypatch, tmp_path, device):
    """Trials run, but take the time that `clock.seconds` gives for their plan. The cache is empty."""

    class Clock:
        @staticmethod
        def seconds(plan):
            return 1.0

    def seconds(trial, runs):
        trial.run()
        trial._bench.measurements += 1
        return Clock.seconds(trial._plan)

    monkeypatch.setattr(Trial, "seconds", seconds)
    with zyxf.config.override("cache_dir", tmp_path), zyxf.config.override("autotune_seconds", 600):
        yield Clock
