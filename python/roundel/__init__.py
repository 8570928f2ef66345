"""Train one model across machines that keep their data.

with roundel.join(model, optimizer=optimizer, evaluate=test) as site:
    for rnd in site.rounds():
        loss = train(model, loader, lr=rnd.config["lr"])
        rnd.submit(examples=len(loader.dataset), metrics={"loss": loss})
"""

from typing import TYPE_CHECKING

from ._errors import Error, MismatchError, RefusedError, RunError, UsageError

__all__ = [
    "Error",
    "MismatchError",
    "RefusedError",
    "Round",
    "RunError",
    "Site",
    "UsageError",
    "join",
]

if TYPE_CHECKING:
    from . import keras as keras
    from . import lightning as lightning
    from ._round import Round
    from ._site import Site, join
else:
    # The `roundel` command starts through this package, and must not wait for NumPy.
    def __getattr__(name):
        if name in ("keras", "lightning"):
            import importlib

            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'roundel' has no attribute {name!r}")
        from . import _site

        return getattr(_site, name)

    def __dir__():
        return sorted({*globals(), *__all__})
