"""Points the suites at the build, so that plain `pytest` works after `make test`."""

import os
import sys

from workbench import BUILD

sys.path.insert(0, str(BUILD / "python"))
os.environ.setdefault("TILEMUL_PROGRAM", str(BUILD / "tilemul"))
