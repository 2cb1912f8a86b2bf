"""A diagram in Graphviz's language."""

from collections import defaultdict
from collections.abc import Iterator

from zyxf.debug.drawing.diagram import Diagram, Op
from zyxf.debug.drawing.fused import fused_diagram
from zyxf.debug.drawing.outline import Outline
from zyxf.debug.drawing.phases import evaluated_diagram
from zyxf.debug.drawing.subject import Subject
from zyxf.text import counted, printable

# Graphviz refuses a string of over 16 KB, and a node that is very wide.
_LONGEST_LINE = 200
_MOST_TYPES = 12
_BOX_STYLES = {
    "kernel": 'style="rounded,filled"; fillcolor="#eef3fb"; color="#7c9bd0"',
    "body": 'style="rounded,dashed"; color="#8a8f98"',
}
_END_STYLE = 'fillcolor="#dcf3e4", color="#3f8f5b"'
_STORED_STYLE = 'fillcolor="#ffe3a8", color="#b87400", penwidth=2'


def dot_text(subject: Subject) -> str:
    device = subject.executable.device
    if subject.report is None:
        diagram = evaluated_diagram(subject, subject.phases[-1])
        summary = "no kernels, and every value is stored"
    else:
        diagram = fused_diagram(subject, Outline(subject.report))
        summary = counted(len(subject.executable.kernels), "kernel")
    lines = [
        f'graph [label={_quoted(subject.name, f"on {device}: {summary}")}, labelloc=t, fontname="Helvetica", '
        "ranksep=0.3];",
        'node [shape=box, style="rounded,filled", fillcolor=white, color="#8a8f98", fontname="Helvetica", '
        "fontsize=11, height=0.4];",
        'edge [color="#5b6470", arrowsize=0.7];',
        *_declarations(diagram),
        *(f"n{operand} -> n{number};" for number, op in enumerate(diagram.ops) for operand in op.operands),
    ]
    return "\n".join(["digraph zyxf {", *(f"  {line}" for line in lines), "}", ""])


def _declarations(diagram: Diagram) -> Iterator[str]:
    ops, boxes = defaultdict(list), defaultdict(list)
    for number, op in enumerate(diagram.ops):
        ops[op.box].append(f"n{number} [{_attributes(op)}];")
    for number, box in enumerate(diagram.boxes):
        boxes[box.parent].append(number)

    def within(parent: int | None) -> Iterator[str]:
        yield from ops[parent]
        for number in boxes[parent]:
            box = diagram.boxes[number]
            label = box.label + f" and {len(box.steps) - 1} more" * (len(box.steps) > 1)
            yield f"subgraph cluster_{number} {{"
            yield f"  label={_quoted(label)}; labeljust=l; fontsize=11; {_BOX_STYLES[box.kind]};"
            yield from (f"  {line}" for line in within(number))
            yield "}"

    return within(None)


def _attributes(op: Op) -> str:
    types = op.types[:_MOST_TYPES] + [f"and {len(op.types) - _MOST_TYPES} more"] * (
        len(op.types) > _MOST_TYPES
    )
    if op.stored is not None:
        return f"label={_quoted(op.label, *types, 'stored')}, {_STORED_STYLE}"
    return f"label={_quoted(op.label, *types)}" + f", {_END_STYLE}" * (op.kind != "op")


def _quoted(*lines: str) -> str:
    """Graphviz acts on backslashes and on HTML's entities, even in a plain label."""
    shown = (
        line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…" for line in map(printable, lines)
    )
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(escaped) + '"'
