"""Every workload, by family."""

from collections import Counter

from benchmarks.wide.linalg import LINALG
from benchmarks.wide.loops import LOOPS
from benchmarks.wide.models import MODELS
from benchmarks.wide.primitives import PRIMITIVES
from benchmarks.workloads import WORKLOADS

_WIDE = {"models": MODELS, "linalg": LINALG, "primitives": PRIMITIVES, "loops": LOOPS}
FAMILIES = {"tuned": WORKLOADS, **_WIDE}
PROGRAMS = {name: workload for family in FAMILIES.values() for name, workload in family.items()}
# The words of a command line that stand for several workloads.
GROUPS = {**FAMILIES, "wide": [name for family in _WIDE.values() for name in family], "all": PROGRAMS}
_MEMBERSHIPS = Counter(name for family in FAMILIES.values() for name in family)
SHARED = {name for name, count in _MEMBERSHIPS.items() if count > 1}
