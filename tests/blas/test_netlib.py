"""Netlib's own testers over the overlay. The trace shows that the calls were tilemul's."""

import re
from pathlib import Path

import pytest
from workbench import FULL, THOROUGH, need, need_overlay, read_trace, run

OVERLAY = need_overlay()
DTYPES = {"s": "f32", "d": "f64", "c": "c64", "z": "c128"}
each_type = pytest.mark.parametrize("letter", DTYPES)
each_level = pytest.mark.parametrize("level", "23")


def routines_of(letter, level):
    if level == "2":
        return ["gemv", "hemv" if letter in "cz" else "symv"]
    hermitian = ["hemm", "herk", "her2k"] if letter in "cz" else []
    return ["gemm", "symm", "trmm", "trsm", "syrk", "syr2k", *hermitian]


def find(pattern, package):
    return need(next(Path("/usr/lib").glob(f"*/{pattern}"), None), f"Debian's {package}")


def run_tester(tester, settings, folder):
    """Returns the tester's report and the trace. All other routines are the reference's."""
    reference = f"{tester.parent.parent}/blas:{tester.parent.parent}/lapack"
    trace = folder / "trace.csv"

    def report(trace):
        environment = {"LD_PRELOAD": OVERLAY, "LD_LIBRARY_PATH": reference, "TILEMUL_TRACE": trace}
        printed = run(tester, input=settings, cwd=folder, env=environment).stdout
        written = "".join(path.read_text() for path in folder.glob("*.out"))
        return re.sub(r"Total time.*", "", printed + written)

    traced = report(trace)
    assert report("") == traced  # Without a trace, tiny products take a shorter way.
    return traced, read_trace(trace)


def blas_settings(path, routines):
    """Netlib's settings for those routines, with sizes that also cross tilemul's register tiles."""
    others = rf"(?im)^(?!\w*({'|'.join(routines)}) )(\w+ +)T( PUT F)"
    text = re.sub(others, r"\2F\3", path.read_text())
    sizes = "0 1 2 3 9 35 65" if FULL else "0 2 27" if THOROUGH else "0 2 7"
    text = re.sub(r"(?m)^\d+(?= +NUMBER OF VALUES OF N)", str(len(sizes.split())), text)
    return re.sub(r"(?m)^[\d ]+(?=VALUES OF N)", f"{sizes} ", text)


def check_blas(report, trace, letter, routines, verdicts):
    for routine in routines:
        passed = re.findall(rf"(?i){routine} *PASSED THE ([A-Z -]+[A-Z])", report)
        assert passed == verdicts, report
        assert routine.startswith("gem") or any(routine in row["kernel"] for row in trace)
    assert "*****" not in report
    # The others return at once, because they would change nothing.
    calls = sum(map(int, re.findall(r"\( *(\d+) CALLS\)", report)))
    assert 0.6 * calls < len(trace) <= calls
    assert {row["dtype"] for row in trace} == {DTYPES[letter]}


@each_type
@each_level
def test_fortran(letter, level, tmp_path):
    tester = find(f"blas/xblat{level}{letter}", "libblas-test")
    routines = routines_of(letter, level)
    settings = blas_settings(tester.parent / f"{letter}blat{level}.in", routines)
    verdicts = ["TESTS OF ERROR-EXITS", "COMPUTATIONAL TESTS"]
    check_blas(*run_tester(tester, settings, tmp_path), letter, routines, verdicts)


@each_type
@each_level
def test_cblas(letter, level, tmp_path):
    tester = find(f"blas/x{letter}cblat{level}", "libblas-test")
    routines = routines_of(letter, level)
    settings = blas_settings(tester.parent / f"{letter}in{level}", routines)
    verdicts = [
        "TESTS OF ERROR-EXITS",
        "COLUMN-MAJOR COMPUTATIONAL TESTS",
        "ROW-MAJOR    COMPUTATIONAL TESTS",
    ]
    if level == "2" and letter in "cz":  # These two testers do not name the orders.
        verdicts[1:] = ["COMPUTATIONAL TESTS"] * 2
    check_blas(*run_tester(tester, settings, tmp_path), letter, routines, verdicts)


# GE is LU, PO is Cholesky, SY and HE are LDL, and TR is triangular.
KINDS = [("s", "GE"), ("d", "PO"), *([("z", "PO")] if THOROUGH else [])]
if FULL:
    KINDS = [(letter, kind) for letter in DTYPES for kind in ("GE", "PO", "SY", "TR")]
    KINDS += [("c", "HE"), ("z", "HE")]


@pytest.mark.parametrize(("letter", "kind"), KINDS)
def test_lapack(letter, kind, tmp_path):
    tester = find(f"lapack/xlintst{letter}", "liblapack-test")
    path = letter.upper() + kind
    lines = (tester.parent / f"{letter}test.in").read_text().splitlines(keepends=True)
    settings = [
        line for line in lines if line.startswith(path) or not re.match(r"[SDCZ][A-Z]", line)
    ]
    report, trace = run_tester(tester, "".join(settings), tmp_path)
    for part in ("routines",) if kind == "TR" else ("routines", "drivers"):
        assert re.search(rf"All tests for {path} {part} +passed the threshold", report), report
        assert f"{path} {part} passed the tests of the error exits" in report
    assert "failed" not in report
    assert any(min(int(row[side]) for side in "mnk") >= 3 for row in trace)
