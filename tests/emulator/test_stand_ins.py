"""The program's commands on AMD's and Apple's GPUs, through the stand-in runtimes."""

import itertools
import json
import platform
from pathlib import Path

import pytest
from workbench import BUILD, FULL, ROOT, THOROUGH, need, need_program, run

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the stand-ins are for x86-64 Linux",
)
STAND_INS = BUILD / "tests/emulator/stand_in"
PEERS = {"hip:1": "rocBLAS", "metal": "MPS"}


def environment_for(folder, small=True):
    return {
        "LD_LIBRARY_PATH": STAND_INS,
        "TILEMUL_CACHE_DIR": folder / "cache",
        "TILEMUL_NUM_THREADS": 1,
        **({"TILEMUL_TEST_SMALL_GPU": 1} if small else {}),
    }


@pytest.fixture
def tilemul(tmp_path):
    def as_json(*arguments, small=True, status=0, **variables):
        environment = environment_for(tmp_path, small) | variables
        command = [need_program(), *arguments, "--json", "-"]
        return json.loads(run(*command, env=environment, status=status, timeout=1200).stdout)

    return as_json


@pytest.mark.skipif(not THOROUGH, reason="part of make test-full and of CI")
@pytest.mark.parametrize("device", [*PEERS, *(["hip:0"] if FULL else [])])
def test_check_passes(tilemul, device):
    results = tilemul("check", "--device", device, small=False)
    assert results["passed"] and len(results["cases"]) > 40


@pytest.mark.parametrize("device", PEERS)
def test_bench_races_the_makers_library(tilemul, device):
    shapes = ["5x7x9", "1x7x9", "7x1x9", "3x5x7x9", "3x1x7x9"] if FULL else ["2x5x7x9", "1x7x9"]
    dtypes = ["f16", "bf16", "f32", *(["f64"] if device != "metal" else [])] if FULL else ["f16"]
    layouts = ["NN", "NT", "TN", "TT"] if FULL else ["NT"]
    cases = [*shapes, "--dtype", ",".join(dtypes), "--layout", ",".join(layouts)]
    results = tilemul("bench", "--device", device, "--rounds", 1, *cases)

    assert [peer["name"] for peer in results["peers"]] == [PEERS[device]]
    assert results["method"]["calls"] == "between"
    assert "foreign kernel whose time is included" in results["method"]["description"]
    assert results["limits"]["gb_s"] > 0 and set(results["limits"]["gflops"]) == set(dtypes)
    assert len(results["rows"]) == len(shapes) * len(dtypes) * len(layouts)
    for row in results["rows"]:
        peer = row["peers"][PEERS[device]]
        assert "failure" not in row and "failure" not in peer
        if (device, row["dtype"]) == ("metal", "bf16"):
            assert peer["skipped"] == "no routine for bf16"
        else:
            assert row["ratio"] > 0


# The stand-ins say that every turn takes a second, so the last turns here have three calls.
@pytest.mark.parametrize(
    ("device", "calls"),
    list(itertools.product(PEERS, ["between", "streamed", "lone"]))
    if FULL
    else [("hip:1", "between"), ("metal", "streamed")],
)
def test_a_faulty_foreign_kernel_spoils_every_librarys_result(tilemul, tmp_path, device, calls):
    name = "run/device/foreign.cu"
    faulty = tmp_path / "kernels" / name
    faulty.parent.mkdir(parents=True)
    faulty.write_text((ROOT / "src/gpu" / name).read_text().replace("params.zero", "1"))
    spoiled = calls == "between"
    flags = ["--device", device, "--calls", calls, "--rounds", 1, "--turn-ms", 3000]
    case = ["1x7x9", "--layout", "NT"]
    results = tilemul(
        "bench", *flags, *case, status=int(spoiled), TILEMUL_KERNEL_DIR=tmp_path / "kernels"
    )
    (row,) = results["rows"]
    assert results["method"]["calls"] == calls
    assert ("failure" in row) == ("failure" in row["peers"][PEERS[device]]) == spoiled


@pytest.mark.parametrize("device", PEERS if THOROUGH else ["metal"])
def test_tune_saves_a_winner(tilemul, device):
    results = tilemul("tune", "--device", device, "--candidates", 2, "--dtype", "f16", "20x24x16")
    assert [row["candidates"] for row in results["rows"]] == [2]
    assert results["rows"][0]["kernel"] in Path(results["file"]).read_text()


def test_tune_fits_a_profile_and_checks_it_on_every_fourth_product(tilemul):
    shapes = [f"{m}x16x16" for m in range(2, 18)]
    results = tilemul("tune", "--profile", "--device", "hip:1", "--candidates", 2, *shapes)
    assert (results["fitted_to"], results["held_out"]) == (12, 4)
    gains = results["previous"]["mean"] > 1.003 * results["fitted"]["mean"]
    assert Path(results["file"]).is_file() == gains


@pytest.mark.skipif(not THOROUGH, reason="part of make test-full and of CI")
@pytest.mark.parametrize("device", PEERS if FULL else ["metal"])
def test_report_races_a_tile(tmp_path: Path, device: str) -> None:
    command = ["report", "--device", device, "tile-16,16,16"]
    run(need_program(), *command, env=environment_for(tmp_path), cwd=tmp_path, timeout=1200)
    info, tile = json.loads((tmp_path / "tilemul-report.json").read_text())["parts"]
    assert any(found["id"] == device for found in info["results"]["devices"])
    assert [row["peers"][PEERS[device]]["us"] > 0 for row in tile["results"]["rows"]] == [True] * 8


@pytest.mark.parametrize(
    ("mac", "refusal"),
    [("virtual", None), ("limited", "does not pass on the matrix"), ("Intel", "need an M1")],
)
def test_a_mac_is_judged_by_its_features(mac: str, refusal: str | None) -> None:
    environment = {"LD_LIBRARY_PATH": STAND_INS, "TILEMUL_TEST_MAC": mac}
    command = ["bench", "--device", "metal", "--list", "2x2x2"]
    done = run(need_program(), *command, env=environment, status=2 if refusal else 0)
    assert (refusal or "") in done.stderr


# PyTorch's wheels have the first form, and wheels that auditwheel has repaired the second.
@pytest.mark.parametrize("ending", [".so", "-1a2b3c4d.so.6.3"])
def test_the_loaded_hip_runtime_comes_before_the_systems(tmp_path: Path, ending: str) -> None:
    older = (STAND_INS / "libamdhip64.so.7").read_bytes().replace(b"64.so.7\0", b"64.so.6\0")
    loaded = [tmp_path / f"lib{name}{ending}" for name in ("amdhip64", "hiprtc")]
    for path in loaded:
        path.write_bytes(older)
    for name in ("libamdhip64.so.7", "libhiprtc.so.7"):  # They load, and have nothing of HIP.
        (tmp_path / name).symlink_to(STAND_INS / "libobjc.A.dylib")
    environment = {"LD_LIBRARY_PATH": tmp_path, "LD_PRELOAD": ":".join(map(str, loaded))}
    said = run(need_program(), "info", env=environment).stdout
    assert "emulated MI300X" in said and str(loaded[1]) in said


def test_hip_is_found_in_a_wheel(tmp_path: Path) -> None:
    folder = tmp_path / "lib/python3.12/site-packages/_rocm_sdk_core/lib"
    folder.mkdir(parents=True)
    (folder / "libamdhip64.so.7").symlink_to(STAND_INS / "libamdhip64.so.7")
    if "hip:0" in run(need_program(), "info").stdout or Path("/opt/rocm").exists():
        pytest.skip("an installed ROCm comes first")
    assert "emulated MI300X" in run(need_program(), "info", env={"VIRTUAL_ENV": tmp_path}).stdout


def assert_gpu_tests_pass(suite, environment):
    program = BUILD / "tests/gpu/gpu_test"
    need(program.exists(), "the tests (TILEMUL_BUILD_TESTS)")
    said = run(program, f"--gtest_filter={suite}.*", env=environment).stdout
    assert "[       OK ]" in said and "SKIPPED" not in said


def test_streams_captures_and_memory(tmp_path):
    environment = {"LD_LIBRARY_PATH": STAND_INS, "TILEMUL_CACHE_DIR": tmp_path}
    assert_gpu_tests_pass("Streams", environment | {"TILEMUL_TEST_SMALL_GPU": 1})


@pytest.mark.parametrize("library", ["libamdhip64.so.7", "libobjc.A.dylib"])
def test_integer_overflow_and_bad_offsets_are_reported(tmp_path, library):
    (tmp_path / library).symlink_to(STAND_INS / library)
    (tmp_path / "libhiprtc.so.7").symlink_to(STAND_INS / "libhiprtc.so.7")
    environment = {"LD_LIBRARY_PATH": tmp_path, "TILEMUL_CACHE_DIR": tmp_path / "cache"}
    assert_gpu_tests_pass("Overflow", environment)


# A probe fails unless its sums are the model's.
@pytest.mark.skipif(not FULL, reason="bench has run two of the probes; part of make test-full")
@pytest.mark.parametrize("device", ["hip:0", *PEERS])
def test_peak_runs_its_probes(tilemul, device):
    names = [] if device == "metal" else ["f32_16x16x16_bf16", "i32_16x16x"]
    results = tilemul("peak", "--device", device, "--ms", 1, *names)
    assert len(results["instructions"]) >= 2
    assert all(row["burst"] > 0 for row in [*results["instructions"], results["memory"]])
