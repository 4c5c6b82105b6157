"""Where the program's output goes, and what is left when writing fails."""

import io
import json
import os
import signal
import socket
import stat
import subprocess
import time

import numpy as np
import pytest
from program import BRIEFLY, PROGRAM, file_size_limit, refusal, start, tilemul

LIST = ["bench", "2x3x4", "--device", "cpu", "--list", "--json"]
BENCH = ["bench", "8x8x8", "--against", "none", *BRIEFLY]
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")


def run_with(*arguments, **streams):
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, **{"stderr": subprocess.PIPE, "text": True, **streams})


def is_listing(text):
    return json.loads(text)["cases"][0]["k"] == 4


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def link_to(target, path):
    path.symlink_to(target)
    return path


@needs_proc
@pytest.mark.parametrize("mode", ["a", "r+"])
@pytest.mark.parametrize("way", ["stdout", "stderr", "descriptor", "name"])
def test_a_log_keeps_its_contents(tmp_path, way, mode):
    log = tmp_path / "log"
    log.write_text("before\n")
    with log.open(mode) as file:
        file.seek(0, os.SEEK_END)
        number = {"stderr": 2, "descriptor": file.fileno()}.get(way, 1)
        path = log if way == "name" else link_to(f"/proc/self/fd/{number}", tmp_path / "link")
        streams = {"pass_fds": [number]} if number > 2 else {["stdout", "stderr"][number - 1]: file}
        assert run_with(*LIST, path, **streams).returncode == 0
        os.write(file.fileno(), b"after\n")
    before, *middle, after = log.read_text().splitlines()
    assert (before, after) == ("before", "after")
    assert is_listing("".join(middle))


@needs_proc
def test_another_process_keeps_its_log(tmp_path):
    with (tmp_path / "log").open("w+") as file:
        print("before", file=file, flush=True)
        tilemul(*LIST, f"/proc/{os.getpid()}/fd/{file.fileno()}")
    assert is_listing((tmp_path / "log").read_text().removeprefix("before\n"))
    assert (tmp_path / "log").read_text().startswith("before\n")


@needs_proc
def test_an_array_is_all_that_standard_output_gets(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    link = link_to("/proc/self/fd/1", tmp_path / "link")
    files = [tmp_path / "a.npy"] * 2
    done = run_with("mul", *files, "-o", link, stdout=subprocess.PIPE, text=False)
    assert done.stdout == (tmp_path / "a.npy").read_bytes()


def test_links_stay_links(tmp_path):
    (tmp_path / "sub").mkdir()
    first = link_to("sub/second", tmp_path / "first")
    second = link_to("../real", tmp_path / "sub" / "second")
    for _ in "dangling", "existing":
        tilemul(*LIST, first)
        assert first.is_symlink() and second.is_symlink()
        assert is_listing((tmp_path / "real").read_text())


def test_hard_links_share_the_new_contents_or_the_old(tmp_path):
    path, twin = tmp_path / "a", tmp_path / "b"
    path.write_text("old" * 1000)
    os.link(path, twin)
    tilemul(*LIST, path, status=1, preexec_fn=file_size_limit(20))
    assert twin.read_text() == "old" * 1000
    tilemul(*LIST, path)
    assert is_listing(twin.read_text())
    assert path.samefile(twin) and names_in(tmp_path) == ["a", "b"]


def test_a_file_keeps_its_permissions_and_owner(tmp_path):
    path = tmp_path / "a"
    path.touch()
    path.chmod(0o640)
    owner = (12345, 12346) if os.geteuid() == 0 else (os.geteuid(), path.stat().st_gid)
    os.chown(path, *owner)
    tilemul(*LIST, path)
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with start(*LIST, tmp_path / "pipe") as program:
        assert is_listing((tmp_path / "pipe").read_text())
        assert program.wait() == 0


def test_paths_that_cannot_be_written_are_refused_before_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for path, words in {
        link_to("loop", tmp_path / "loop"): "symbolic links",
        link_to("missing/file", tmp_path / "astray"): "folder does not exist",
        "new/": "is a folder",
        "x" * 300: "too long",
        "socket": "is a socket",
    }.items():
        assert words in refusal(*BENCH, "--json", path)
    assert names_in(tmp_path) == ["astray", "loop", "socket"]


def test_a_writable_file_in_a_read_only_folder(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    path.chmod(0o666)
    tmp_path.chmod(0o555)
    # Root may write anywhere. Another user cannot search the folders above, hence the descriptor.
    user = {"user": 65534} if os.geteuid() == 0 else {}
    with PROGRAM.open("rb") as program:
        if user:
            user |= {"executable": f"/proc/self/fd/{program.fileno()}"}
        options = {"cwd": tmp_path, "pass_fds": [program.fileno()], **user}
        assert "folder takes no new file" in refusal(*BENCH, "--json", path.name, **options)
    assert path.read_text() == "old"


def test_two_outputs_need_two_files(tmp_path):
    link = link_to("run", tmp_path / "link")
    assert "its own file" in refusal(*BENCH, "--json", "./run", "--csv", link, cwd=tmp_path)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_leaves_no_partial_file(tmp_path, name):
    np.save(tmp_path / "a.npy", np.ones((4096, 1), "f4"))
    np.save(tmp_path / "b.npy", np.ones((1, 4096), "f4"))
    output, number = tmp_path / "c.npy", getattr(signal, name)
    output.write_bytes(b"old")

    def is_writing():
        try:
            return any(path.stat().st_size for path in tmp_path.glob(".tilemul-*"))
        except FileNotFoundError:
            return False

    options = {"cwd": tmp_path, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with start("mul", "a.npy", "b.npy", "-o", output, "--device", "cpu", **options) as program:
        while program.poll() is None and not is_writing():
            time.sleep(0.0005)
        program.send_signal(number)
        status = program.wait()
    assert names_in(tmp_path) == ["a.npy", "b.npy", "c.npy"]
    contents = output.read_bytes()
    if contents == b"old":
        assert status == -number
    else:
        assert np.load(io.BytesIO(contents)).all()
        pytest.skip("the signal came after the file was written")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", [["--help"], ["mma", "list"], ["info"], BENCH], ids=str)
def test_standard_output_on_a_full_disk(tmp_path, command):
    saved = [] if command == ["--help"] else ["--json", tmp_path / "saved"]
    with open("/dev/full", "w") as full:
        done = run_with(*command, *saved, stdout=full)
    assert done.returncode == 1
    assert "standard output: No space left on device" in done.stderr
    assert not saved or json.loads(saved[1].read_text())["version"] == 1


def test_a_run_whose_reader_leaves_saves_its_rows(tmp_path):
    cases = [f"{side}x8x8" for side in range(1, 500)]
    flags = ["--against", "none", *BRIEFLY, "--json", tmp_path / "run"]
    with start("bench", *cases, *flags) as program:
        next(line for line in program.stdout if "2x8x8" in line)
        program.stdout.close()
    assert len(json.loads((tmp_path / "run").read_text())["rows"]) >= 2


def test_an_endless_or_huge_shader_is_refused(tmp_path):
    with (tmp_path / "huge.metal").open("w") as file:
        file.truncate(1 << 30)
    for path in tmp_path / "huge.metal", "/dev/zero":
        assert "limit of 16 MiB" in refusal("mma", "rewrite", path)
