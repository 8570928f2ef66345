"""The entry point of the `roundel` command, which becomes the binary that the package carries."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these two, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # The binary suggests further commands under this name.
    place, name = os.path.split(sys.argv[0])
    called = name if place in os.get_exec_path() else sys.argv[0]
    # A job's own strategy or selector runs where its imports are installed.
    os.environ.setdefault("ROUNDEL_PYTHON", sys.executable)
    # An editable install spreads the package over several folders.
    for folder in sys.modules["roundel"].__path__:
        binary = os.path.join(folder, "bin", "roundel")
        if os.path.exists(binary):
            os.execv(binary, [called, *sys.argv[1:]])
    sys.exit("roundel: the package lacks its binary, bin/roundel; install it again with pip")
