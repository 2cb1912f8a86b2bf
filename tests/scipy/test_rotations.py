"""Rotations agree with SciPy's, and have derivatives at the identity."""

import itertools

import jax.scipy.spatial.transform
import numpy as np
import pytest
from scipy.spatial import transform as reference

import zyxf
from tests.support import sample
from zyxf import numpy as jnp
from zyxf.scipy.spatial import transform
from zyxf.scipy.spatial.transform import Rotation

QUATS, VECTORS = sample((20, 4)), sample((20, 3), seed=1)
SEQUENCES = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]
USES = {
    "matrix": lambda r: r.from_quat(QUATS).as_matrix(),
    "from matrix": lambda r: r.from_matrix(r.from_quat(QUATS).as_matrix()).as_quat(True, scalar_first=True),
    "half turns": lambda r: r.from_matrix(np.diag([-1.0, 1, -1])).as_quat(True),
    "rotvec": lambda r: r.from_rotvec(100 * VECTORS, degrees=True).as_rotvec(),
    "small rotvec": lambda r: 1e4 * r.from_rotvec(1e-4 * VECTORS).as_rotvec(),
    "mrp": lambda r: r.from_mrp(VECTORS).as_mrp(),
    "product": lambda r: (r.from_quat(QUATS[0]) * r.from_mrp(VECTORS).inv())[2:].magnitude(),
    "apply": lambda r: r.from_quat(QUATS).apply(VECTORS[0], inverse=True),
    "apply one": lambda r: r.from_euler("Y", 0.3).apply(VECTORS),
    "mean": lambda r: r.from_quat(QUATS).mean(abs(VECTORS[:, 0])).as_matrix(),
    "joined": lambda r: r.concatenate([r.identity(), r.identity(2), r.from_quat(QUATS)]).as_matrix(),
}


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("name", USES)
def test_it_agrees_with_scipy(name, host):
    assert_close(USES[name](Rotation), USES[name](reference.Rotation))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", SEQUENCES + [seq.upper() for seq in SEQUENCES])
def test_euler_angles_agree_with_scipy_even_in_gimbal_lock(seq, host):
    locks = [0, np.pi] if seq[0] == seq[2] else [-np.pi / 2, np.pi / 2]
    angles = np.concatenate([VECTORS, [[0.3, lock, 0.5] for lock in locks]])
    ours, theirs = (r.from_euler(seq, angles) for r in (Rotation, reference.Rotation))
    assert_close(ours.as_matrix(), theirs.as_matrix())
    assert_close(ours.as_euler(seq), theirs.as_euler(seq))


def test_interpolation_agrees_with_scipy():
    knots, times = np.arange(20.0) ** 2, np.linspace(0, 361, 9)
    slerp = transform.Slerp.init(knots, Rotation.from_quat(QUATS))
    ours = zyxf.jit(lambda slerp, times: slerp(times).as_matrix())(slerp, times)
    assert_close(ours, reference.Slerp(knots, reference.Rotation.from_quat(QUATS))(times).as_matrix())


def test_the_derivative_at_the_identity(host):
    assert_close(
        zyxf.jacrev(lambda x: transform.Rotation.from_rotvec(x).as_rotvec())(jnp.zeros(3)), np.eye(3)
    )


def test_random_rotations_have_no_preferred_direction(host):
    assert abs(Rotation.random(zyxf.random.key(0), 4000).as_matrix().mean(0)).max() < 0.04


def test_it_has_the_members_of_jax():
    for name in transform.__all__:
        assert set(dir(getattr(transform, name))) >= {
            member for member in dir(getattr(jax.scipy.spatial.transform, name)) if member[0] != "_"
        }


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Rotation.from_quat(np.ones(3)), r"ends in \(4,\)"),
        (lambda: Rotation.from_euler("xY", np.ones(2)), "letters"),
        (lambda: Rotation.identity().as_euler("xxy"), "must differ"),
        (lambda: transform.Slerp.init(np.ones(3), Rotation.identity(2)), "a time for each"),
    ],
)
def test_bad_input_is_refused(use, message, host):
    with pytest.raises(ValueError, match=message):
        use()
