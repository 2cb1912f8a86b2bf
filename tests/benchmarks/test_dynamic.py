import pytest

import zyxf
from benchmarks import dynamic
from benchmarks.inputs import Setting
from benchmarks.workloads import WORKLOADS
from zyxf.graph.sizing import graph_sizes


@pytest.mark.parametrize("case", dynamic.CASES)
def test_each_case_traces_with_its_named_sizes(case):
    program, axes = WORKLOADS[case.partition(":")[0]](zyxf, Setting(False, False)), dynamic.CASES[case]
    likes = zyxf.tree.map(
        lambda x: zyxf.ShapeDtypeStruct(x.shape, getattr(x, "dtype", "int32")), program.inputs
    )
    graph = zyxf.jit(program.function, dynamic_axes=axes).trace(*likes).closed.graph
    assert {size.name for size in graph_sizes(graph)} == set(zyxf.tree.leaves(axes))


def test_the_command_prints_a_row_for_each_case(host, capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.measure.SECONDS_PER_SIDE", 0.001)
    dynamic.main(["dispatch"])
    name, *_, difference = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, float(difference)) == ("dispatch", 0)
