"""The bundled tasks and the compiled twins, by id. Importing this does not import JAX."""

import gymnasium

TASKS = {
    "tiers/Chain-v0": ("tiers.tasks.grid.chain:Chain", 200),
    "tiers/Courier-v0": ("tiers.tasks.classic.courier:Courier", 60),
    "tiers/CraftingWorld-v0": ("tiers.tasks.grid.crafting:CraftingWorld", 100),
    "tiers/CraftingWorldScratch-v0": ("tiers.tasks.grid.crafting:CraftingWorldScratch", 100),
    "tiers/FourRooms-v0": ("tiers.tasks.grid.four_rooms:FourRooms", 90),
    "tiers/PendulumGoal-v0": ("tiers.tasks.classic.pendulum:PendulumGoal", 400),
}

ROBOTS = {
    "tiers/AntFourRooms-v0": ("tiers.tasks.robots.ant:AntFourRooms", 700),
    "tiers/AntReacher-v0": ("tiers.tasks.robots.ant:AntReacher", 500),
    "tiers/UR5Reacher-v0": ("tiers.tasks.robots.ur5:UR5Reacher", 600),
}

TWINS = {
    "CartPole-v1": "tiers.tasks.classic.cart_pole:CartPole",
    "MountainCarContinuous-v0": "tiers.tasks.classic.mountain_car:MountainCar",
    "Pendulum-v1": "tiers.tasks.classic.pendulum:Pendulum",
}

COMPILED = TWINS | {name: source for name, (source, _) in TASKS.items()}


_CLASSIC = "gymnasium.envs.classic_control"
# The ids that have a preset or a twin: their class, time limit and keywords.
REGISTRATIONS: dict[str, tuple[str, int, dict[str, str]]] = {
    "CartPole-v1": (f"{_CLASSIC}:CartPoleEnv", 500, {}),
    "MountainCarContinuous-v0": (f"{_CLASSIC}:Continuous_MountainCarEnv", 999, {}),
    "Pendulum-v1": (f"{_CLASSIC}:PendulumEnv", 200, {}),
    "Taxi-v4": ("gymnasium.envs.toy_text:TaxiEnv", 200, {}),
    **{name: (source, limit, {}) for name, (source, limit) in ROBOTS.items()},
    **{
        name: ("tiers.envs.adapter:GymnasiumAdapter", limit, {"env": name})
        for name, (_, limit) in TASKS.items()
    },
}


def register_tasks() -> None:
    for name in ROBOTS | TASKS:
        source, limit, arguments = REGISTRATIONS[name]
        gymnasium.register(name, source, max_episode_steps=limit, kwargs=dict(arguments))
