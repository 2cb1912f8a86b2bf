"""Turns runs of `benchmarks.accuracy` into the tables of docs/reference/accuracy.md."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

Run = dict[str, Any]
START, END = "<!-- The tables start here. -->", "<!-- The tables end here. -->"
_COMPACT = ("float64", "bfloat16", "float16")


def _ulps(run: Run, dtype: str, name: str) -> str:
    """Rounded up, since it is a bound, apart from the reference's own error."""
    if dtype not in run["errors"]:
        return "-"
    ulps = run["errors"][dtype][name]["ulps"]
    if ulps >= 1e5:
        return "∞" if math.isinf(ulps) else f"{ulps:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{math.ceil(ulps):,}" if ulps >= 10 else f"{math.ceil(ulps * 10 - 0.01) / 10:g}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "--:") -> str:
    rule = "|---|" + f"{alignment}|" * (len(headings) - 1)
    return "\n".join([f"| {' | '.join(headings)} |", rule, *(f"| {' | '.join(row)} |" for row in rows)])


def _spelled(label: str) -> str:
    name, _, detail = label.partition(", ")
    return f"`{name}` ({detail})" if detail else f"`{name}`"


def _errors(runs: Sequence[Run], dtypes: Sequence[str]) -> str:
    """Functions with equal figures share a row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in runs[0]["errors"]["float32"]:
        cells = tuple(" / ".join(_ulps(run, dtype, name) for dtype in dtypes) for run in runs)
        rows.setdefault(cells, []).append(_spelled(name))
    headings = ["Function", *(run["label"] for run in runs)]
    return _table(headings, ([", ".join(names), *cells] for cells, names in rows.items()))


def _wrong(run: Run, dtype: str) -> str:
    if dtype not in run["errors"]:
        return "-"
    found = run["errors"][dtype].items()
    return ", ".join(f"{_spelled(name)} {row['wrong']:,}" for name, row in found if row["wrong"]) or "None"


def tables(runs: Sequence[Run]) -> str:
    machines = ([run["label"], run["device"], run["software"]] for run in runs)
    dtypes = ("float32", *_COMPACT)
    wrong = ([run["label"], *(_wrong(run, dtype) for dtype in dtypes)] for run in runs if not run["is_peer"])
    return "\n\n".join(
        [
            _table(["Column", "Device", "Software"], machines, "---"),
            "### float32",
            _errors(runs, ["float32"]),
            f"### {' / '.join(_COMPACT)}",
            _errors(runs, _COMPACT),
            "### Special points that are wrong",
            _table(["Column", *dtypes], wrong, "---"),
        ]
    )


def replaced(page: str, runs: Sequence[Run]) -> str:
    if START not in page or END not in page:
        raise ValueError(f"The page needs the lines {START} and {END}")
    return f"{page.partition(START)[0]}{START}\n\n{tables(runs)}\n\n{END}{page.partition(END)[2]}"
