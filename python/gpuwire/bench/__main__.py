import platform
import sys

from gpuwire import _native
from gpuwire.bench._batches import take_batches, time_batches
from gpuwire.bench._xfer import XferLoop

if __name__ == "__main__":
    sys.exit(
        _native._bench(
            [sys.executable, "-m", "gpuwire.bench"],
            sys.argv[1:],
            f"Python {platform.python_version()}",
            XferLoop,
            time_batches,
            take_batches,
        )
    )
