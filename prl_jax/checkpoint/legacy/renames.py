"""The table from the stored names of earlier releases to the current ones.

After moving or renaming a class, a function or a field that can be part of a learner, an adversary,
a state or a result, add one line to `RENAMES`. Its key is the released name, in one of three forms:

    "old.module": "new.module"
    "old.module:OldName": "NewName"  or  "new.module:NewName"
    "old.module:OldName.old_field": "new_field"

A value is always the current name. After a second rename, update the value, and add a line below it
if the intermediate name was released too. The first key of each name is its tag in files.
"""

from typing import Any

RENAMES: dict[str, str] = {
    # Modules.
    "prl_jax.base.domains": "prl_jax.core.domains",
    "prl_jax.base.faults": "prl_jax.core.faults",
    "prl_jax.base.prior": "prl_jax.core.prior",
    "prl_jax.base.statistics": "prl_jax.core.statistics",
    "prl_jax.base.trees": "prl_jax.core.trees",
    "prl_jax.game.adversaries.adaptive": "prl_jax.adversaries.adaptive",
    "prl_jax.game.adversaries.base": "prl_jax.adversaries.base",
    "prl_jax.game.adversaries.noise": "prl_jax.adversaries.noise",
    "prl_jax.game.adversaries.oblivious": "prl_jax.adversaries.oblivious",
    "prl_jax.game.adversaries.probing": "prl_jax.adversaries.probing",
    "prl_jax.game.adversaries.shattering": "prl_jax.adversaries.shattering",
    "prl_jax.game.adversaries.version_space": "prl_jax.adversaries.version_space",
    "prl_jax.interop.recipes": "prl_jax.interop.registry",
    "prl_jax.migration.pickles": "prl_jax.checkpoint.legacy.pickles",
    "prl_jax.online.passed": "prl_jax.online.buffer",
    "prl_jax.oracles.embedding": "prl_jax.oracles.tabular.embedding",
    "prl_jax.oracles.encoding": "prl_jax.oracles.tabular.encoding",
    "prl_jax.oracles.splits": "prl_jax.oracles.tabular.splits",
    "prl_jax.oracles.tables": "prl_jax.oracles.tabular.oracle",
    "prl_jax.running.host": "prl_jax.core.host",
    "prl_jax.running.storage": "prl_jax.checkpoint.storage",
    "prl_jax.yardsticks.listing": "prl_jax.littlestone.listing",
    "prl_jax.yardsticks.optimal": "prl_jax.littlestone.optimal",
    "prl_jax.yardsticks.shattered_trees": "prl_jax.littlestone.shattered_trees",
    "prl_jax.yardsticks.version_spaces": "prl_jax.littlestone.version_spaces",
    # Classes and functions.
    "prl_jax.base.trees:Constant": "PytreeAdapter",
    "prl_jax.game.adversaries.base:_Undeclared": "_PlainAdversaryAdapter",
    "prl_jax.interop.estimators:_bayes_label": "evaluate_naive_bayes",
    "prl_jax.interop.estimators:_linear_label": "evaluate_linear",
    "prl_jax.interop.estimators:_tree_label": "evaluate_tree",
    "prl_jax.interop.recipes:OnFeatures": "prl_jax.interop.legacy_mixture:OnFeatures",
    "prl_jax.interop.recipes:_Part": "prl_jax.interop.legacy_mixture:FeatureSlice",
    "prl_jax.online.experts:_look_up": "_get_table_entry",
    "prl_jax.online.passed:PassedExamples": "ReplayBuffer",
    "prl_jax.oracles.splits:Tests": "Splits",
    "prl_jax.oracles.stability:PointOrNothing": "OptionalPoint",
    "prl_jax.reduction.scoring.leaders:Standings": "LeaderTable",
    # Fields.
    "prl_jax.online.linear:Linear.instances": "instance_domain",
    "prl_jax.online.linear:Optimizer.fixed": "static_settings",
    "prl_jax.online.linear:SparseLinear.instances": "instance_domain",
    "prl_jax.online.mixture:Mixture.share_falls": "decays_share",
    "prl_jax.online.mixture:Mixture.step_size_falls": "decays_step_size",
    "prl_jax.online.mixture:MixtureState.seen": "num_examples",
    "prl_jax.online.passed:PassedExamples.amounts": "signed_weights",
    "prl_jax.oracles.encoding:Encoder.flag_columns": "indicator_columns",
    "prl_jax.oracles.encoding:Encoder.flag_means": "indicator_means",
    "prl_jax.oracles.encoding:Encoder.flag_values": "indicator_values",
    "prl_jax.oracles.encoding:Encoder.knots": "quantiles",
    "prl_jax.oracles.rule_classes:Stumps.cuts": "thresholds",
    "prl_jax.oracles.splits:Tests.cuts": "thresholds",
    "prl_jax.oracles.splits:Tests.features": "feature_indices",
    "prl_jax.oracles.tables:Tabular.centre": "feature_mean",
    "prl_jax.oracles.tables:Tabular.spread": "feature_scale",
    "prl_jax.oracles.tables:Tabular.tests": "splits",
    "prl_jax.oracles.tables:Tabular.wiring": "node_offsets",
}

ADDED_FIELDS: dict[str, Any] = {
    "prl_jax.game.adversaries.noise:Flips.remainder": 0,
    "prl_jax.game.adversaries.noise:Flips.remainder_fraction": 0,
}
"""Fields added after a class's release, each with the scalar that gives the earlier behaviour."""

CORRECTED_FIELDS: dict[str, tuple[tuple[str, ...], str]] = {
    "Flips": (
        ("remainder", "remainder_fraction"),
        "`flip_labels` now spreads its flips over the whole game, so the stored rounds have their "
        "flips earlier than this call would put them",
    ),
}
"""By class tag, added fields that the same call now sets to correct a defect, and the warning that
a file without them opens with."""

EQUIVALENT_TAGS: dict[str, str] = {"BySpan": "ByReplay"}
"""Classes that are stored as another, without their fields, since they learn the same way."""
