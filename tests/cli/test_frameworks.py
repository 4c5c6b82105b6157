"""benchmarks/frameworks.py."""

import json
import sys

import pytest
from program import tilemul
from workbench import ROOT, need_package, run

need_package()


def frameworks(*arguments, **options):
    script = ROOT / "benchmarks" / "frameworks.py"
    return run(sys.executable, script, "--device", "cpu", "--threads", 1, *arguments, **options)


def test_it_writes_what_the_program_reads(tmp_path):
    saved = tmp_path / "out.json"
    flags = ["--layout", "TN", "--dtype", "f32,f16", "--rounds", 1, "--against", "numpy"]
    assert (
        "against NumPy: 2 cases" in frameworks("9x7x5", "2x1x7x5", *flags, "--json", saved).stdout
    )
    rows = json.loads(saved.read_text())["rows"]
    assert [row["m"] for row in rows] == [9, 1, 9, 1]
    assert rows[0]["ratio"] == pytest.approx(rows[0]["peers"]["NumPy"]["us"] / rows[0]["us"], 1e-3)
    assert "skipped" in rows[2]["peers"]["NumPy"]
    assert "4 cases in common" in tilemul("compare", saved, saved).stdout


def test_its_check_catches_a_dropped_term(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import races

    case = races.Case("shapes", "f32", "NT", 40, 50, 4096)
    (operands,) = races.HostTrack().operand_sets(case)
    a, b, _ = operands
    assert races.relative_error(operands, a @ b) < races.error_bound(case)
    assert races.relative_error(operands, a[:, :-1] @ b[:-1]) > races.error_bound(case)


@pytest.mark.parametrize("flags", [["--against", "eigen"], ["--frobnicate"], ["4x4"]])
def test_refusals(flags):
    assert frameworks(*flags, status=2).stderr.count("\n") == 1
