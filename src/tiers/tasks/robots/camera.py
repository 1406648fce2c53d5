"""Pictures of a MuJoCo model, with goals as markers, on machines with or without a display."""

from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from tiers._system.machine import choose_opengl
from tiers.errors import TaskError
from tiers.tasks.palette import GOAL_COLOURS

_SIZE = 400


class Camera:
    def __init__(self, model: Any, view: dict[str, Any], marker_radius: float) -> None:
        self._model, self._context = model, _open_context()
        self._scene, self._view = mujoco.MjvScene(model, 1000), mujoco.MjvCamera()
        self._radius = marker_radius
        for name, value in view.items():
            setattr(self._view, name, value)
        self._canvas = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._canvas)
        # Without a GPU, these take nine tenths of the time.
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = 0

    def picture(self, data: Any, goals: list[list[np.ndarray]]) -> np.ndarray:
        """`goals` has the points of the task's goal, and then those of each subgoal."""
        # A copy, so that drawing cannot change the episode.
        posed = mujoco.MjData(self._model)
        posed.qpos[:] = data.qpos
        mujoco.mj_forward(self._model, posed)
        scene, everything = self._scene, mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, posed, mujoco.MjvOption(), None, self._view, everything, scene
        )
        for rank, points in enumerate(goals):
            size = np.full(3, self._radius * (0.8 if rank else 1))
            colour = np.array([*GOAL_COLOURS[rank], 200], np.float32) / 255
            for point in points:
                sphere, upright = mujoco.mjtGeom.mjGEOM_SPHERE, np.eye(3).ravel()
                mujoco.mjv_initGeom(scene.geoms[scene.ngeom], sphere, size, point, upright, colour)
                scene.ngeom += 1
        self._context.make_current()
        pixels, frame = np.empty((_SIZE, _SIZE, 3), np.uint8), mujoco.MjrRect(0, 0, _SIZE, _SIZE)
        mujoco.mjr_render(frame, scene, self._canvas)
        mujoco.mjr_readPixels(pixels, None, frame, self._canvas)
        return pixels[::-1].copy()

    def close(self) -> None:
        self._context.make_current()
        self._canvas.free()
        self._context.free()


def _open_context() -> Any:
    # MuJoCo made its own choice when it was imported, which may have been too early.
    module = f"mujoco.{kind}" if (kind := choose_opengl()) in ("egl", "osmesa") else "mujoco"
    try:
        context = import_module(module).GLContext(_SIZE, _SIZE)
        context.make_current()
    except Exception as error:
        raise TaskError(
            f"MuJoCo cannot draw here ({error}). On Debian, install libegl1 and libgl1-mesa-dri, "
            "or else libosmesa6 and set MUJOCO_GL=osmesa."
        ) from error
    return context
