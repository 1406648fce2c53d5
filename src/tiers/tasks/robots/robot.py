"""What the MuJoCo tasks share: stepping, the sparse goal, and surviving an unstable simulation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tiers.checks import known_names
from tiers.errors import OptionError, TaskError, log
from tiers.spaces.goals import Goal, wrap_angle

try:
    import mujoco
except ImportError as error:
    raise TaskError(
        """The robot tasks need MuJoCo. In tiers' folder, run: pip install ".[mujoco]\""""
    ) from error

PHYSICS_STEPS = 15
_INTEGRATORS = {"euler": mujoco.mjtIntegrator.mjINT_EULER, "rk4": mujoco.mjtIntegrator.mjINT_RK4}
# After these MuJoCo silently resets the simulation, so the state alone would not tell.
_UNSTABLE = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)


class Robot(gymnasium.Env, ABC):
    """The observation is all positions and velocities, and the goal is its first three entries."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    goal_space: Any
    # The paper's subgoals, which add velocities.
    subgoal_space: Goal
    camera: dict[str, Any]
    marker_radius = 0.4
    _state: np.ndarray

    def __init__(self, spec: Any, integrator: str, render_mode: str | None) -> None:
        known_names("integrator cannot be", [integrator], _INTEGRATORS)
        known_names("render_mode cannot be", [render_mode or "rgb_array"], ["rgb_array"])
        spec.option.integrator = _INTEGRATORS[integrator]
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.render_mode = render_mode
        self._camera: Any = None
        self.unstable_episodes = 0
        self._markers: list[np.ndarray] = []

        goal = self.goal_space
        self._tolerance, self._has_angles = np.array(goal.tolerance), bool(goal.angles)
        self._warnings = self.data.warning.number[_UNSTABLE]
        self.action_space = Box(*self.model.actuator_ctrlrange.T.astype(np.float32))
        self.observation_space = Dict(
            observation=Box(-np.inf, np.inf, (self.model.nq + self.model.nv,), np.float64),
            achieved_goal=Box(-np.inf, np.inf, (3,), np.float64),
            desired_goal=Box(-np.inf, np.inf, (3,), np.float64),
        )

    @abstractmethod
    def draw_task(self) -> tuple[np.ndarray, np.ndarray]:
        """The starting positions, and the goal."""

    @abstractmethod
    def points(self, goal: np.ndarray) -> list[np.ndarray]:
        """Where in the world to mark a goal."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:], self.goal = self.draw_task()
        self._read_state()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise OptionError(f"The action {action!r} is not in {self.action_space}.")
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, PHYSICS_STEPS)
        last_sound = self._state
        self._read_state()
        if self._warnings.any() or not abs(self._state).max() < mujoco.mjMAXVAL:
            self._state, self.unstable_episodes = last_sound, self.unstable_episodes + 1
            log.warning(
                "%s went unstable, which ends its episode (%d so far).",
                type(self).__name__,
                self.unstable_episodes,
            )
            return self._observe(), -1.0, False, True, {"is_success": False, "unstable": True}
        observation = self._observe()
        arrived = bool(self._arrived(observation["achieved_goal"], self.goal))
        return observation, arrived - 1.0, arrived, False, {"is_success": arrived}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self._arrived(np.asarray(achieved_goal), np.asarray(desired_goal)) - 1.0

    def mark(self, subgoals: Sequence[np.ndarray]) -> None:
        """Has `render` draw each level's goal, lowest first, from flat observations there."""
        # A subgoal may be in achieved_goal, or at the start of `observation`.
        now = self._state[:3].astype(np.float32)
        self._markers = [np.where(x[6:9] != now, x[6:9], x[:3]) for x in subgoals[:-1]]

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from tiers.tasks.robots.camera import Camera

        self._camera = self._camera or Camera(self.model, self.camera, self.marker_radius)
        goals = [self.goal, *reversed(self._markers)]
        return self._camera.picture(self.data, [self.points(goal) for goal in goals])

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None

    def _arrived(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        error = wrap_angle(achieved - desired) if self._has_angles else achieved - desired
        return (abs(error) <= self._tolerance).all(-1)

    def _read_state(self) -> None:
        self._state = np.concatenate([self.data.qpos, self.data.qvel])

    def _observe(self) -> dict[str, np.ndarray]:
        state = self._state.copy()
        achieved = wrap_angle(state[:3]) if self._has_angles else state[:3].copy()
        return {"observation": state, "achieved_goal": achieved, "desired_goal": self.goal.copy()}
