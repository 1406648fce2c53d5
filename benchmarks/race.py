"""`race.py LIBRARY ENV AGENT SEED` prints when a process first has a good policy, and at what step.

Good is within 16 of the optimum on Pendulum's starts 0 to 99, 475 on CartPole, and 90% success on
PointMaze. Time spent on these checks is left out. The peers have the settings that RL Baselines3
Zoo and rejax publish for the task. For PointMaze there are none, so it is the Zoo's FetchReach.
"""

import time

BEGAN = time.perf_counter()

import contextlib
import json
import sys
from importlib import import_module

PENDULUM, POLE, MAZE = "Pendulum-v1", "CartPole-v1", "PointMaze_UMaze-v3"
# The score to reach, the episodes that it is the mean of, and the steps between checks.
GOOD = {PENDULUM: (-132.8 - 16, 100, 1000), POLE: (475, 20, 2000), MAZE: (0.9, 30, 2500)}
LONGEST_SECONDS = 60

ZOO = {
    (PENDULUM, "sac"): {"learning_rate": 1e-3},
    (POLE, "ppo"): {
        **{"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20},
        "learning_rate": 1e-3,
    },
    (MAZE, "sac"): {
        **{"gamma": 0.95, "learning_rate": 1e-3, "learning_starts": 1000},
        "policy_kwargs": {"net_arch": [64, 64]},
    },
}
REJAX = {
    (PENDULUM, "sac"): {
        **{"agent_kwargs": {"activation": "swish"}, "buffer_size": 10_000, "fill_buffer": 256},
        **{
            "batch_size": 256,
            "learning_rate": 0.01,
            "polyak": 0.98,
            "normalize_observations": True,
        },
    },
    (POLE, "ppo"): {
        **{
            "agent_kwargs": {"activation": "tanh"},
            "num_envs": 5,
            "num_steps": 100,
            "num_epochs": 5,
        },
        **{"num_minibatches": 5, "learning_rate": 7.5e-4, "max_grad_norm": 0.5, "ent_coef": 0.01},
    },
}


class Over(Exception):
    pass


class Referee:
    def __init__(self, name):
        self.name, (self.good, self.episodes, self.every) = name, GOOD[name]
        self.paused, self.checks, self.result = 0, 0, None

    def check(self, steps, make_policy):
        """`make_policy` gives a function to act with, for one episode."""
        if steps // self.every == self.checks:
            return
        began, self.checks = time.perf_counter(), steps // self.every
        seconds = began - BEGAN - self.paused
        if (good := self._is_good(make_policy)) or seconds > LONGEST_SECONDS:
            self.result = {"s": seconds, "steps": steps, "reached": float(good)}
            raise Over
        self.paused += time.perf_counter() - began

    def _is_good(self, make_policy):
        import gymnasium
        import numpy as np

        env, slack = gymnasium.make(self.name), 0
        best = {PENDULUM: 0, POLE: 500, MAZE: 1}[self.name]
        for seed in range(self.episodes):
            observation, act, score, ended = env.reset(seed=seed)[0], make_policy(), 0, False
            while not ended:
                action = np.reshape(act(observation), env.action_space.shape)[()]
                observation, reward, terminated, truncated, _ = env.step(action)
                score += reward
                ended = terminated or truncated or (self.name == MAZE and score)
            slack += best - score
            if slack > (best - self.good) * self.episodes + 1e-9:
                return False
        return True


def of_tiers(referee, agent, seed):
    import tiers
    from tiers.core.catalogue import agent_class

    def callback(progress):
        referee.check(progress.steps, lambda: progress.policy.reset() or progress.policy)

    agent = agent_class(agent)(report_every=referee.every)
    tiers.train(agent, referee.name, steps=10**7, seed=seed, callback=callback)


def of_baselines(library, referee, agent, seed):
    from stable_baselines3 import HerReplayBuffer
    from stable_baselines3.common.env_util import make_vec_env

    options, policy = ZOO[referee.name, agent], "MlpPolicy"
    if referee.name == MAZE:
        import_module("gymnasium_robotics")
        options, policy = options | {"replay_buffer_class": HerReplayBuffer}, "MultiInputPolicy"
    env = make_vec_env(referee.name, 8 if agent == "ppo" else 1, env_kwargs={"render_mode": None})
    model = getattr(import_module(library), agent.upper())(policy, env, seed=seed, **options)

    def callback(*_):
        referee.check(
            model.num_timesteps, lambda: lambda x: model.predict(x, deterministic=True)[0]
        )
        return True

    model.learn(10**7, callback)


def of_rejax(referee, agent, seed):
    import jax
    import numpy as np
    import rejax

    length = {"total_timesteps": referee.every, "eval_freq": referee.every}
    options = REJAX[referee.name, agent] | length | {"skip_initial_evaluation": True}
    trainer = getattr(rejax, agent.upper()).create(env=referee.name, **options)
    trainer = trainer.replace(eval_callback=lambda *_: ())
    train, act = jax.jit(trainer.train), jax.jit(lambda s, x, k: trainer.make_act(s)(x, k))
    state = jax.jit(trainer.init_state)(jax.random.PRNGKey(seed))
    # Its `make_act` samples.
    keys = (np.array([seed, count], np.uint32) for count in range(2**32))
    while True:
        state = train(train_state=state)[0]
        referee.check(
            int(state.global_step), lambda s=state: lambda x: np.asarray(act(s, x, next(keys)))
        )


if __name__ == "__main__":
    library, env, agent, seed = sys.argv[1:]
    referee = Referee(env)
    with contextlib.suppress(Over):
        if library in ("sbx", "stable_baselines3"):
            of_baselines(library, referee, agent, int(seed))
        else:
            {"tiers": of_tiers, "rejax": of_rejax}[library](referee, agent, int(seed))
    print(json.dumps(referee.result))
