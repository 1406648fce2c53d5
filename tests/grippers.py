"""A hand on a square, which must grasp a block to carry it. Nothing says which entry is what."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Gripper(gymnasium.Env):
    """The observation is: the block's y and x, the grip, and the hand's y and x."""

    max_episode_steps = 60

    def __init__(self, grasp=0.04, speed=0.1):
        self.grasp, self.speed = grasp, speed
        point = Box(-1, 1, (2,), np.float32)
        self.observation_space = Dict(
            observation=Box(-1, 1, (5,), np.float32), achieved_goal=point, desired_goal=point
        )
        self.action_space = Box(-1, 1, (3,), np.float32)  # grip, x, y

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.block, self.goal = self.np_random.uniform(-0.8, 0.8, (3, 2))
        self.closed, self.steps = False, 0
        return self.observe(), {}

    def step(self, action):
        self.closed, self.steps = action[0] > 0, self.steps + 1
        holds = self.closed and np.linalg.norm(self.hand - self.block) < self.grasp
        self.hand = np.clip(self.hand + self.speed * action[1:], -1, 1)
        self.block = self.hand if holds else self.block
        reward = float(self.compute_reward(self.block, self.goal, {}))
        over = self.steps == self.max_episode_steps
        return self.observe(), reward, False, over, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.08) - 1.0

    def observe(self):
        parts = {"observation": [*self.block[::-1], self.closed, *self.hand[::-1]]}
        parts |= {"achieved_goal": self.block, "desired_goal": self.goal}
        return {name: np.array(part, np.float32) for name, part in parts.items()}


def carry(observation):
    """A scripted policy, for the usual speed."""
    hand, block = observation["observation"][:2:-1], observation["achieved_goal"]
    near = np.linalg.norm(hand - block) < 0.02
    way = (observation["desired_goal"] if near else block) - hand
    return np.array([1 if near else -1, *np.clip(10 * way, -1, 1)], np.float32)
