"""Renders arrays as text, with their statistics, and as HTML"""

import treescope

from benchmarks.libraries.job import labels, normal


def run() -> dict:
    tree = {"weights": normal(20, 30), "labels": labels(200, classes=5)}
    with treescope.active_autovisualizer.set_scoped(treescope.ArrayAutovisualizer()):
        page = treescope.render_to_html(tree, compressed=False)
    return {
        "text": list(treescope.render_to_text(tree).encode()),
        "pictures": page.count("arrayviz_container"),
    }
