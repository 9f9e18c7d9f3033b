"""Upgrades the pickled state of a classifier from formats 1 and 2 to the current format.

Format 1 pickled the attributes of each object, including the learner and its state. Format 2
pickled a dictionary, with the state's arrays under their key paths. Format 3 stores the arrays as a
list, so it does not depend on the field names of any state.
"""

from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

import prl_jax.checkpoint.legacy.pickles  # noqa: F401  # Resolves the earlier class names.
from prl_jax.core.host import wrap_keys
from prl_jax.interop.history import CAPACITY
from prl_jax.interop.steps import flatten_state
from prl_jax.oracles.tabular.oracle import Tabular

FORMAT = 3

type StoredState = dict[str, Any]


def _list_linear_paths(prefix: str) -> list[str]:
    return [f"{prefix}.weights", f"{prefix}.optimizer[0].sum_of_squares", f"{prefix}.fault"]


_BBM_PATHS = [".key", ".round", *_list_linear_paths(".boosters"), ".passed", ".fault"]
_FORMAT_2_PATHS = {
    "reduction": [
        *(".key", ".round", ".boosters.key", ".boosters.round", ".boosters.rules"),
        *(".boosters.record.gaps", ".boosters.record.leaders", ".boosters.fault"),
        *(".passed", ".fault"),
    ],
    "mixture": [
        *(".key", ".round"),
        *(path for index in range(6) for path in _list_linear_paths(f".members[{index}]")),
        *(".weights", ".seen", ".fault"),
    ],
    "adaboost-ol": [*_BBM_PATHS, ".voting_weights", ".log_weights", ".seen", ".chosen"],
    "bbm": _BBM_PATHS,
    "linear": _list_linear_paths(""),
}
"""For each learner name, format 2's key paths in the order of the state's leaves."""


def upgrade_river_state(stored: StoredState) -> StoredState:
    """Converts the state of a River `Classifier` of any format to the current one."""
    if "_model" not in stored:
        _check_format(stored["format"])
        return stored
    attributes = dict(stored)
    if (columns := attributes.pop("_columns", None)) is not None:  # Format 2.
        numeric, categorical = columns.numeric, columns.categorical
    else:
        numeric, categorical = attributes.pop("_numeric"), attributes.pop("_categorical")
    return {
        "format": FORMAT,
        "model": attributes.pop("_model"),
        "labels": attributes.pop("_labels"),
        "numeric": numeric,
        "categorical": categorical,
        "attributes": attributes,
    }


def upgrade_model_state(stored: StoredState) -> StoredState:
    """Converts the state of a `StreamingModel` of any format to the current one."""
    if "format" not in stored:
        return _upgrade_format_1(SimpleNamespace(**stored))
    if stored["format"] == 2:
        return _upgrade_format_2(stored)
    _check_format(stored["format"])
    return stored


def _check_format(version: int) -> None:
    if version != FORMAT:
        raise ValueError(
            f"the classifier was pickled in format {version}, and this version of prl-jax reads "
            f"formats 1 to {FORMAT}; upgrade prl-jax"
        )


def _upgrade_format_2(stored: StoredState) -> StoredState:
    upgraded: StoredState = stored | {"format": FORMAT, "num_classes": 2, "model": None}
    upgraded["is_legacy_mixture"] = stored["name"] == "mixture"
    upgraded["buffer"], model = upgraded.pop("ring"), upgraded.pop("player")
    # A reduction with over 8,192 boosters buffered its examples as hypothesis bits, which cannot be
    # converted to rows. It is left out, and is trained again on the history.
    if model and ".boosters.record.store" not in model["state"]:
        ranges = dict(model["ranges"])
        ranges["scale"] = ranges.pop("unit")
        upgraded["model"] = {
            "oracle": model["oracle"],
            "ranges": ranges,
            "state": [model["state"][path] for path in _FORMAT_2_PATHS[stored["name"]]],
            "num_copies": None,
            "start": model["start"],
            "num_reference_rows": model["built_on"],
            "position": model["learned"],
            "mistakes": model["mistakes"],
        }
    return upgraded


def _upgrade_format_1(old: SimpleNamespace) -> StoredState:
    return {
        "format": FORMAT,
        "name": old.name,
        "num_boosters": old.num_boosters or None,
        "seed": old.seed,
        "num_classes": 2,
        "is_legacy_mixture": False,
        "categorical": old.categorical,
        "count": old._count,
        "buffer": _upgrade_format_1_buffer(old),
        "model": None if old._learner is None else _upgrade_format_1_model(old),
    }


def _upgrade_format_1_buffer(old: SimpleNamespace) -> StoredState:
    """Copies the examples to a ring buffer of `CAPACITY` entries, and gives them weight 1."""
    old_capacity, column_count = old._rows.shape
    indices = np.arange(max(0, old._count - old_capacity), old._count)
    rows, ys = np.full((CAPACITY, column_count), np.nan), np.zeros(CAPACITY, np.float32)
    rows[indices % CAPACITY] = old._rows[indices % old_capacity]
    ys[indices % CAPACITY] = old._ys[indices % old_capacity]
    return {"rows": rows, "ys": ys, "weights": np.ones(CAPACITY, np.float32)}


def _upgrade_format_1_model(old: SimpleNamespace) -> StoredState:
    is_oracle = lambda node: isinstance(node, Tabular)
    low, high = old._low.astype(float), old._high.astype(float)
    return {
        "oracle": next(filter(is_oracle, jax.tree.leaves(old._learner, is_leaf=is_oracle))),
        # The oracle was fitted to unconverted rows, so the conversion must be the identity.
        "ranges": {
            "low": low,
            "high": high,
            "origin": np.zeros_like(low),
            "scale": np.ones_like(low),
            "modulus": np.full_like(low, np.inf),
        },
        "state": jax.device_get(flatten_state(wrap_keys(old._state))),
        "num_copies": None,
        "start": 0,
        "num_reference_rows": old._built_on,
        "position": old._learned,
        "mistakes": b"",
    }
