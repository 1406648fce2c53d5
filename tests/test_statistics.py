"""Against SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from tiers.reports.statistics import chance_of_beating, estimate, interquartile_mean, mean_curve

SCORES = np.random.default_rng(5).gamma(2, size=(2, 30))


def scipys(samples, statistic):
    found = stats.bootstrap(samples, statistic, method="percentile", rng=np.random.default_rng(1))
    return found.confidence_interval


@pytest.mark.parametrize("count", range(1, 10))
def test_the_interquartile_mean(count):
    values = SCORES[0, :count]
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_its_interval_and_that_of_a_curve():
    expected = scipys([SCORES[0]], partial(stats.trim_mean, proportiontocut=0.25))
    assert estimate(SCORES[0])[1:] == pytest.approx(expected, rel=0.03)
    np.testing.assert_allclose(mean_curve(SCORES.T)[1:], scipys([SCORES.T], np.mean), rtol=0.03)


def test_the_chance_of_beating_counts_ties_as_half():
    first, second = SCORES[0].round(), (SCORES[1, :20] + 0.5).round()

    def share(first, second, axis=0):
        return stats.mannwhitneyu(first, second, axis=axis).statistic / 600

    chance = chance_of_beating(first, second)
    assert chance.value == pytest.approx(share(first, second))
    assert chance[1:] == pytest.approx(scipys([first, second], share), abs=0.015)


def test_seeds_that_never_arrive():
    assert f"{estimate([1000, 2000, np.inf], np.median):,.0f}" == "2,000 (1,000 to never)"
