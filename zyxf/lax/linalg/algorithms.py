"""The algorithms that JAX lets a factorisation ask for. zyxf has LAPACK's, and refuses the others."""

import enum


class EigImplementation(enum.Enum):
    """A library for `eig`. Only `LAPACK` is supported."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class EighImplementation(enum.Enum):
    """An algorithm for `eigh`. Only `QR`, which is JAX's name for LAPACK's `syevd`, is supported."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class SvdAlgorithm(enum.Enum):
    """An algorithm for `svd`. Only `DEFAULT` and `DIVIDE_AND_CONQUER`, which are the same, are supported."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"
    DIVIDE_AND_CONQUER = "divide_and_conquer"


def unless_lapack(choice: enum.Enum | None) -> enum.Enum | None:
    """None for a choice that LAPACK's routine meets."""
    met = (
        EigImplementation.LAPACK,
        EighImplementation.QR,
        SvdAlgorithm.DEFAULT,
        SvdAlgorithm.DIVIDE_AND_CONQUER,
    )
    return None if choice in met else choice
