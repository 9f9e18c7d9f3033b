"""Private learning implies online learning (Gonen, Hazan and Moran, 2019), in JAX.

The public names are listed in `api.py`. They are imported on first access, so that the command can
install its SIGINT handler before JAX is imported.
"""

import importlib
from typing import TYPE_CHECKING, Any

from prl_jax.checkpoint.legacy.imports import install_import_hook

__version__ = "0.3.0"

install_import_hook()  # Lets `pickle.load` resolve the names of earlier releases.

if TYPE_CHECKING:
    from prl_jax.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        api = importlib.import_module("prl_jax.api")
        if name != "__all__" and name not in getattr(api, "__all__", ()):
            raise AttributeError(f"module 'prl_jax' has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
