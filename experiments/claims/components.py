"""The components of the reduction in isolation: Theorem 7, Lemmas 10 and 11, and Theorem 12."""

import jax
import jax.numpy as jnp
import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Panel, Result, make_reference_curve, make_sample_curve

POINTS = prl.oracles.points()


def _get_advice(expert: jax.Array, x: jax.Array) -> jax.Array:
    """The `evaluate` function for instances that are the vector of the experts' predictions."""
    return x[expert]


def _sample_uniform_losses(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Bernoulli(½) losses, which asymptotically force a regret of √(T·ln N / 2) on any learner."""
    return rng.random(shape) < 0.5


def _sample_biased_losses(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Bernoulli losses, with a uniformly random rate for each expert."""
    return rng.random(shape) < rng.random(shape[1])


def _sample_one_perfect_expert(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """One random expert always has loss 0, and the others always have loss 1."""
    num_rounds, num_experts = shape
    return np.tile(np.arange(num_experts) != rng.integers(num_experts), (num_rounds, 1))


_LOSS_SAMPLERS = {
    "random error rates": _sample_biased_losses,
    "Bernoulli(½) losses": _sample_uniform_losses,
    "worst case: one perfect expert": _sample_one_perfect_expert,
}
"""Each returns boolean losses with shape [T, N]."""

_play_streams = jax.jit(jax.vmap(prl.play, (0, None, 0)))


def run_multiplicative_weights(config: ExperimentConfig) -> Result:
    """Theorem 7: multiplicative weights has an expected regret of at most √(2·T·ln N)."""
    rng, keys = np.random.default_rng(config.seed), config.make_keys(config.select(32, 8))

    def measure_regrets(sampler_name: str, num_experts: int, horizon: int) -> np.ndarray:
        losses = np.array([_LOSS_SAMPLERS[sampler_name]((horizon, num_experts), rng) for _ in keys])
        streams = [
            prl.adversaries.stream(1 - 2 * np.int8(seed_losses), np.ones(horizon))
            for seed_losses in losses
        ]
        learner = prl.multiplicative_weights(np.arange(num_experts), _get_advice, horizon=horizon)
        stacked_streams = jax.tree.map(lambda *leaves: np.stack(leaves), *streams)
        trace = prl.check(_play_streams(keys, learner, stacked_streams))
        return np.asarray(trace.total) - losses.sum(1).min(1)

    horizons = config.select([64, 256, 1024, 4096, 16384], [64, 1024])
    counts = config.select([2, 8, 32, 128, 512], [4, 32])
    fixed_horizon, panels, is_bounded = horizons[-2], [], []
    for title, xlabel, xs, sizes, log_axes in [
        ("N = 32", "rounds T", horizons, [(32, horizon) for horizon in horizons], "xy"),
        (f"T = {fixed_horizon:,}", "experts N", counts, [(n, fixed_horizon) for n in counts], "x"),
    ]:
        curves = [
            make_sample_curve(name, xs, [measure_regrets(name, *size) for size in sizes])
            for name in _LOSS_SAMPLERS
        ]
        bound = make_reference_curve("Theorem 7", xs, [prl.regret_bound(*size) for size in sizes])
        panels.append(Panel(title, xlabel, "regret", [*curves, bound], log_axes))
        is_bounded += [curve.is_bounded_by(bound) for curve in curves]
    return Result(panels, {"mean regret stays under the bound": all(is_bounded)})


def _compute_weak_bound(plan: prl.Plan, num_rounds: np.ndarray | int) -> np.ndarray | float:
    """Returns the weak learner's mistake bound (½ − γ)·T + T₀."""
    return (0.5 - plan.edge) * num_rounds + plan.excess_loss


def run_weak_learner(config: ExperimentConfig) -> Result:
    """Lemma 10: on a fixed stream, Algorithm 1 expects at most (½ − γ)·T + T₀ mistakes."""
    horizon, keys = 1000, config.make_keys(config.select(2000, 32))
    streams = {
        "half of the examples positive": prl.adversaries.realizable(POINTS),
        "only the target": prl.adversaries.stream(np.full(horizon, 7), np.ones(horizon)),
        "never the target": prl.adversaries.stream(np.arange(horizon), -np.ones(horizon)),
    }
    rounds = np.unique(np.geomspace(1, horizon, 30).astype(int))
    counts = config.select([8, 12, 16, 24, 43, 96], [12, 43])
    plans = {n: prl.plan(POINTS, horizon, num_experts=n, step_size=0.45) for n in counts}
    learners = {n: prl.sampled_experts(POINTS, n, step_size=0.45) for n in counts}
    by_round, by_count = [], []
    for name, stream in streams.items():
        grid = prl.sweep(keys, learners, stream, num_rounds=horizon, at=rounds)
        by_round.append(make_sample_curve(name, rounds, np.asarray(grid[43].cumulative).T))
        by_count.append(make_sample_curve(name, counts, grid.total / horizon))
    label = f"(½ − γ)T + T₀, γ = {plans[43].edge:.2f}, T₀ = {plans[43].excess_loss:.1f}"
    by_round.append(make_reference_curve(label, rounds, _compute_weak_bound(plans[43], rounds)))
    rate_bounds = [_compute_weak_bound(plan, horizon) / horizon for plan in plans.values()]
    by_count.append(make_reference_curve("½ − γ + T₀/T", counts, rate_bounds))
    is_bounded = all(
        curve.is_bounded_by(bound) for *curves, bound in (by_round, by_count) for curve in curves
    )
    return Result(
        [
            Panel("Points, N = 43, η = 0.45", "rounds T", "mistakes", by_round, "xy"),
            Panel(f"T = {horizon:,}", "experts N", "error rate", by_count, "x"),
        ],
        {"mean mistakes stay under the weak bound": is_bounded},
    )


def run_fresh_copies(config: ExperimentConfig) -> Result:
    """Lemma 11: an adaptive adversary defeats Algorithm 1, and Algorithm 2 restores its bound."""
    horizon, rounds = 1024, np.r_[1, 16:1025:16]
    weak = prl.sampled_experts(POINTS, num_experts=43, step_size=0.45)
    plan = prl.plan(POINTS, horizon, num_experts=43, step_size=0.45)
    probe, curves = prl.adversaries.probe(32, horizon), []
    for name, learner, num_seeds in [
        ("Algorithm 1", weak, config.select(100, 16)),
        ("Algorithm 2", prl.fresh_copies(weak, horizon), config.select(100, 2)),
        ("Algorithm 3", prl.private_to_online(POINTS, plan), config.select(100, 2)),
    ]:
        trace = prl.sweep(config.make_keys(num_seeds), learner, probe, at=rounds)
        curves.append(make_sample_curve(name, rounds, np.asarray(trace.cumulative).T))
    algorithm_1, algorithm_2, algorithm_3 = curves
    weak_bounds, bounds = _compute_weak_bound(plan, rounds), [*map(plan.mistake_bound, rounds)]
    weak_bound = make_reference_curve("weak bound (Lemma 10)", rounds, weak_bounds)
    bound = make_reference_curve("Algorithm 3's bound", rounds, bounds)
    title = "The probe adversary on point functions (N = 43, η = 0.45)"
    return Result(
        [Panel(title, "round", "cumulative mistakes", [*curves, weak_bound, bound])],
        {
            "Algorithm 1 errs on more than half of the rounds": algorithm_1.mean[-1] > horizon / 2,
            "Algorithm 2 stays under the weak bound": algorithm_2.is_bounded_by(weak_bound),
            "Algorithm 3 stays under its bound": algorithm_3.is_bounded_by(bound),
        },
    )


@prl.pytree
class SyntheticWeakLearner:
    """Predicts its instance with probability ½ + γ. If x = y, its edge is γ and T₀ is 0."""

    edge: float

    def init(self, key: jax.Array) -> jax.Array:
        return key

    def predict(self, state: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.where(jax.random.uniform(state) < 0.5 + self.edge, x, -x)

    def update(self, state: jax.Array, x: jax.Array, y: jax.Array, weight: float = 1) -> jax.Array:
        return jax.random.fold_in(state, 0)


def run_online_bbm(config: ExperimentConfig) -> Result:
    """Theorem 12: Online BBM's error rate decays exponentially in B, down to its excess loss."""
    horizon, num_seeds, edge = config.select(4096, 1024), config.select(16, 4), 0.15
    counts = np.array(config.select([1, 5, 11, 21, 41, 61, 81, 101], [1, 11, 41]))
    labels = np.resize([1, -1], horizon)
    stream = prl.adversaries.stream(labels, labels)
    boosters = [prl.online_bbm(SyntheticWeakLearner(edge), count, edge) for count in counts]
    totals = [config.count_mistakes(num_seeds, booster, stream, horizon) for booster in boosters]
    synthetic = make_sample_curve("Online BBM", counts, np.array(totals) / horizon)
    exact_rates = np.array([prl.bbm_bound(1, count, edge, 0) for count in counts])
    synthetic_curves = [
        synthetic,
        make_reference_curve("proved bound", counts, exact_rates),
        make_reference_curve("the paper's exp(−Bγ²/2)", counts, np.exp(-counts * edge**2 / 2)),
    ]
    standard_errors = np.sqrt(exact_rates / (horizon * num_seeds))

    counts = config.select([1, 3, 7, 13, 21, 31, 45, 61], [5, 31])
    plans = [
        prl.plan(POINTS, horizon, num_experts=32, step_size=1.5, num_boosters=count)
        for count in counts
    ]
    adversary = prl.adversaries.realizable(POINTS)
    totals = [config.run_plan(num_seeds, plan, adversary) for plan in plans]
    reduction = make_sample_curve("Online BBM", counts, np.array(totals) / horizon)
    rate_bounds = [plan.mistake_bound() / horizon for plan in plans]
    bound = make_reference_curve("proved bound", counts, rate_bounds)
    axis_labels = "weak learners B", "error rate"
    return Result(
        [
            Panel(f"Synthetic weak learner, γ = {edge}", *axis_labels, synthetic_curves, "y"),
            Panel("Algorithm 2 on points, γ = 0.26", *axis_labels, [reduction, bound], "y"),
        ],
        {
            "the bound is tight for the synthetic weak learner": (
                abs(synthetic.mean - exact_rates) < 4 * standard_errors
            ).all(),
            "Algorithm 2's error rate stays under its bound": reduction.is_bounded_by(bound),
        },
    )
