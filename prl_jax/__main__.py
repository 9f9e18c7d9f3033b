"""`python -m prl_jax` is the `prl-jax` command."""

from prl_jax.cli import script

script()
