"""`tilemul plot` and `tilemul compare`, on made-up results."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from program import as_json, refusal, tilemul
from workbench import need


def row(us=10.0, peer_us=20.0, **changes):
    case = {"suite": "square", "dtype": "f16", "layout": "NN", "m": 64, "n": 64, "k": 64}
    return {**case, "us": us, "spread": 0.01, "peers": {"BLAS": {"us": peer_us}}, **changes}


@pytest.fixture
def save(tmp_path):
    def saved(rows, **changes):
        results = {
            "format": "tilemul-bench",
            "version": 1,
            "device": {"name": "Acme(R) GPU 9000"},
            "peers": [{"name": "BLAS", "version": "1.0"}],
            "limits": {"gb_s": 3000, "gflops": {"f16": 9e5}},
            "rows": rows,
        }
        path = tmp_path / f"{len(list(tmp_path.glob('*.json')))}.json"
        path.write_text(json.dumps({**results, **changes}))
        return path

    return saved


@pytest.fixture
def plot(tmp_path):
    need(shutil.which("gnuplot"), "gnuplot")

    def pictures(*arguments):
        tilemul("plot", *arguments, "-o", tmp_path / "out", cwd=tmp_path)
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    return pictures


def words_in(svg):
    return [text.strip() for text in ElementTree.fromstring(svg).itertext() if text.strip()]


def test_the_gemv_pages(save, plot):
    cases = as_json("bench", "gemv", "--device", "cpu", "--list")["cases"]
    pictures = plot(save([row(**case) for case in cases]), "--format", "svg")
    pages = [f"{dtype}_{kind}" for dtype in ("f32", "f16") for kind in ("gemv", "gemv_t")]
    names = [*pages, "gemv_ratios", "roofline"]
    assert set(pictures) == {f"Acme_GPU_9000_{name}.svg" for name in names}
    words = words_in(pictures["Acme_GPU_9000_f16_gemv_t.svg"])
    assert [text for text in words if " length " in text] == [
        f"{side} length {fixed}" for fixed in (128, 512, 2048, 4096) for side in ("input", "output")
    ]
    assert words.count("GB/s") == words.count("28679") == 8
    assert {"tilemul", "BLAS 1.0", "measured memory limit"} <= set(words)


def test_square_has_a_panel_per_layout(save, plot):
    rows = [row(layout=name, m=n, n=n, k=n) for name in ("NN", "NT", "TT") for n in (64, 96, 128)]
    pictures = plot(save(rows), "--format", "svg")
    words = words_in(pictures["Acme_GPU_9000_f16_square.svg"])
    assert {"layout NN", "layout NT", "layout TT", "M = N = K", "TFLOP/s"} <= set(words)
    assert "2.00" in words_in(pictures["Acme_GPU_9000_square_ratios.svg"])
    assert "memory, 3000 GB/s" in words_in(pictures["Acme_GPU_9000_roofline.svg"])


def test_a_users_shapes_get_a_curve_for_each_size_that_varies(save, plot):
    cases = as_json("bench", "1:8x96x80", "32:256x32:256x7", "3x5x9", "9x3x5", "--list")["cases"]
    pictures = plot(save([row(**{**case, "dtype": "f16"}) for case in cases]), "--format", "svg")
    words = words_in(pictures["Acme_GPU_9000_f16_shapes.svg"])
    assert {"layout NN, N = 96, K = 80", "M", "layout NN, K = 7", "M = N", "256"} <= set(words)
    assert {"3x5x9", "9x3x5"} <= set(words)
    assert {"1x96x80", "256x256x7"} <= set(words_in(pictures["Acme_GPU_9000_roofline.svg"]))


def test_two_runs_share_a_picture(save, plot):
    rows = [row(m=n, n=n, k=n) for n in (64, 96, 128)]
    old, new = save(rows[:2], tilemul="0.1.0"), save(rows[1:], device={"name": "Other"})
    pictures = plot(
        old.rename(old.with_stem("before")), new.rename(new.with_stem("after")), "--format", "svg"
    )
    words = words_in(pictures["together_f16_square.svg"])
    assert {"before", "after", "before, best peer", "64", "96", "128"} <= set(words)
    assert "Acme(R) GPU 9000 and Other: f16 square products" in words


def test_thread_counts_share_a_picture(save, plot):
    rows = [row(m=n, n=n, k=n, threads=count) for count in (1, 4) for n in (64, 96)]
    limits = [{"threads": count, "gb_s": 10 * count} for count in (1, 4)]
    pictures = plot(save(rows, limits_by_threads=limits), "--format", "svg")
    assert {"1 thread", "4 threads"} <= set(words_in(pictures["together_f16_square.svg"]))
    assert "Acme_GPU_9000_4_threads_roofline.svg" in pictures


def test_formats_and_two_runs_of_one_device(save, plot):
    bare = save([row(suite="shapes", peers={}), row(us=0, skipped="too large")], limits={})
    pictures = plot(bare, bare)
    rooflines = {"Acme_GPU_9000_roofline.pdf", "Acme_GPU_9000_roofline_2.pdf"}
    assert set(pictures) == {*rooflines, "together_f16_shapes.pdf"}
    assert pictures["Acme_GPU_9000_roofline.pdf"].startswith(b"%PDF")
    assert plot(bare, "--format", "png")["Acme_GPU_9000_roofline.png"].startswith(b"\x89PNG")


def test_text_stays_text(save, plot, tmp_path):
    text = "../'\"`touch made`\nsystem 'touch made'; @x %s <b> & a_b^c\\"
    peers = {text: {"us": 1}}
    rows = [
        row(suite=suite, label=text, peers=peers, m=m) for suite in ("square", text) for m in (8, 9)
    ]
    saved = save(rows, device={"name": text, "driver": text}, peers=[{"name": text}], date=text)
    pictures = plot(saved, "--format", "svg")
    assert sorted(path.name for path in tmp_path.iterdir()) == [saved.name, "out"]
    assert len(pictures) == 5
    for name, svg in pictures.items():
        assert name.removesuffix(".svg").replace("_", "").isalnum()
        assert any("`touch made`" in words and "%s <b> & a_b^c" in words for words in words_in(svg))


@pytest.mark.parametrize(
    ("new", "change"),
    [
        (row(10.4), "none"),
        (row(11), "slower"),
        (row(9), "faster"),
        (row(11, spread=0.2), "none"),
        (row(12, 24), "none"),  # The whole machine was slower.
        (row(20, 40), "slower"),  # Too much for that.
        (row(10, 10), "none"),  # Only the peer changed.
        (row(5, failure="c[0][0][0] is nan"), "wrong"),
        (row(0, skipped="too large"), "skipped"),
    ],
)
def test_what_counts_as_a_change(save, new, change):
    status = 0 if change in ("none", "faster") else 1
    files = save([row(), row(m=8)]), save([new, row(m=9)])
    (case,) = as_json("compare", *files, status=status)["cases"]
    assert (case["case"], case["change"]) == ("f16 NN 64x64x64", change)
    assert ("64x64x64" in tilemul("compare", *files, status=status).stdout) == (change != "none")


@pytest.mark.parametrize(
    ("size", "us", "gb_s", "gflops", "change"),
    [
        (4096, 20, 3000, 4.5e5, "none"),  # The rate halved,
        (4096, 30, 3000, 4.5e5, "slower"),
        (4096, 20, 1500, 9e5, "slower"),  # and a large cube does not wait for memory.
        (64, 20, 1500, 9e5, "none"),
        (4096, 5, 3000, 18e5, "none"),
        (4096, 10, 3000, 18e5, "none"),  # Only the limit moved.
    ],
)
def test_a_machine_whose_limits_moved(save, size, us, gb_s, gflops, change):
    cube = {"m": size, "n": size, "k": size, "peers": {}}
    limits = {"gb_s": gb_s, "gflops": {"f16": gflops}}
    files = save([row(**cube)]), save([row(us, **cube)], limits=limits)
    done = tilemul("compare", *files, "--json", "-", status=int(change == "slower"))
    assert json.loads(done.stdout)["cases"][0]["change"] == change
    assert "measured limits moved" in done.stderr


@pytest.mark.parametrize("kept", [0, 1])
def test_a_run_that_stopped_early(save, kept):
    rows = [row(), row(m=8)]
    whole, cut = save(rows), save(rows[:kept], complete=False)
    for files in (whole, cut), (cut, whole):
        assert f"{cut} is incomplete" in tilemul("compare", *files, status=1).stderr
        assert len(as_json("compare", *files, status=1)["missing"]) == 2 - kept
    assert "lacks 0" in tilemul("compare", whole, save(rows, complete=False)).stderr


def test_the_threshold_and_different_conditions(save):
    files = save([row()]), save([row(12)], method={"threads": "1"})
    assert "differ in threads" in tilemul("compare", *files, "--threshold", 25).stderr


def test_different_ways_of_calling(save):
    old, new = (save([row()], method={"calls": x, "description": x}) for x in ("lone", "between"))
    (note,) = tilemul("compare", old, new).stderr.splitlines()
    assert "were 'lone' and the new run's 'between'" in note and "same --calls" in note
    assert tilemul("compare", new, new).stderr == ""


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 2}, "upgrade"),
        ({"format": "other"}, "no benchmark results"),
        ({"rows": None}, "rows is null"),
        ({"rows": [row(m=0)]}, "rows[0].m is '0'"),
        ({"rows": [row(us="fast")]}, "rows[0].us is 'fast'"),
        ({"rows": [row(layout="N'")]}, "rows[0].layout"),
        ({"rows": [row(peers={"BLAS": 3})]}, "rows[0].peers.BLAS is '3'"),
        ({"limits_by_threads": [{"threads": 2}], "rows": [row(threads=3)]}, "rows[0].threads"),
        ({"rows": [row(m=1)]}, "no case in common"),
    ],
)
def test_bad_results(save, changes, words):
    assert words in refusal("compare", save([row()]), save(**{"rows": [row()], **changes}))
