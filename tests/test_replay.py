import jax
import numpy as np
import pytest

import tiers
from tiers.replay.attempts import AttemptBuffer
from tiers.replay.buffer import ReplayBuffer

CAPACITY, ENVS = 10, 3


def bits(seed, count=3000):
    return np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)


@pytest.mark.parametrize("attempt_length", [1, 7, 25])
@pytest.mark.parametrize("earlier", [False, True])
def test_draws_cover_the_live_rows_and_goals_stay_in_their_attempt(attempt_length, earlier):
    # A record is (level, environment, its number in that ring).
    replay = AttemptBuffer(np.zeros(3, np.int32), levels=2, envs=ENVS, capacity=CAPACITY)
    extend = jax.jit(replay.extend)

    @jax.jit
    def sample(rings, level, row_bits, goal_bits):
        place = replay.draw(rings, level, row_bits)
        first, last = replay.attempt_of(rings, place)
        rule = tiers.HAC(earlier_goals=earlier).hindsight_try
        other = place._replace(row=rule(first, place.row, last, goal_bits))
        return replay.read(rings, place), replay.read(rings, other)

    rings, counts = replay.init(), np.zeros((2, ENVS), np.int32)
    chance = np.random.default_rng(0)
    for step in range(60):
        valid = chance.random((2, ENVS)) < [1.0, 0.6, 0.2]
        records = np.stack([*np.indices(counts.shape), counts], -1)
        records[~valid] = -1
        rings = extend(rings, records.swapaxes(0, 1), valid.T, (counts.T + 1) % attempt_length == 0)
        counts += valid
        level = step % 2
        rows, others = map(
            np.asarray, sample(rings, level, bits(step, 9000), bits(99 + step, 9000))
        )

        live = [(e, n) for e in range(ENVS) for n in range(counts[level, e])[-CAPACITY:]]
        pairs = {
            (level, env, n, level, env, m)
            for env, n in live
            for other_env, m in live
            if other_env == env
            and n // attempt_length == m // attempt_length
            and (earlier or m >= n)
        }
        assert set(map(tuple, np.hstack([rows, others]).tolist())) == pairs


def test_rows_are_equally_likely_when_environments_hold_different_numbers():
    replay = ReplayBuffer(np.int32(0), levels=1, envs=2, capacity=CAPACITY)
    rings = jax.device_put(replay.init())
    for step in range(9):
        rings = replay.write(rings, np.array([step, 9]), np.array([[True], [step == 0]]))
    drawn = replay.sample(rings, bits(0, 20_000))
    np.testing.assert_allclose(np.bincount(drawn), 2000, rtol=0.1)


def test_newest_rows_across_the_wrap():
    replay = ReplayBuffer(np.int32(0), levels=1, envs=2, capacity=4)
    rings = jax.device_put(replay.init())
    for step in range(5):
        rings = replay.append(rings, np.array([step, 10 + step]))
    assert replay.newest(rings, 2).tolist() == [4, 3, 14, 13]
