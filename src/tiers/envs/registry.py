"""The bundled tasks and the compiled twins, by id. Importing this does not import JAX."""

import gymnasium

TASKS = {"tiers/PendulumGoal-v0": ("tiers.envs.pendulum:PendulumGoal", 400)}

TWINS = {
    "MountainCarContinuous-v0": "tiers.envs.mountain_car:MountainCar",
    "Pendulum-v1": "tiers.envs.pendulum:Pendulum",
}

COMPILED = TWINS | {name: source for name, (source, _) in TASKS.items()}


def register_tasks() -> None:
    for name, (source, time_limit) in TASKS.items():
        gymnasium.register(
            name,
            entry_point="tiers.envs.face:GymnasiumFace",
            max_episode_steps=time_limit,
            kwargs={"env": source},
        )
