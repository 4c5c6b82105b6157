"""The wheel that `make wheel` wrote, on each Python that helped to build it."""

import re
import zipfile

import pytest
from workbench import BUILD, ROOT, run, traced_products

pytestmark = pytest.mark.wheel
TOOLS = BUILD / "wheel"
# These need neither the build folder nor PyTorch.
SUITES = ["complex", "errors", "functions", "fusion", "matmul", "mma", "packed"]


@pytest.fixture(scope="module")
def wheel():
    return max((ROOT / "dist").glob("*-abi3-*.whl"), key=lambda path: path.stat().st_mtime)


def test_it_needs_only_the_systems_libraries(wheel, tmp_path):
    assert re.fullmatch(r"tilemul-[\d.]+-cp310-abi3-manylinux_2_28_\w+\.whl", wheel.name)
    shown = run(TOOLS / "python3.12/bin/auditwheel", "show", wheel).stdout
    assert int(re.search(r'"manylinux_2_(\d+)_', shown)[1]) <= 28
    zipfile.ZipFile(wheel).extractall(tmp_path)
    binaries = [*tmp_path.glob("**/*.so*"), tmp_path / "tilemul/bin/tilemul"]
    assert len(binaries) == 7  # Three modules, three libraries and the program.
    for binary in binaries:
        dynamic = run("readelf", "-d", binary).stdout
        needed = set(re.findall(r"NEEDED.*\[(?:lib)?([a-z+_]+)", dynamic))
        assert needed <= {"c", "m", "dl", "pthread", "rt", "ld", "gcc_s", "tilemul", "tilemul_mma"}
        for paths in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", dynamic):
            assert all(path.startswith("$ORIGIN") for path in paths.split(":"))


@pytest.mark.parametrize(
    ("version", "module"), [("3.10", "310"), ("3.11", "311"), ("3.12", "abi3")]
)
def test_it_works_outside_the_checkout(wheel, version, module, tmp_path):
    def inside(program, *arguments, **env):
        path = tmp_path / "venv/bin" / program
        return run(
            path, *arguments, cwd=tmp_path, env={"PYTHONPATH": "", **env}, timeout=900
        ).stdout

    run(TOOLS / f"python{version}/bin/python", "-m", "venv", tmp_path / "venv")
    inside("pip", "install", wheel, "pytest", "hypothesis", "ml_dtypes", "threadpoolctl")
    loaded = inside("python", "-c", "import tilemul._core as core; print(core.__file__)")
    assert loaded.startswith(str(tmp_path)) and module in loaded.rpartition("/")[2]

    suites = [ROOT / f"tests/python/test_{name}.py" for name in SUITES]
    (tmp_path / "pytest.ini").write_text(f"[pytest]\npythonpath = {ROOT}/tests\n")
    options = ["-q", "-c", "pytest.ini", "--noconftest", "-p", "no:cacheprovider"]
    inside("pytest", *options, *suites, TILEMUL_TEST_FULL="", TILEMUL_BUILD_DIR=tmp_path)

    race = ["bench", "64x64x64", "--device", "cpu", "--rounds", 1, "--against", "none"]
    assert "every result is right" in inside("tilemul", *race)
    overlay = inside("python", "-c", "import tilemul; print(tilemul.blas_library())").strip()
    script = "import numpy as np; print((np.ones((20, 30)) @ np.ones((30, 40))).sum())"
    assert (
        inside("python", "-c", script, LD_PRELOAD=overlay, TILEMUL_TRACE="calls.csv") == "24000.0\n"
    )
    assert traced_products(tmp_path / "calls.csv")[-1] == "20x40x30 f64 NN"
