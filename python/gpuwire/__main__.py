"""The `gpuwire` command, which is a program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this one, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ["GPUWIRE_PYTHON_PATH"] = ":".join(sys.path)  # Where to look for NIXL.
    os.execv(Path(__file__).parent / "bin" / "gpuwire", ["gpuwire", *sys.argv[1:]])


if __name__ == "__main__":
    main()
