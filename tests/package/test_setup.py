"""scripts/setup and CMake's dependencies, on made-up machines whose installers only take notes."""

import shutil
import sys

import pytest
from workbench import ROOT, run

UTILITIES = ["awk", "bash", "dirname", "env", "ln", "mkdir", "mktemp", "rm", "uname"]
LIBRARIES = "libcli11-dev libfmt-dev nlohmann-json3-dev libgtest-dev"


class Machine:
    """Has a compiler, CMake and a Python with every module, until a test replaces them."""

    def __init__(self, folder):
        self.bin, self.build, self.log = folder / "bin", folder / "build", folder / "log"
        self.bin.mkdir()
        self.log.touch()
        for name in UTILITIES:
            (self.bin / name).symlink_to(shutil.which(name))
        self.program("c++", "true")
        self.program("cmake", "echo cmake version 3.22.1")
        self.program("id", "echo 0")
        self.pip("true")

    def program(self, name, body):
        (self.bin / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.bin / name).chmod(0o755)

    def installer(self, name):
        self.program(name, f'echo "{name} $*" >>"{self.log}"')

    def pip(self, outcome):
        self.program("python3", f'[ "$2" != pip ] || {{ echo "$*" >>"{self.log}"; {outcome}; }}')

    def lacks_libraries(self):
        self.program("c++", "false")

    def setup(self, *groups, offline="", **options):
        """Returns what set-up said, and what the installers were asked."""
        environment = {"PATH": self.bin, "BUILD": self.build, "CXX": "", "OFFLINE": offline}
        said = run(ROOT / "scripts/setup", *groups, env=environment, **options).stderr
        return said, self.log.read_text()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_with_nothing_missing_no_installer_runs(machine):
    machine.installer("apt-get")
    (machine.build / "peers/openblas/lib").mkdir(parents=True)
    (machine.build / "peers/openblas/lib/libopenblas.so").touch()
    assert machine.setup("build", "peers", "python") == ("", "")


def test_apt_as_root(machine):
    machine.installer("apt-get")
    machine.lacks_libraries()
    said, asked = machine.setup("build")
    assert f"installing with apt: {LIBRARIES}" in said
    assert f"install --no-install-recommends {LIBRARIES}" in asked


def test_homebrew(machine):
    machine.installer("brew")
    machine.lacks_libraries()
    assert "brew install --quiet cli11 fmt nlohmann-json googletest" in machine.setup("build")[1]


def test_without_root_libraries_go_into_the_build_folder(machine):
    for name in ("apt-get", "apt-cache", "dpkg"):
        machine.installer(name)
    machine.program("id", "echo 1000")
    machine.lacks_libraries()
    _, asked = machine.setup("build")
    assert f"download {LIBRARIES}" in asked and " install " not in asked
    assert asked.endswith(f".deb {machine.build}/deps\n")


def test_no_openblas_is_only_a_note(machine):
    machine.pip("false")
    said, asked = machine.setup("peers")
    assert "scipy-openblas32" in asked and "note: no OpenBLAS" in said


@pytest.mark.parametrize(("version", "replaced"), [("2.12.0", True), ("3.1.0", False)])
def test_an_old_nanobind_is_replaced(machine, tmp_path, version, replaced):
    (tmp_path / "nanobind.py").write_text(f'__version__ = "{version}"')
    machine.program(
        "python3",
        f"""case "$2" in
          pip) echo "$*" >>"{machine.log}" ;;
          "import nanobind"*) PYTHONPATH="{tmp_path}" "{sys.executable}" "$@" ;;
        esac""",
    )
    (machine.build / "venv/bin").mkdir(parents=True)
    (machine.build / "venv/bin/python3").symlink_to(machine.bin / "python3")
    assert ("nanobind>=3,<4" in machine.setup("python")[1]) == replaced


def test_offline(machine):
    machine.installer("apt-get")
    machine.lacks_libraries()
    said, asked = machine.setup("build", "peers", offline="1")
    assert LIBRARIES in said and asked == ""


def test_what_cannot_be_done_without(machine):
    machine.program("cmake", "echo cmake version 3.16.3")
    assert "CMake 3.22 or later" in machine.setup("build", offline="1", status=1)[0]
    assert "unknown group 'everything'" in machine.setup("everything", status=2)[0]


def test_a_download_must_match_its_pin(tmp_path):
    (tmp_path / "_deps").mkdir()
    (tmp_path / "_deps/CLI11-v2.4.2.tar.gz").write_text("something else")
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"
    done = run("cmake", "-S", ROOT, "-B", tmp_path, hidden, status=1)
    assert "does not match" in done.stdout + done.stderr


def test_a_part_that_lacks_its_library(tmp_path):
    configure = ["cmake", "-S", ROOT, "-B", tmp_path, "-DTILEMUL_BUILD_CLI=OFF"]
    configure += ["-DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON", "-DFETCHCONTENT_FULLY_DISCONNECTED=ON"]
    assert "leaving out TILEMUL_BUILD_TESTS, which needs GTest" in run(*configure).stderr
    assert "needs GTest" in run(*configure, "-DTILEMUL_BUILD_TESTS=ON", status=1).stderr
