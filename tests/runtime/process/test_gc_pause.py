import gc

import pytest

from zyxf.runtime.process.gc_pause import rare_collections


@pytest.fixture(autouse=True)
def thresholds():
    before = gc.get_threshold()
    gc.set_threshold(500, 7, 9)
    yield
    gc.set_threshold(*before)


def test_the_thresholds_come_back_after_nested_blocks_and_an_error():
    before = gc.get_threshold()
    with pytest.raises(KeyError), rare_collections():
        with rare_collections():
            raised = gc.get_threshold()
        assert gc.get_threshold() == raised > before
        raise KeyError
    assert gc.get_threshold() == before


def test_the_users_own_setting_is_kept():
    with rare_collections():
        gc.set_threshold(0)
    with rare_collections():
        assert gc.get_threshold()[0] == 0
    assert gc.get_threshold()[0] == 0
