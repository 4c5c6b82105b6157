"""`tilemul bench` against a peer with known faults. Nothing here depends on how fast it runs."""

import csv
import io
import json
import math
import os
import pty
import shutil
import signal
from pathlib import Path

import pytest
from program import BRIEFLY, as_json, file_size_limit, listed, refusal, start, tilemul
from workbench import need, run


@pytest.fixture(scope="module")
def blas(tmp_path_factory):
    library = tmp_path_factory.mktemp("peer") / "libfake.so"
    compiler = need(shutil.which("c++"), "a C++ compiler")
    run(compiler, "-shared", "-fPIC", Path(__file__).with_name("fake_blas.cpp"), "-o", library)
    return library


def bench(*arguments, **options):
    return as_json("bench", *BRIEFLY, *arguments, **options)


def test_a_run_is_recorded(blas):
    shapes = ["9x7x5", "3x4x5x6", "7x1x5", "1x7x5"]
    results = bench(*shapes, "--layout", "NN,NT,TN,TT", "--against", blas)
    assert (results["format"], results["version"]) == ("tilemul-bench", 1)
    assert results["complete"]
    assert results["device"]["id"] == "cpu"
    assert results["method"]["threads"] == "1"
    assert results["limits"]["gb_s"] > 0
    (peer,) = results["peers"]
    assert (peer["name"], peer["version"], peer["kernel"]) == ("OpenBLAS", "0.3.9", "generic")
    assert "outdated" in peer["warning"]
    assert "generic" in peer["warning"]

    assert len(results["rows"]) == 16
    for row in results["rows"]:
        m, n, k, batch, theirs = row["m"], row["n"], row["k"], row.get("batch", 1), row["peers"]
        assert 0 < row["error"] < 1e-6
        assert row["kernel"]
        assert row["gflops"] == pytest.approx(2e-3 * batch * m * n * k / row["us"], rel=1e-3)
        elements = batch * (m * k + k * n + m * n)
        assert row["gb_s"] == pytest.approx(4e-3 * elements / row["us"], rel=1e-3)
        assert row["ratio"] == pytest.approx(theirs["OpenBLAS"]["us"] / row["us"], rel=1e-3)
    ratios = [row["ratio"] for row in results["rows"]]
    (summary,) = results["summary"]
    assert summary["worst"] == min(ratios)
    assert summary["geometric_mean"] == pytest.approx(math.prod(ratios) ** (1 / 16), rel=2e-3)


def test_several_thread_counts_in_one_run(blas, tmp_path):
    saved, table = tmp_path / "run.json", tmp_path / "run.csv"
    flags = ["8:16", *BRIEFLY[:-1], "2,1", "--against", blas]
    told = tilemul("bench", *flags, "--json", saved, "--csv", table).stderr
    assert told.splitlines() == ["fake BLAS: 2 threads", "fake BLAS: 1 threads"]
    results = json.loads(saved.read_text())
    assert results["method"]["threads"] == "2,1"
    assert [(row["threads"], row["m"]) for row in results["rows"]] == [
        (2, 8),
        (2, 16),
        (1, 8),
        (1, 16),
    ]
    for member in "summary", "limits_by_threads":
        assert [entry["threads"] for entry in results[member]] == [2, 1]
    assert [row["threads"] for row in csv.DictReader(io.StringIO(table.read_text()))] == list(
        "2211"
    )

    one = tmp_path / "one.json"
    tilemul("bench", "8:16", *BRIEFLY, "--against", "none", "--json", one)
    cases = as_json("compare", saved, one, "--threshold", 1000)["cases"]
    assert [case["case"] for case in cases] == [f"f32 NN {n}x{n}x{n} threads=1" for n in (8, 16)]
    assert "whole number" in refusal("tune", "--threads", "1,2")


def test_peers_get_unpacked_weights_and_equal_groups_as_a_batch(blas):
    flags = ["--bits", "0,4", "--group", 32, "--groups", "0,2,5", "--against", blas]
    rows = bench("6x16x128", *flags)["rows"]
    assert len(rows) == 6
    for row in rows:
        variant = row.get("variant", {})
        groups = int(variant.get("groups", 1))
        weights = groups * 16 * 128 * (0.5 + 8 / 32 if "bits" in variant else 4)
        assert row["gb_s"] == pytest.approx(1e-3 * (4 * 6 * 144 + weights) / row["us"], rel=1e-3)
        assert 0 < row["error"] < 1e-6
        assert ("ratio" in row) == (groups != 5)


def test_a_type_that_cannot_be_packed_is_refused_by_the_options_name():
    flags = ["--bits", 4, "--dtype", "f64", "--against", "none"]
    assert "--bits: B is f64" in refusal("bench", "8x8x128", *flags, *BRIEFLY)


def test_fused_cases_come_back_from_their_files(blas, tmp_path):
    flags = ["9x7x50", "--dtype", "i8,e4m3,f32", "--scales", "vector", "--bias"]
    flags += ["--activation", "none,gelu"]
    run_file, table = tmp_path / "run.json", tmp_path / "run.csv"
    tilemul("bench", *BRIEFLY, *flags, "--against", blas, "--json", run_file, "--csv", table)
    for row in json.loads(run_file.read_text())["rows"]:
        assert 0 < row["error"] < 1e-2
        assert "no routine for scales=vector bias=yes" in row["peers"]["OpenBLAS"]["skipped"]
    names = [line.removeprefix("shapes ") for line in listed(*flags)]
    assert listed("--shapes", table) == [f"workload {name} count=1" for name in names]
    assert [case["case"] for case in as_json("compare", run_file, run_file)["cases"]] == names


@pytest.mark.parametrize(
    ("flags", "missing"),
    [
        (["--dtype", "bf16", "--gate", "--bits", "0,4", "--groups", "0,3"], "a gate"),
        (["--dtype", "e4m3", "--scales", "block", "--groups", "0,3"], "block scales"),
    ],
)
def test_gates_and_block_scales_run_without_a_peer(blas, flags, missing):
    for row in as_json("bench", *BRIEFLY, "9x130x200", *flags, "--against", blas)["rows"]:
        assert 0 < row["error"] < 1e-2
        assert f"not raced with {missing}" in row["peers"]["OpenBLAS"]["skipped"]


def test_a_wrong_peer_is_reported_and_not_counted(blas):
    fault = {"FAKE_BLAS_FAULT": "gemm"}
    table = tilemul("bench", *BRIEFLY, "16x16x16", "--against", blas, env=fault).stdout
    assert "OpenBLAS is wrong, and not counted" in table
    assert "geometric mean" not in table


@pytest.mark.parametrize(("wrong", "right"), [("gemm", "gemv"), ("gemv", "gemm")])
def test_a_fast_wrong_routine_does_not_hide_a_right_one(blas, wrong, right):
    (row,) = bench("1x64x64", "--against", blas, env={"FAKE_BLAS_FAULT": wrong})["rows"]
    assert row["peers"]["OpenBLAS"]["kernel"] == right
    assert "ratio" in row


def test_cases_that_cannot_run_say_why(blas):
    huge = "x".join([str(10**12)] * 3)
    rows = bench("8x8x8", huge, "--dtype", "f16,i32", "--against", blas)["rows"]
    assert rows[0]["us"] > 0
    assert rows[0]["peers"] == {"OpenBLAS": {"skipped": "no routine for f16"}}
    assert "of memory" in rows[1]["skipped"]
    assert "i32" in rows[2]["skipped"]


def test_a_workload_gets_its_total_time_and_a_table(blas, tmp_path):
    shapes, saved, table = (tmp_path / name for name in ("in.csv", "out.json", "out.csv"))
    shapes.write_text("m,n,k,count\n32,32,32,1000\n4,5,6,7\n32,32,32,500\n")
    peers = ["--against", blas] * 2
    done = tilemul("bench", *BRIEFLY, "--shapes", shapes, *peers, "--json", saved, "--csv", table)
    assert "tilemul would" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Verdict: every result is right")
    assert done.stderr == ""  # No progress, since it is not a terminal.

    results = json.loads(saved.read_text())
    large, small = results["rows"]
    seconds = (1500 * large["us"] + 7 * small["us"]) * 1e-6
    assert results["summary"][0]["seconds"] == pytest.approx(seconds, rel=1e-3)
    first, _ = csv.DictReader(io.StringIO(table.read_text()))
    assert float(first["us"]) == large["us"]
    assert float(first["OpenBLAS#2_us"]) == large["peers"]["OpenBLAS#2"]["us"]
    assert listed("--shapes", table) == listed("--shapes", shapes)


def test_a_name_does_not_become_a_formula(blas, tmp_path):
    library = tmp_path / '=SUM(1,"2").so'
    library.write_bytes(blas.read_bytes().replace(b"openblas_get", b"nameless_get"))
    text = tilemul("bench", *BRIEFLY, "4x4x4", "--against", library, "--csv", "-").stdout
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["best_peer"] == "'" + library.stem


def test_ctrl_c_keeps_the_finished_rows(tmp_path):
    saved = tmp_path / "out.json"
    terminal, screen = pty.openpty()
    shapes = [f"{side}x8x8" for side in range(1, 400)]
    flags = ["--device", "cpu", "--threads", 1, "--against", "none", "--json", saved]
    with start("bench", *shapes, *flags, stderr=screen) as process:
        progress = b""
        while b"left" not in progress:
            progress += os.read(terminal, 1000)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGINT)  # As `timeout` would.
        table = process.stdout.read()
    os.close(terminal)
    os.close(screen)
    results = json.loads(saved.read_text())
    assert process.returncode == 130
    assert not results["complete"]
    assert 0 < len(results["rows"]) == table.count("\nf32 NN") < len(shapes)
    assert "stopped early" in table


def test_without_gnuplot_the_results_are_saved(tmp_path):
    flags = ["--against", "none", "--lone", "--plot", tmp_path / "new"]
    done = tilemul("bench", *BRIEFLY, "4x4x4", *flags, env={"PATH": tmp_path}, status=1)
    assert "install" in done.stderr
    (saved,) = (tmp_path / "new").iterdir()
    assert json.loads(saved.read_text())["method"]["calls"] == "lone"


@pytest.mark.parametrize(
    ("flags", "calls"),
    [([], "streamed"), (["--calls", "lone"], "lone"), (["--calls", "lone", "--lone"], "lone")],
)
def test_the_way_of_calling_is_recorded(flags, calls):
    results = as_json("bench", *BRIEFLY, "4x4x4", "--against", "none", *flags)
    assert results["method"]["calls"] == calls


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["between"], "the device is the CPU"),
        (["streamed", "--lone"], "--lone conflicts with --calls streamed"),
        (["often"], "use between, streamed or lone"),
    ],
)
def test_bad_ways_of_calling(flags, words):
    assert words in refusal("bench", *BRIEFLY, "4x4x4", "--calls", *flags)


def test_a_full_disk_keeps_the_old_results(tmp_path):
    saved = tmp_path / "out.json"
    saved.write_text("old")
    flags = ["--against", "none", "--json", saved]
    done = tilemul("bench", *BRIEFLY, "4x4x4", *flags, status=1, preexec_fn=file_size_limit(100))
    assert "cannot write" in done.stderr
    assert saved.read_text() == "old"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--against", "/missing/libblas.so"], "was not found"),
        (["--against", "cublas"], "no such peer"),
        (["--tile", "16,16,16,1"], "tile"),
        (["--dtype", "i32"], "i32"),
        (["--json", "/missing/out.json"], "folder does not exist"),
        (["--json", "-", "--csv", "-"], "its own file"),
        (["--plot", "/dev/null/pictures"], "cannot be used as a folder"),
        (["--plot", ".", "--format", "gif"], "pdf, png or svg"),
    ],
)
def test_refusals_come_before_the_run(flags, words):
    against = [] if "--against" in flags else ["--against", "none"]
    assert words in refusal("bench", *BRIEFLY, "4x4x4", *against, *flags)


def test_a_plan_is_timed_on_request():
    results = bench("4x4x4", "3x40x50x60", "--planned", "--against", "none")
    assert results["method"]["planned"] == "yes"
    assert all(row["error"] < 1e-6 for row in results["rows"])


def test_installed_peers_do_the_same_job():
    flags = ["--dtype", "f32,f64,bf16", "--layout", "NT,TN", "--rounds", 1, "--turn-ms", 1]
    results = as_json("bench", "2x33x17x9", "33x1x9", *flags, "--threads", 1)
    if all(peer["name"] == "ggml" for peer in results["peers"]):
        pytest.skip("no peer for unquantised weights is installed")
    timings = [timing for row in results["rows"] for timing in row["peers"].values()]
    assert [timing for timing in timings if "failure" in timing] == []
    assert all("ratio" in row for row in results["rows"] if row["dtype"] == "f32")
    flags[1:2] = ["f32", "--activation", "none,relu,gelu_tanh,silu", "--bias"]
    for row in as_json("bench", "32x48x64", *flags, "--threads", 1)["rows"]:
        assert [timing for timing in row["peers"].values() if "failure" in timing] == []


def test_weights_that_rotate_through_memory_give_right_results():
    # B and its gate take just over 1 MiB, from which a CPU's calls take copies in turn.
    (row,) = bench("1x512x1024", "--bits", 8, "--gate", "--against", "none")["rows"]
    assert 0 < row["error"] < 1e-5


@pytest.fixture(scope="module")
def against_ggml():
    if "ggml" not in [peer["name"] for peer in bench("1x1x1")["peers"]]:
        pytest.skip("ggml is not installed")

    def timings(*arguments):
        rows = bench(*arguments, "--against", "ggml")["rows"]
        return [(row.get("variant", {}), row["peers"]["ggml"]) for row in rows]

    return timings


def test_ggml_is_judged_by_the_weights_that_it_multiplies(against_ggml):
    formats = "q4_0,q5_0,q5_1,q8_0,q4_k,q5_k,q6_k,mxfp4"
    # Only the first shape can be repacked.
    named = against_ggml("5x32x512", "1x35x256", "--weights", formats)
    assert len(named) == 16
    for variant, timing in named:
        assert timing["kernel"].split()[0] == variant["weights"]
    by_bits = against_ggml("5x32x512", "5x32x96", "--bits", "4,8", "--group", 32)
    rivals = {"4": ("q4_0", "q4_k"), "8": "q8_0"}
    for variant, timing in by_bits:
        assert timing["kernel"].startswith(rivals[variant["bits"]])
    for _, timing in named + by_bits:
        assert "failure" not in timing
        assert 1e-3 < timing["error"] < 2e-2  # That of 8-bit activations; 4-bit weights give 0.1.


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("4x16x256", "only with --bits or --weights"),
        ("4x16x256 --bits 4", "pass --group 32"),
        ("4x16x256 --weights nf4", "not raced with nf4"),
        ("4x16x128 --weights q4_k", "a multiple of 256"),
        ("4x16x256 --bits 8 --dtype bf16", "only in f32"),
        ("4x16x256 --bits 8 --layout TT", "transposed A"),
        ("4x16x256 --bits 8 --bias", "an epilogue"),
        ("4x16x256 --bits 8 --groups 2", "groups"),
        ("2x4x16x256 --bits 8", "a batch"),
    ],
)
def test_cases_that_ggml_cannot_take_say_why(against_ggml, flags, words):
    ((_, timing),) = against_ggml(*flags.split())
    assert words in timing["skipped"]
