"""The first three joints of a UR5 arm, which must turn to three given angles."""

import math

import numpy as np

from tiers.spaces.goals import Goal
from tiers.tasks.robots.robot import Robot, mujoco

SHOULDER_HEIGHT, UPPER_ARM, FOREARM = 0.089, 0.425, 0.392
_NEAR = math.radians(10)

# With all angles 0 the arm lies along x. A negative lift or elbow angle raises it.
_MODEL = f"""
<mujoco model="ur5">
  <compiler angle="radian"/>
  <option timestep="0.002"/>
  <default>
    <joint damping="10" axis="0 1 0" range="{-2 * math.pi} {2 * math.pi}"/>
    <geom type="capsule" conaffinity="0" rgba="0.55 0.6 0.68 1"/>
    <velocity kv="10" forcerange="-150 150" ctrlrange="-3.15 3.15"/>
  </default>
  <worldbody>
    <light pos="1 -1 3" dir="-1 1 -3" directional="true"/>
    <geom name="floor" type="plane" size="4 4 1" conaffinity="1" rgba="0.8 0.8 0.77 1"/>
    <body name="shoulder" pos="0 0 {SHOULDER_HEIGHT}">
      <joint name="pan" axis="0 0 1"/>
      <geom type="cylinder" size="0.06 0.085" mass="3.7" contype="0" rgba="0.25 0.3 0.36 1"/>
      <body name="upper_arm">
        <joint name="lift"/>
        <geom fromto="0 0 0 {UPPER_ARM} 0 0" size="0.045" mass="8.393"/>
        <body name="forearm" pos="{UPPER_ARM} 0 0">
          <joint name="elbow"/>
          <geom fromto="0 0 0 {FOREARM} 0 0" size="0.035" mass="2.275"/>
          <site name="wrist" pos="{FOREARM} 0 0" size="0.04" rgba="0.25 0.3 0.36 1"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="pan"/>
    <velocity joint="lift" ctrlrange="-5 5"/>
    <velocity joint="elbow"/>
  </actuator>
</mujoco>
"""


class UR5Reacher(Robot):
    goal_space = Goal(tolerance=_NEAR, angles=(0, 1, 2))
    subgoal_space = Goal(
        key="observation",
        low=(*[-2 * math.pi] * 3, -4, -4, -4),
        high=(*[2 * math.pi] * 3, 4, 4, 4),
        tolerance=(_NEAR, _NEAR, _NEAR, 2, 2, 2),
        angles=(0, 1, 2),
    )
    marker_radius = 0.07
    camera = {"lookat": (0, 0, 0.15), "distance": 2.4, "azimuth": 135, "elevation": -35}  # noqa: RUF012

    def __init__(self, integrator: str = "euler", render_mode: str | None = None) -> None:
        super().__init__(mujoco.MjSpec.from_string(_MODEL), integrator, render_mode)

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        start = self.np_random.uniform(-1, 1, 3) * (math.pi / 8, 0.005, 0.005)
        while True:
            goal = self.np_random.uniform((-1, -1 / 4, -1 / 4), (1, 0, 1 / 4)) * math.pi
            elbow, wrist = self.points(goal)
            if abs(goal[0]) > math.pi / 4 and elbow[2] > 0.05 and wrist[2] > 0.15:
                return start, goal

    def points(self, goal: np.ndarray) -> list[np.ndarray]:
        """Where elbow and wrist are at those angles."""
        pan, lift, elbow = goal[:3]

        def along(pitch: float) -> np.ndarray:
            flat = math.cos(pitch)
            return np.array([flat * math.cos(pan), flat * math.sin(pan), -math.sin(pitch)])

        joint = UPPER_ARM * along(lift) + (0, 0, SHOULDER_HEIGHT)
        return [joint, joint + FOREARM * along(lift + elbow)]
