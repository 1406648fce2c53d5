"""A small setting of each agent. Tests that share them share their compiled programs."""

import safetensors.numpy

import tiers

SMALL = {"hidden": (8,), "batch": 8, "replay": 400, "warmup": 50}
PPO = tiers.PPO(hidden=(8,), envs=2, rollout=50, epochs=2)
GOAL, ROOMS = "tiers/PendulumGoal-v0", "tiers/FourRooms-v0"
GRID = {"envs": 2, "rollout": 25, "report_every": 1000}
SWING = {"envs": 2, "report_every": 1000, "early_updates": 0} | SMALL

TINY = {
    "hac": (tiers.HAC(levels=3, **SMALL), GOAL),
    "hierq": (tiers.HierQ(target=6, **GRID), "tiers/Chain-v0"),
    "hdqn": (tiers.HDQN(meta_hidden=(8,), **GRID | SMALL), ROOMS),
    "hiro": (tiers.HIRO(**SMALL), GOAL),
    "planner": (tiers.Planner(places=256, **GRID | SMALL), GOAL),
    "needs": (tiers.Needs(acting_agent=PPO, needs=["safe", "learned"]), "tiers/Courier-v0"),
    "tla": (tiers.TLA(**SWING), "Pendulum-v1"),
    "q": (tiers.QLearning(**GRID), "tiers/Chain-v0"),
    "dqn": (tiers.DQN(**SMALL), "CartPole-v1"),
    "td3": (tiers.TD3(**SWING), "Pendulum-v1"),
    "ppo": (PPO, "CartPole-v1"),
}


def same_run(first, second, agent=None):
    """Every array of two runs' files, and their metrics but for the time."""

    def contents(run):
        files = sorted(run.folder.glob("*.safetensors"))
        arrays = [
            {k: v.tobytes() for k, v in safetensors.numpy.load_file(f).items()} for f in files
        ]
        rows = sorted(
            tiers.load(run.folder, agent).metrics, key=lambda row: (row["seed"], row["steps"])
        )
        return arrays, [row | {"seconds": 0} for row in rows]

    return contents(first) == contents(second)
