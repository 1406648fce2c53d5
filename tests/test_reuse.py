"""New upper levels on the lower ones of a saved run."""

import jax
import pytest
from probes import Line
from tiny import GRID, TINY

import tiers


def toward(target, **options):
    return tiers.HAC(goal=tiers.Goal(target=target, tolerance=0.5), **options)


@pytest.fixture(scope="module")
def lender(tmp_path_factory):
    out = tmp_path_factory.mktemp("lender")
    return tiers.train(toward(6, hidden=(32, 32)), Line(), steps=5000, out=out)


def test_a_frozen_level_stays_as_it_was_and_serves_a_new_goal(lender, tmp_path):
    agent = toward(-7, frozen_levels=1)
    tiers.train(agent, Line(), steps=1000, reuse=lender.folder, out=tmp_path)
    run = tiers.resume(tmp_path, steps=3000, env=Line())
    old, new = lender.policy().weights, run.policy().weights
    assert (new.actors[0] == old.actors[0]).all() and (new.actors[1] != old.actors[1]).any()
    assert new.normaliser == old.normaliser and new.updates[0] == old.updates[0]
    assert run.metrics[-1]["reached_1"] > 0.7


def test_an_unfrozen_level_goes_on_learning_under_more_levels(lender):
    run = tiers.train(toward(-7, levels=3), Line(), steps=400, reuse=lender.folder)
    [old, _], new = lender.policy().weights.updates, run.policy().weights.updates
    assert new.tolist() == [old + 56, 56, 56]


@pytest.mark.parametrize(
    ("name", "agent", "lowest"),
    [
        (
            "hdqn",
            tiers.HDQN(frozen_levels=1, warmup=50, **GRID),
            lambda w: (w.controller, w.normaliser),
        ),
        ("hierq", tiers.HierQ(frozen_levels=1, target=4, **GRID), lambda w: w.shortfall),
        ("hiro", tiers.HIRO(frozen_levels=1, warmup=50), lambda w: (w.actors[0], w.normaliser)),
    ],
    ids=["hdqn", "hierq", "hiro"],
)
def test_every_hierarchy_lends_its_lowest_level(name, agent, lowest, tmp_path):
    old = tiers.train(*TINY[name], steps=1000, out=tmp_path).policy().weights
    new = tiers.train(agent, TINY[name][1], steps=500, seed=1, reuse=tmp_path).policy().weights

    def contents(tree):
        return [leaf.tobytes() for leaf in jax.tree.leaves(tree)]

    assert contents(lowest(new)) == contents(lowest(old)) and contents(new) != contents(old)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (toward(1, hidden=(8,)), Line(), "hidden comes from the reused run"),
        (toward(1, levels=1), Line(), "a new level"),
        (toward(1, frozen_levels=2), Line(), "from 0 to 1"),
        (tiers.TD3(), Line(), "same hierarchy"),
        (tiers.HAC(), "MountainCarContinuous-v0", "other spaces"),
    ],
)
def test_levels_that_do_not_fit_are_refused(lender, agent, env, message):
    with pytest.raises(tiers.TiersError, match=message):
        tiers.train(agent, env, reuse=lender.folder)
