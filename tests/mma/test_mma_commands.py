"""`tilemul mma`."""

import json
import shutil
import subprocess

import pytest
from workbench import BUILD, run

HMMA = "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
INPUTS = ", ".join(f"int r{i}" for i in range(10))
SHADER = (
    "#include <metal_stdlib>\n"
    f"int dmsh_hmma16816_f16({INPUTS}, thread int& d, threadgroup uint (&s)[1024]) {{ }}\n"
)


def mma(*arguments, **options):
    return run(BUILD / "tilemul", "mma", *arguments, **options)


def test_list_has_every_architecture():
    table = mma("list").stdout
    rows = json.loads(mma("list", "--json", "-").stdout)["instructions"]
    assert {"sm_90", "gfx1201", "metal", "neon"} <= {row["arch"] for row in rows}
    assert all(row["name"] in table for row in rows)
    assert len(mma("list", "--arch", "gfx1100").stdout.splitlines()) == 1 + 6


def test_show_draws_lanes_and_registers():
    drawn = [line.split() for line in mma("show", HMMA).stdout.splitlines()]
    assert ["9", "|", "4:r1@0", "4:r1@16", "5:r1@0"] in [cells[:5] for cells in drawn]
    assert json.loads(mma("show", HMMA, "--json", "-").stdout)["a"][9][11] == [5, 3, 16]


def test_lower_writes_a_function():
    assert "void mma_m16n8k16_f16_f16(" in mma("lower", HMMA).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "--arch", "sm_1"], "use one of sm_70"),
        (["show", "wmma_f32_16x16x16_bf16"], "the closest is 'v_wmma_f32_16x16x16_bf16'"),
        (["show", HMMA, "--arch", "sm_70"], "it exists on sm_80"),
        (["lower", "sdot"], HMMA),
        (["rewrite", "missing.metal"], "cannot read missing.metal"),
    ],
)
def test_refusals(arguments, message):
    assert message in mma(*arguments, status=2).stderr


def test_rewrite_takes_one_file_or_many(tmp_path):
    one, other, out = tmp_path / "one.metal", tmp_path / "other.metal", tmp_path / "out"
    one.write_text(SHADER)
    other.write_bytes(b"// \xff\r\n")
    assert "other.metal does not define" in mma("rewrite", one, other, "-o", out).stderr
    assert (out / other.name).read_bytes() == other.read_bytes()
    mma("rewrite", one, "-o", one)
    assert one.read_text() == (out / one.name).read_text() == mma("rewrite", one).stdout != SHADER
    assert "both become" in mma("rewrite", one, out / one.name, "-o", out, status=2).stderr


def test_rewrite_writes_nothing_if_one_shader_is_refused(tmp_path):
    good, bad, out = tmp_path / "good.metal", tmp_path / "bad.metal", tmp_path / "out"
    good.write_text(SHADER)
    bad.write_text(SHADER.replace("int r3", "float r3"))
    assert "bad.metal: line 2: parameter 4" in mma("rewrite", good, bad, "-o", out, status=2).stderr
    assert not out.exists()


def test_apples_compiler_accepts_the_lowerings(tmp_path):
    finder = ["xcrun", "--find", "metal"]
    if not shutil.which("xcrun") or subprocess.run(finder, capture_output=True).returncode != 0:
        pytest.skip("needs Xcode's Metal compiler")
    shader = tmp_path / "shader.metal"
    shader.write_text(SHADER)
    mma("rewrite", shader, "-o", shader)
    wide = mma("lower", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32").stdout
    shader.write_text(shader.read_text() + wide)
    run("xcrun", "metal", "-O1", "-fpreserve-invariance", "-c", shader, "-o", tmp_path / "out.air")
