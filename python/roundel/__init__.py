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
    "Histogram",
    "Image",
    "MismatchError",
    "RefusedError",
    "Results",
    "Round",
    "Run",
    "RunError",
    "Site",
    "Table",
    "UsageError",
    "join",
    "read",
    "track",
]

if TYPE_CHECKING:
    from . import keras as keras
    from . import lightning as lightning
    from ._media import Histogram, Image, Table
    from ._read import Results, read
    from ._round import Round
    from ._site import Site, join
    from ._track import Run, track
else:
    # The `roundel` command starts through this package, and must not wait for NumPy.
    def __getattr__(name):
        import importlib

        if name in ("keras", "lightning"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'roundel' has no attribute {name!r}")
        homes = {
            "Histogram": "_media",
            "Image": "_media",
            "Table": "_media",
            "Results": "_read",
            "read": "_read",
            "Run": "_track",
            "track": "_track",
        }
        return getattr(importlib.import_module(f"{__name__}.{homes.get(name, '_site')}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
