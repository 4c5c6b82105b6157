"""The command line as a whole, `info` and `check`."""

import pytest
from program import as_json, refusal, tilemul


def test_help_and_version():
    assert tilemul("--version").stdout == f"tilemul {as_json('info')['tilemul']}\n"
    assert "compare" in tilemul("--help").stdout
    assert "--against" in tilemul("bench", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "name a command"), (["bnech"], "bnech"), (["mul", "a.npy"], "tilemul mul --help")],
)
def test_bad_usage(arguments, words):
    assert words in refusal(*arguments)


def test_info_accounts_for_every_back_end():
    info = as_json("info", env={"TILEMUL_NUM_THREADS": 1, "TILEMUL_ISA": "generic"})
    cpu = info["devices"][0]
    assert (cpu["id"], cpu["arch"], cpu["threads"]) == ("cpu", "generic", 1)
    found = {device["id"].partition(":")[0] for device in info["devices"]}
    missing = {each["subject"] for each in info["missing"] if each["section"] == "devices"}
    assert found ^ missing == {"cpu", "cuda", "hip", "metal"}
    assert all(each["why"] for each in info["missing"])
    assert cpu["name"] in tilemul("info").stdout


def test_check():
    report = as_json("check", "--device", "cpu")
    assert report["passed"]
    assert {"f64", "f32", "f16", "bf16"} <= {case["name"].split()[0] for case in report["cases"]}
    assert "cuda:99" in refusal("check", "--device", "cuda:99")
