"""The programs of `python -m zyxf check` that are small enough for a simulated GPU."""

from zyxf.check.catalogue import SMALL as PROGRAMS
from zyxf.check.program import CheckProgram, compare, whole

__all__ = ["PROGRAMS", "CheckProgram", "check_program", "whole"]


def check_program(name, device, programs=PROGRAMS):
    """Compares a program with the evaluator, and returns its kernels."""
    return compare(programs[name], device)
