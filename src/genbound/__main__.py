"""Start the `genbound` command.

Only here does genbound own its whole process, and may change the process's settings for good.
"""

import gc
import os
import signal
import sys
import time
import warnings

from genbound.cli import main
from genbound.execution.lifetime import COMMAND_START, IS_COMMAND

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's own default is 700 or 2,000.


def command() -> None:
    """Run the command line, with every training in a worker process.

    No training can then swallow a signal, choose the exit status, or print into the result.
    """
    IS_COMMAND.set(True)
    COMMAND_START.set(time.monotonic())
    for number in signal.Signals:  # Windows has no SIGHUP, and nohup has it ignored.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)  # These now act like Ctrl-C.
    # Compiled code may print while the user's file loads. Descriptor 1 therefore leads to
    # standard error, and only `sys.stdout` to the real standard output.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
    # loky replaces a worker whose memory has grown, and loses no training by that.
    warnings.filterwarnings("ignore", "A worker stopped while", module="loky")
    # Imports make many objects that last, and the garbage collector would keep searching them.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()  # Python would otherwise search all those objects once more as it exits.


if __name__ == "__main__":
    command()
