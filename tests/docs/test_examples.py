"""Runs the manual's examples against an installed copy, in a folder with a user's files.

A page's Python blocks are one program, and so are its C and its C++ ones. Each other block stands
alone, and one in `text` is no example.
"""

import doctest
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from manual import BLOCKS, PAGES, Block, prose_of
from workbench import BUILD, ROOT, need_overlay, need_package, need_program, run

need_program()
need_package()
need_overlay()

# A command runs as it is written, unless one of these two tables matches it.
SKIPPED = {
    r"^(pip install|python -m build|apt install)": "needs the network",
    r"^cmake ": "builds a project",
    r"^export PKG_CONFIG_PATH": "needs an installation at home, which tests/package makes",
    r"^mpirun ": "needs MPI ranks, which tests/package starts",
    r"^python (benchmarks|examples)/": "measures for minutes",
    r"fit_costs ": "needs a GPU's timings",
    r"stand_in ": "emulates a GPU, as tests/emulator does",
}
# These still check every argument.
CHEAPER = {
    r"(tilemul (?:bench|tune|compile|report)\b.*)": r"\1 --list",
    r"(tilemul peak(?!.*--emit).*)": r"\1 --arch sm_90 --emit probes",
    r"(tilemul bench .*)--device \S+": r"\1--device cpu",
    r"^make\b": f"make --dry-run -C '{ROOT}'",
}
OPTIONAL_TOOLS = {
    r"^clang-22 ": "clang-22",
    r"^gfortran ": "gfortran",
    r"pkg-config ": "pkg-config",
    r"^tilemul plot ": "gnuplot",
}

CORPUS = ROOT / "tests/fuzz/corpus"
COPIED = {
    CORPUS / "model/good-gpt2": ["config.json"],
    CORPUS / "results/good-run": ["run.json", "old.json", "new.json"],
    CORPUS / "shader/good-helper": ["shader.metal", "shaders/shader.metal"],
    ROOT / "examples/multiply.c": ["multiply.c"],
    ROOT / "examples/linear_layer.cpp": ["linear_layer.cpp"],
}
WRITTEN = {
    "calls.csv": "m,n,k\n2,3,4\n",
    "script.py": "import numpy\nnumpy.ones((9, 9)) @ numpy.ones((9, 9))\n",
    "program": "#!/bin/sh\nexec python script.py\n",
    "solver.f90": "real :: a = 1, c\ncall sgemm('N', 'N', 1, 1, 1, a, a, 1, a, 1, 0., c, 1)\nend\n",
}

Shell = Callable[[str], str]


@pytest.fixture(scope="module")
def environment(tmp_path_factory: pytest.TempPathFactory) -> dict[str, object]:
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    (prefix / "bin/python").write_text(f"#!/bin/sh\nexec '{sys.executable}' \"$@\"\n")
    (prefix / "bin/python").chmod(0o755)
    libraries = next(prefix.rglob("libtilemul.so")).parent
    return {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": BUILD / "python",
        "CPATH": prefix / "include",
        "LIBRARY_PATH": libraries,
        "LD_RUN_PATH": libraries,
        "PKG_CONFIG_PATH": libraries / "pkgconfig",
        "TILEMUL_CACHE_DIR": prefix / "cache",
    }


@pytest.fixture
def shell(environment: dict[str, object], tmp_path: Path) -> Shell:
    """Runs a script that must not fail, and returns what it printed."""
    (tmp_path / "shaders").mkdir()
    (tmp_path / "build").symlink_to(BUILD)
    for source, names in COPIED.items():
        for name in names:
            shutil.copy(source, tmp_path / name)
    for name, text in WRITTEN.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "program").chmod(0o755)
    np.save(tmp_path / "A.npy", np.ones((2, 3), np.float32))
    np.save(tmp_path / "B.npy", np.ones((3, 4), np.float32))

    def shell(script: str) -> str:
        done = run("bash", "-exo", "pipefail", "-c", script, env=environment, cwd=tmp_path)
        assert "cannot be preloaded" not in done.stderr  # The loader only warns.
        return str(done.stdout)

    return shell


def each_block(language: str) -> pytest.MarkDecorator:
    blocks = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=str)


def each_page(language: str) -> pytest.MarkDecorator:
    pages: dict[str, list[str]] = {}
    for block in BLOCKS:
        if block.language == language:
            pages.setdefault(block.page, []).append(block.text)
    return pytest.mark.parametrize("blocks", pages.values(), ids=pages)


def obstacle(command: str) -> str | None:
    missing = {
        key: f"needs {tool}" for key, tool in OPTIONAL_TOOLS.items() if not shutil.which(tool)
    }
    reasons = SKIPPED | missing
    return next((reasons[key] for key in reasons if re.search(key, command)), None)


def test_no_example_escapes() -> None:
    languages = {"sh", "console", "python", "c", "cpp", "cmake", "csv", "text"}
    assert [str(block) for block in BLOCKS if block.language not in languages] == []
    for page in PAGES:
        other_code = re.search(r"\n\n(    |\t)|```|~~~", prose_of(page.read_text()))
        assert not other_code, f"{page.name}: fence each block at the margin, with its language"


@each_block("sh")
def test_commands(block: Block, shell: Shell) -> None:
    script, skipped = [], set()
    for line in block.text.replace("\\\n", "").splitlines():
        command = line.partition(" #")[0].rstrip()
        if reason := obstacle(command):
            skipped.add(reason)
            continue
        for pattern, replacement in CHEAPER.items():
            command = re.sub(pattern, replacement, command)
        script.append(command)
    shell("\n".join(script))
    if skipped:
        pytest.skip(f"{block}: a command {', another '.join(sorted(skipped))}")


@each_block("console")
def test_transcripts(block: Block, shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "calls.csv").unlink()
    command = re.compile(r"^\$ (.*\n)", re.MULTILINE)
    shown, printed = command.sub("", block.text), shell("".join(command.findall(block.text)))
    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def as_python(block: str) -> str:
    """A block that is only a signature becomes a comparison with the function's own."""
    if not (found := re.fullmatch(r"(\w+)\((?:[^()]|\(\))*\)\n", block)):
        return block
    return f"""
import inspect
def {found[0].strip()}: ...
def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
own = getattr(tilemul, "{found[1]}", None) or tilemul.torch.{found[1]}
assert parameters({found[1]}) == parameters(own), inspect.signature(own)
"""


@each_page("python")
def test_python(blocks: list[str], shell: Shell, tmp_path: Path) -> None:
    program = "".join(map(as_python, blocks))
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch; make test-torch runs it")
    (tmp_path / "page.py").write_text(program)
    shell("python page.py")


def as_program(blocks: list[str]) -> str:
    include = re.compile(r"^#include .*\n", re.MULTILINE)
    text = "".join(blocks)
    return "".join(include.findall(text)) + f"int main() {{\n{include.sub('', text)}}}\n"


@each_page("cpp")
def test_cpp(blocks: list[str], shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "page.cpp").write_text(as_program(blocks))
    shell("c++ -std=c++20 -Wall -Wextra -Werror page.cpp -ltilemul; ./a.out")


@each_page("c")
def test_c(blocks: list[str], shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "page.c").write_text(as_program(blocks))
    assert shell("cc -std=c99 -Wall -Wextra -Werror page.c -ltilemul; ./a.out") == ""


@each_block("cmake")
def test_cmake_is_from_the_example_project(block: Block) -> None:
    """tests/package builds that."""
    project = (ROOT / "examples/CMakeLists.txt").read_text()
    assert set(block.text.splitlines()) <= set(project.splitlines())


@each_block("csv")
def test_shape_tables(block: Block, shell: Shell, tmp_path: Path) -> None:
    (tmp_path / "shapes.csv").write_text(block.text)
    listed = shell("tilemul bench --shapes shapes.csv --device cpu --list")
    assert listed.count("\n") == block.text.count("\n") - 1
