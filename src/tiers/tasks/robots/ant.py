"""Gymnasium's ant, weakened and slowed as Levy et al. have it, in an arena or in four rooms."""

from importlib.resources import files
from typing import Any

import numpy as np

from tiers.spaces.goals import Goal
from tiers.tasks.robots.robot import Robot, mujoco

_STANDING = (0.55, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1)  # Height, attitude, hips and ankles.
_WALL_HEIGHT, _WALL_THICKNESS = 2.0, 1.0
# In the observation: x, y and z, and the speeds along x and y.
_SUBGOAL_ENTRIES = (0, 1, 2, 15, 16)


class Ant(Robot):
    def __init__(
        self,
        gear: float,
        walls: list[tuple[float, float, float]],
        integrator: str,
        render_mode: str | None,
    ) -> None:
        """A wall is its offset and its two ends. It is built along x, and again along y."""
        model = files("gymnasium").joinpath("envs/mujoco/assets/ant.xml").read_text("utf-8")
        spec = mujoco.MjSpec.from_string(model)
        spec.option.timestep = 0.02
        for motor in spec.actuators:
            motor.gear[0] = gear
        # Textures take most of the time to build the model, and blur a view from above.
        for geom in spec.geoms:
            geom.material = ""
        for asset in [*spec.materials, *spec.textures]:
            spec.delete(asset)
        spec.geom("floor").rgba = 0.75, 0.75, 0.72, 1
        for geom in spec.body("torso").find_all("geom"):
            geom.rgba = 0.25, 0.15, 0.1, 1
        for offset, start, end in walls:
            place, size = [(start + end) / 2, offset], [(end - start) / 2, _WALL_THICKNESS / 2]
            for turn in (1, -1):
                spec.worldbody.add_geom(
                    type=mujoco.mjtGeom.mjGEOM_BOX,
                    pos=[*place[::turn], _WALL_HEIGHT / 2],
                    size=[*size[::turn], _WALL_HEIGHT / 2],
                    conaffinity=1,
                    rgba=[0.1, 0.13, 0.2, 0.55],  # Subgoals inside a wall show through.
                )
        super().__init__(spec, integrator, render_mode)

    def placed(self, start: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([*start, *_STANDING]), np.array([*goal, self.np_random.uniform(0.45, 0.55)])

    def points(self, goal: np.ndarray) -> list[np.ndarray]:
        return [np.array([*goal[:2], 0.5])]


def _spaces(edge: float, near: float, speed: float) -> tuple[Goal, Goal, dict[str, Any]]:
    """The goal space, the subgoal space, and a camera that sees all within `edge`."""
    low, high, tolerance = (-edge, -edge, 0), (edge, edge, 1), (near, near, 0.2)
    subgoal = Goal(
        key="observation",
        entries=_SUBGOAL_ENTRIES,
        low=(*low, -3, -3),
        high=(*high, 3, 3),
        tolerance=(*tolerance, speed, speed),
    )
    camera = {"lookat": (0, 0, 0), "distance": 2.6 * edge + 3, "azimuth": 90, "elevation": -90}
    return Goal(low=low, high=high, tolerance=tolerance), subgoal, camera


def _outer_walls(inner_face: float) -> list[tuple[float, float, float]]:
    end = inner_face + _WALL_THICKNESS
    return [(side * (inner_face + _WALL_THICKNESS / 2), -end, end) for side in (1, -1)]


class AntReacher(Ant):
    """Walk to a point more than 8 away, in an open arena."""

    goal_space, subgoal_space, camera = _spaces(11.75, 0.5, 0.5)

    def __init__(self, integrator: str = "euler", render_mode: str | None = None) -> None:
        super().__init__(16, _outer_walls(12), integrator, render_mode)

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        while True:
            start, goal = self.np_random.uniform(-9.5, 9.5, (2, 2))
            if np.linalg.norm(start - goal) > 8:
                return self.placed(start, goal)


class AntFourRooms(Ant):
    """Walk to a point in another room."""

    goal_space, subgoal_space, camera = _spaces(8, 0.4, 0.8)

    def __init__(self, integrator: str = "euler", render_mode: str | None = None) -> None:
        inner = [(0, -3.5, 3.5), (0, 6.5, 8), (0, -8, -6.5)]
        super().__init__(15, [*_outer_walls(8), *inner], integrator, render_mode)

    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        rooms = self.np_random.permutation([(1, 1), (1, -1), (-1, 1), (-1, -1)])[:2]
        return self.placed(*rooms * self.np_random.uniform(3, 6.5, (2, 2)))
