from importlib import resources

import jax
import mujoco
from mujoco import mjx

from benchmarks.libraries.job import Job, Scale, normal

BALL_ON_A_FLOOR = """
<mujoco><worldbody>
  <geom type="plane" size="1 1 1"/>
  <body pos="0 0 0.099"><freejoint/><geom size="0.1"/></body>
</worldbody></mujoco>
"""
STEPS = 10


def prepare(scale: Scale) -> Job:
    humanoid = resources.files(mjx).joinpath("test_data/humanoid/humanoid.xml").read_text()
    what, text, count = scale(
        ("balls", BALL_ON_A_FLOOR, 4), ("humanoids", humanoid, 64), ("humanoids", humanoid, 4096)
    )
    model = mjx.put_model(mujoco.MjModel.from_xml_string(text))

    @jax.jit
    @jax.vmap
    def roll_out(velocity: jax.Array) -> dict:
        start = mjx.make_data(model).replace(qvel=velocity)
        end, _ = jax.lax.scan(lambda data, _: (mjx.step(model, data), None), start, length=STEPS)
        return {"position": end.qpos, "velocity": end.qvel}

    velocities = 0.1 * normal(count, model.nv)
    # A contact's solver stops early, so rounding changes its forces by more than itself.
    return Job(
        f"{STEPS} steps of {count} {what}", lambda: roll_out(velocities), tolerances={"velocity": 0.02}
    )
