"""Starts the tilemul program that came with the package."""

import os
import sys
from pathlib import Path

_MISSING = """\
tilemul: this package was built without the program, which needs CLI11, fmt and nlohmann-json.
Install them, then install tilemul again with pip's --force-reinstall --no-cache-dir:
  apt install libcli11-dev libfmt-dev nlohmann-json3-dev
  brew install cli11 fmt nlohmann-json"""


def main() -> int:
    """Become the program, or say what it lacks."""
    program = Path(__file__).parent / "bin" / "tilemul"
    if program.exists():
        os.execv(program, [str(program), *sys.argv[1:]])
    print(_MISSING, file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
