"""The mistake bound of `one_vs_rest`, on a partition of the integers into intervals."""

import jax
import jax.numpy as jnp
import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Panel, Result, make_reference_curve, make_sample_curve


def run_one_vs_rest(config: ExperimentConfig) -> Result:
    """K copies of Algorithm 3 make at most K times the mistakes that its plan allows."""
    size, horizon, num_seeds = config.select((16, 4000, 4), (6, 1000, 2))
    class_counts = config.select([3, 5, 8], [3])
    oracle = prl.oracles.intervals(size)
    plan = prl.plan(oracle, horizon, adaptive=False)
    totals, copy_totals, is_covered = [], [], True
    for num_classes in class_counts:
        learner = prl.one_vs_rest(prl.private_to_online(oracle, plan), num_classes)
        adversary = prl.adversaries.interval_partition(size, num_classes, horizon)
        keys = config.make_keys(num_seeds)
        trace = prl.sweep(keys, learner, adversary, record=_count_copy_mistakes, keep_state=False)
        copy_mistakes = np.asarray(trace.records)
        totals.append(np.asarray(trace.total))
        copy_totals.append(copy_mistakes.sum(1))
        is_covered &= bool((np.asarray(trace.mistakes) <= copy_mistakes).all())
    mistakes = make_sample_curve("one_vs_rest", class_counts, totals)
    copies = make_sample_curve("its copies, summed", class_counts, copy_totals)
    bounds = [num_classes * plan.mistake_bound() for num_classes in class_counts]
    bound = make_reference_curve("K times the plan's bound", class_counts, bounds)
    title = f"{size} integers in K intervals, T = {horizon:,}"
    return Result(
        [Panel(title, "classes K", "mistakes", [mistakes, copies, bound])],
        {
            "in every round with a mistake, some copy makes one": is_covered,
            "the copies' mistakes stay under the bound": copies.is_bounded_by(bound),
            f"the bound, {max(bounds):,.0f} at most, is below T/2": max(bounds) < horizon / 2,
        },
    )


def _count_copy_mistakes(round: prl.Round) -> jax.Array:
    votes = jax.vmap(round.learner.learner.predict, (0, None))(round.before.copies, round.x)
    return ((votes > 0) != (jnp.arange(len(votes)) == round.y)).sum()
