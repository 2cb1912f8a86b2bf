import json

import numpy as np
import pytest

import zyxf
from benchmarks import accuracy, accuracy_table
from benchmarks.accuracy_cases import CASES, operand_sets
from zyxf.graph import scalar_ops


def test_every_float_op_has_a_case():
    x, used = np.ones(2, np.float32), set()
    for case in CASES.values():
        operands = [x] * len(operand_sets(x.dtype, 2)[case.operands])
        traced = zyxf.jit(lambda *xs, c=case: getattr(zyxf.lax, c.name)(*xs, *c.extra)).trace(*operands)
        nodes = traced.closed.graph.nodes
        used |= {nodes[0].primitive} if len(nodes) == 1 else set()
    ops = {op for op in vars(scalar_ops).values() if isinstance(op, scalar_ops.ScalarOp)}
    computing = {op for op in ops if "f" in op.kinds and not op.compares}
    assert computing - used == {scalar_ops.SELECT, scalar_ops.STOP_GRADIENT}


def test_errors_are_counted_in_ulps_of_the_exact_result():
    pairs = [(1 + 2**-22, 1), (1, 1 - 2**-25), (0, 2**-149), (np.inf, 1e39), (np.nan, np.nan)]
    wrong = [(np.nan, 1), (1, np.nan), (-0.0, 0), (3e38, np.inf)]
    actual, exact = np.array(pairs + wrong).T
    assert (
        accuracy.errors_in_ulps(actual.astype(np.float32), exact).tolist() == [2, 0.5, 1, 0, 0] + [np.inf] * 4
    )


def test_special_points_are_counted_apart():
    x = np.float32([4, 9, 0, np.inf, -1])
    row = accuracy.summarise(CASES["sqrt"], [x], np.float32([2 + 2**-22, 3, 0, 7, np.nan]))
    assert (row["ulps"], row["worst"]["operands"], row["special"], row["wrong"]) == (1, ["4.0"], 3, 1)


def test_runs_become_the_tables_of_a_page(tmp_path):
    with zyxf.config.override("device", "numpy"):
        errors = {"float32": accuracy.measure("zyxf", "float32", 2048)}
    assert [name for name, row in errors["float32"].items() if row["wrong"] or row["ulps"] > 300] == []
    run, page = tmp_path / "run.json", tmp_path / "page.md"
    run.write_text(
        json.dumps({"label": "A", "device": "B", "software": "C", "is_peer": False, "errors": errors})
    )
    page.write_text(f"before\n{accuracy_table.START}\nstale\n{accuracy_table.END}\nafter")
    accuracy.main(["--table", str(run), str(run), "--page", str(page)])
    text = page.read_text()
    assert text.startswith("before") and text.endswith("after") and "stale" not in text
    assert "`floor`, `ceil` | 0 | 0 |" in text
    with pytest.raises(ValueError, match="needs the lines"):
        accuracy_table.replaced("", [])
