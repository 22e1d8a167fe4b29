"""How the resumable benchmarks end: a message and an exit status, not a traceback."""

from __future__ import annotations

import sys
from collections.abc import Callable

from recovery.errors import RecoveryError
from recovery.masking import mask


def exit_status(run: Callable[[], object]) -> int:
    try:
        run()
    except (RecoveryError, OSError) as error:
        print(f"error: {mask(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0
