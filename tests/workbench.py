"""Where the build is, and how the pytest suites run what it made."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TILEMUL_BUILD_DIR", ROOT / "build")).resolve()
FULL = os.environ.get("TILEMUL_TEST_FULL") == "1"
THOROUGH = FULL or "CI" in os.environ  # CI has the time for more than `make test`.


def need(present, what):
    """Skips without something that scripts/setup installs. In CI, that is a failure."""
    if present:
        return present
    if os.environ.get("TILEMUL_TEST_REQUIRE_TOOLS") == "1":
        pytest.fail(f"needs {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def need_package():
    need(list(BUILD.glob("python/tilemul/_core.*.so")), "the Python package (TILEMUL_BUILD_PYTHON)")


def need_program():
    need((BUILD / "tilemul").exists(), "the program (TILEMUL_BUILD_CLI)")
    return BUILD / "tilemul"


def need_overlay():
    if sys.platform != "linux":
        pytest.skip("the overlay is for Linux", allow_module_level=True)
    return BUILD / "libtilemul_blas.so"


def run(*command, env=None, status=0, timeout=300, **options):
    """Runs a command with additions to the environment, and checks its exit status."""
    environment = {name: str(value) for name, value in {**os.environ, **(env or {})}.items()}
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def run_python(code, env=None, **options):
    """Runs code in a new interpreter, which can import the built package."""
    path = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
    return run(sys.executable, "-c", code, env={"PYTHONPATH": path, **(env or {})}, **options)


def read_trace(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def traced_products(path):
    """The trace's rows, such as "2x4x3 f32 NT"."""
    return ["{m}x{n}x{k} {dtype} {layout}".format(**row) for row in read_trace(path)]
