"""The `roundel` logger, which is heard whether or not the program has set up logging."""

import logging

_LEVELS = {1: logging.INFO, 2: logging.WARNING, 3: logging.ERROR}


class _Fallback(logging.Handler):
    """Writes to standard error while no other handler would get the record."""

    def emit(self, record: logging.LogRecord) -> None:
        node: logging.Logger | None = logging.getLogger("roundel")
        while node is not None:
            if any(handler is not self for handler in node.handlers):
                return
            node = node.parent if node.propagate else None
        stream = logging.StreamHandler()  # Made anew, because programs replace sys.stderr.
        stream.setFormatter(logging.Formatter("roundel: %(message)s"))
        stream.emit(record)


_fallback = _Fallback()


def logger() -> logging.Logger:
    """Made at first use, since logging.config switches off the loggers that it finds."""
    result = logging.getLogger("roundel")
    result.addHandler(_fallback)
    if result.level == logging.NOTSET:
        result.setLevel(logging.INFO)
    return result


def from_library(level: int, line: bytes) -> None:
    logger().log(_LEVELS.get(level, logging.INFO), "%s", line.decode(errors="replace"))
