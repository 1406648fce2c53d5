"""The two sweeps against the paper's recursion, written plainly, under the same scripted levels.

The world is the integers from -8 to 8, so that both sides compute exactly.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from probes import fit, step_to, untrained_policy

import tiers
from tiers.hierarchy.goal_levels import GoalLevels
from tiers.learners.stack import Stack
from tiers.learners.td3 import ExplorationNoise

EDGE, EPISODE = 8, 40


class Spaces(tiers.JaxEnv):
    observation_space = Dict(
        achieved_goal=Box(-EDGE, EDGE, (1,)), desired_goal=Box(-EDGE, EDGE, (1,))
    )
    action_space = Box(-1, 1, (1,))

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        return state, tiers.Outcome(0.0)

    def observe(self, state):
        return {"achieved_goal": state, "desired_goal": state + 1}


class Script:
    """One episode's policies, chance and events."""

    def __init__(self, seed, levels):
        draw = np.random.default_rng(seed)
        gap = np.subtract.outer(np.arange(17), np.arange(17)).T
        # moves[level, position, goal]: mostly towards the goal, and sometimes anywhere.
        limit = np.array([1] + [4] * (levels - 1))[:, None, None]
        anywhere = draw.integers(-limit, limit + 1, (levels, 17, 17))
        self.moves = np.where(draw.random(anywhere.shape) < 0.7, gap.clip(-limit, limit), anywhere)
        self.random_moves = draw.integers(-limit[:, 0], limit[:, 0] + 1, (levels, EPISODE))
        self.is_random = draw.random((levels, EPISODE)) < 0.3
        self.tests = draw.random((levels, EPISODE)) < 0.4
        self.start = int(draw.integers(-3, 4))
        first, second = draw.integers(-EDGE, EDGE + 1, 2)
        self.goals = np.where(np.arange(EPISODE + 1) < draw.integers(1, 2 * EPISODE), first, second)
        self.pit = int(draw.integers(-16, -1))
        self.ends_on_goal = bool(draw.integers(2))

    def step(self, time, position, move):
        position = int(np.clip(position + move, -EDGE, EDGE))
        arrived = self.ends_on_goal and position == self.goals[time]
        return position, bool(arrived or position == self.pit), time + 1 == EPISODE


def recursive(script, levels, horizon):
    records = [[] for _ in range(levels)]
    time, position, terminated, truncated = 0, script.start, False, False

    def attempt(level, goals, under_test):
        """Returns whether the goal was reached, and whether all tries were spent in vain."""
        nonlocal time, position, terminated, truncated
        goal = goals[0]
        for tries in range(1, horizon + 1):
            start = position
            move = script.moves[level, position + EDGE, goal + EDGE]
            if not under_test and script.is_random[level, time]:
                move = script.random_moves[level, time]
            if level == 0:
                position, terminated, truncated = script.step(time, position, move)
                time += 1
                carried_out, missed = True, False
            else:
                tested = under_test or script.tests[level, time]
                subgoal = int(np.clip(position + move, -EDGE, EDGE))
                carried_out, spent = attempt(level - 1, [subgoal, *goals], tested)
                missed = tested and spent
            stopped = (
                position in goals or terminated or truncated or script.goals[time] != goals[-1]
            )
            failed = terminated and abs(position - goals[-1]) > 0.35 * EDGE  # The task is silent.
            closes = stopped or tries == horizon
            records[level].append(
                (start, goal, move, position, position == goal, carried_out, missed, failed, closes)
            )
            if closes:
                return position == goal, not stopped

    while not (terminated or truncated):
        attempt(levels - 1, [script.goals[time]], False)
    return records


def swept(script, agent, act, observe):
    scale = np.array([1] + [EDGE] * (agent.levels - 1), np.float32)
    acting = untrained_policy(agent)._replace(actors=script.moves / scale[:, None, None])
    records = [[] for _ in range(agent.levels)]
    carry, position = agent.start(), script.start
    for time in range(EPISODE):
        random_action = (script.random_moves[:, time] / scale)[:, None]
        exploration = ExplorationNoise(
            0 * random_action, script.is_random[:, time, None], random_action
        )
        observation = np.array([position, script.goals[time]], np.float32)
        carry, action = act(acting, carry, observation, (exploration, script.tests[:, time]))
        position, terminated, truncated = script.step(time, position, float(action[0]))
        step = step_to([position, script.goals[time + 1]], terminated, truncated)
        carry, made = observe(carry, step)
        rows, valid, closes, _ = jax.tree.map(np.asarray, made)
        for level in np.flatnonzero(valid):
            seen, goal, action, after, *flags = (field[level] for field in rows)
            move = action[0] * scale[level]
            records[level].append((seen[0], goal[0], move, after[0], *flags, closes[level]))
        if terminated or truncated:
            return records


@pytest.mark.parametrize(("levels", "horizon"), [(1, 4), (2, 1), (2, 3), (3, 2), (3, 3), (6, 2)])
def test_sweeps_yield_the_records_of_the_recursion(levels, horizon, monkeypatch):
    def cells(self, normaliser, level, observations, goals):
        return tuple(jnp.round(x[0, 0] + EDGE).astype(int) for x in (observations, goals))

    monkeypatch.setattr(GoalLevels, "inputs", cells)
    monkeypatch.setattr(Stack, "act", lambda self, level, table, at: table[at][None, None])
    monkeypatch.setattr(tiers.HAC, "sample_exploration", lambda self, parameters, given: given)
    options = {"levels": levels, "horizon": horizon, "reach": 1, "practice": False}
    agent = fit(
        tiers.HAC(goal={"low": -EDGE, "high": EDGE, "tolerance": 0.25}, **options), Spaces()
    )
    act, observe = jax.jit(agent.act), jax.jit(agent.observe)

    top_rows = []
    for seed in range(60):
        script = Script(seed, levels)
        expected = recursive(script, levels, horizon)
        assert swept(script, agent, act, observe) == expected, f"seed {seed}"
        top_rows += [row for rows in expected[-2:] + expected[1:2] for row in rows]

    # The scripts must have met every kind of event, or the comparison above proves little.
    reached, carried_out, missed, failed, closes = np.array(top_rows)[:, 4:].T
    for flag in [reached, failed] + ([carried_out, missed] if levels > 1 else []):
        assert flag.any() and not flag.all()
    assert closes.any()
