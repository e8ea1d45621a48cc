#!/usr/bin/env python3
"""The ``verify-arm`` command, for a checkout: works whether or not the package is installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from arm_passes.cli import main

    sys.exit(main())
