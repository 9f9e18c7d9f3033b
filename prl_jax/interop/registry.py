"""The preconfigured learners that the command line and the classifiers select by name."""

import dataclasses
from typing import Any

from prl_jax.core import arguments
from prl_jax.core.domains import SparseVectors, Vectors
from prl_jax.core.trees import to_partial
from prl_jax.core.types import Array
from prl_jax.online.adaboost import adaboost_ol
from prl_jax.online.baselines import LabelFrequency, MostFrequentLabel
from prl_jax.online.boosting import online_bbm
from prl_jax.online.linear import Linear, linear
from prl_jax.online.mixture import mixture
from prl_jax.online.multiclass import one_vs_rest
from prl_jax.online.neighbors import Neighborhood, NeighborSearch, NeighborVote
from prl_jax.online.pipeline import Pipeline
from prl_jax.online.stacking import add_stacking
from prl_jax.oracles.tabular.oracle import Tabular
from prl_jax.reduction.build import private_to_online
from prl_jax.reduction.planning import plan

LEARNERS = {
    "reduction": "the private-to-online reduction (Algorithm 3)",
    "mixture": "linear and nearest-neighbour learners, with the fewest mistakes on most files",
    "adaboost-ol": "AdaBoost.OL over linear learners",
    "bbm": "Online BBM with importance weights, over linear learners",
    "linear": "one linear learner",
}
"""Maps each learner name to its description."""

BOOSTED = ("reduction", "adaboost-ol", "bbm")
"""The names of the learners that use `num_boosters`."""

DETERMINISTIC = ("mixture", "bbm", "linear")
"""The names of the learners whose predictions do not depend on their key."""

MIXTURE_SETTINGS: dict[str, Any] = {"step_size": 2.0, "share": 1e-3, "average": True}

MULTICLASS_PLAN: dict[str, Any] = {"num_boosters": 199, "edge": 0.06}
"""The reduction's default plan under `one_vs_rest`. Ranking classes needs more votes than one
majority does."""

_WINDOW_SIZE = 4096
_NUM_NEIGHBORS = 16


def check_learner_settings(name: str, num_boosters: int | None) -> None:
    """Raises a `ValueError` if `name` is not in `LEARNERS` or `num_boosters` is out of range."""
    arguments.validate_choice("learner", name, LEARNERS)
    arguments.validate_optional_int("num_boosters", num_boosters, arguments.MAX_BOOSTERS)


def make_boosted_learner(name: str, weak: Linear, num_boosters: int | None = None) -> Any:
    """Builds a named learner from a linear weak learner.

    Args:
        name: a key of `LEARNERS` other than "reduction".
        weak: the weak learner. "mixture" uses only its dimension and sparsity, and creates one
            member for each of four learning rates.
        num_boosters: B, or None for the learner's default.
    """
    check_learner_settings(name, num_boosters)
    if name == "adaboost-ol":
        return adaboost_ol(weak, num_boosters or 10)
    if name == "bbm":
        return online_bbm(weak, num_boosters or 25, edge=0.03, importance_weights=True)
    if name == "mixture":
        is_sparse, rates = isinstance(weak.domain, SparseVectors), (0.03, 0.1, 0.5, 2.5)
        members = [linear(weak.dim, sparse=is_sparse, learning_rate=rate) for rate in rates]
        return mixture(members, **MIXTURE_SETTINGS)
    return weak


def make_table_learner(
    name: str,
    oracle: Tabular,
    num_boosters: int | None = None,
    *,
    num_classes: int | None = None,
    precomputed: bool = False,
) -> Any:
    """Builds a named learner for the rows of a table. The learner has no horizon.

    Args:
        name: a key of `LEARNERS`.
        oracle: the table oracle. The reduction samples its hypotheses, and the other learners read
            its `features`.
        num_boosters: B, or None for the learner's default.
        num_classes: the number of one-vs-rest copies, or None for a binary learner.
        precomputed: whether the caller applies `oracle.features` to each row, which is several
            times faster on a batch than inside each update. The reduction always takes rows.
    """
    check_learner_settings(name, num_boosters)
    learner: Any
    if name == "reduction":
        is_default = num_classes and num_boosters is None
        settings = MULTICLASS_PLAN if is_default else {"num_boosters": num_boosters}
        learner = private_to_online(oracle, plan(oracle, 1, **settings))
    elif name == "mixture":
        learner = _make_table_mixture(oracle, precomputed)
    else:
        weak = make_adagrad_learner(oracle.num_features, None if precomputed else oracle.features)
        learner = make_boosted_learner(name, weak, num_boosters)
    return one_vs_rest(learner, num_classes) if num_classes else learner


def make_adagrad_learner(
    dim: int, features: Any, learning_rate: float = 0.5, accumulator: float = 0.02
) -> Linear:
    """Builds a linear learner. The initial `accumulator` is small, as the oracle's features are."""
    return linear(
        dim, features=features, learning_rate=learning_rate, initial_accumulator_value=accumulator
    )


@dataclasses.dataclass(frozen=True)
class NeighborhoodSlice:
    """Selects the first `stop` features. Unlike lambdas, equal slices share a compiled program."""

    stop: int

    def __call__(self, x: Neighborhood) -> Array:
        return x.features[: self.stop]


def _make_table_mixture(oracle: Tabular, precomputed: bool) -> Pipeline:
    """Builds a mixture of linear and nearest-neighbour learners over `oracle.features`.

    The linear members with low learning rates suit noisy data, and those with high rates suit
    drift. An outer mixture gives half of the prior weight to the label frequency, so that labels
    which are mostly noise cost few more mistakes than a constant prediction.
    """
    encoding_size = oracle.embedding.encoder.num_features
    linear_settings = [  # (number of features, learning rate, initial accumulator)
        (2 * encoding_size, 0.15, 0.02),
        (oracle.embedding.num_features, 1.5, 0.3),
        (oracle.num_features, 0.25, 0.02),
        (oracle.num_features, 3.0, 0.3),
    ]
    members: list[Any] = [
        make_adagrad_learner(dim, NeighborhoodSlice(dim), learning_rate, accumulator)
        for dim, learning_rate, accumulator in linear_settings
    ]
    members += [NeighborVote(power, _WINDOW_SIZE) for power in (1, 8)] + [MostFrequentLabel()]
    search = NeighborSearch(
        features=None if precomputed else to_partial(oracle.features),
        domain=Vectors(oracle.num_features) if precomputed else oracle.domain,
        start=encoding_size,  # The ranked encoding follows the standardized one.
        stop=2 * encoding_size,
        window_size=_WINDOW_SIZE,
        num_neighbors=_NUM_NEIGHBORS,
    )
    combiner = make_adagrad_learner(len(members), None, learning_rate=0.2, accumulator=1.0)
    inner_mixture = add_stacking(mixture(members, **MIXTURE_SETTINGS), combiner)
    return Pipeline(search, mixture([inner_mixture, LabelFrequency()], **MIXTURE_SETTINGS))
