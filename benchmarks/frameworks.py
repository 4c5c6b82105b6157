#!/usr/bin/env python3
"""Races tilemul.matmul against whichever of NumPy, PyTorch, Triton, MLX and tinygrad is installed.

    python benchmarks/frameworks.py square llm --json frameworks.json
    tilemul plot frameworks.json -o pictures

Cases are chosen as for `tilemul bench`: suites, shapes, --shapes, --model, --dtype and --layout.
"""

import argparse
import dataclasses
import importlib
import importlib.util
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

BUILD = Path(__file__).resolve().parent.parent / "build"
COLUMNS = "{:<28} {:>9} {:>9} {:>8}  {:<9} {:>9} {:>7}"


def refuse(message: str) -> NoReturn:
    print(f"frameworks.py: {message}", file=sys.stderr)
    sys.exit(2)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    """This script's own arguments, and those for `tilemul bench`."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--device", help="cpu, cuda[:N] or metal; default: cuda if PyTorch has it")
    parser.add_argument("--against", action="append", help="race only this one; may be repeated")
    parser.add_argument("--threads", type=int, help="CPU threads for every framework")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each; default: 9")
    parser.add_argument("--eager", action="store_true", help="on cuda, time the host's work too")
    parser.add_argument("--json", metavar="FILE", help="for tilemul plot; - is standard output")
    arguments, selection = parser.parse_known_args()
    for name in "rounds", "threads":
        if getattr(arguments, name) is not None and getattr(arguments, name) < 1:
            refuse(f"--{name} is {getattr(arguments, name)}; use 1 or more")
    if arguments.json and not Path(arguments.json).parent.is_dir():
        refuse(f"--json is '{arguments.json}', whose folder does not exist")
    chosen = ("--shapes", "--model", "--tokens", "--dtype", "--layout", "--seed")
    for word in selection:
        if word.startswith("-") and word.partition("=")[0] not in chosen:
            refuse(f"unknown option {word}; see --help")
    return arguments, selection


def prepare_environment(threads: int | None) -> None:
    """As `tilemul bench` does. Libraries read these as they load."""
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    os.environ.setdefault("KMP_BLOCKTIME", "5")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "24")
    for library in ("OPENBLAS", "MKL", "OMP", "TILEMUL") if threads else ():
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    if importlib.util.find_spec("tilemul") is None:
        sys.path.append(str(BUILD / "python"))


def default_device() -> str:
    has_torch = importlib.util.find_spec("torch") is not None
    return "cuda" if has_torch and importlib.import_module("torch").cuda.is_available() else "cpu"


def list_cases(selection: list[str], device: str) -> list[dict[str, Any]]:
    """The program owns the suites, so it is asked for them."""
    candidates = os.environ.get("TILEMUL_PROGRAM"), str(BUILD / "tilemul"), "tilemul"
    program = next(filter(None, (shutil.which(name) for name in candidates if name)), None)
    if program is None:
        refuse("the tilemul program was not found; run make, or set TILEMUL_PROGRAM")
    command = [program, "bench", *selection, "--device", device, "--list", "--json", "-"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)
    cases: list[dict[str, Any]] = json.loads(done.stdout)["cases"]
    return cases


def load_peers(backend: str, against: list[str] | None) -> list[Any]:
    kinds = {
        kind.name.lower(): kind
        for kind in importlib.import_module("contestants").PEERS
        if backend in kind.devices
    }
    peers = []
    for name in dict.fromkeys(map(str.lower, against or kinds)):
        if name not in kinds:
            refuse(f"--against is '{name}'; on {backend}, use one of {', '.join(kinds)}")
        try:
            peers.append(kinds[name](backend))
        except ImportError as error:
            if against:
                refuse(f"--against {name}: {error}")
    return peers


def make_row(case: Any, entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    row = {key: value for key, value in dataclasses.asdict(case).items() if value}
    row |= entries.pop("tilemul")
    times = [peer["us"] for peer in entries.values() if "error" in peer]
    if "error" in row:
        row["gflops"] = float(f"{2e-3 * case.batch * case.m * case.n * case.k / row['us']:.4g}")
        if times:
            row["ratio"] = float(f"{min(times) / row['us']:.4g}")
    return {**row, "peers": entries}


def format_row(row: dict[str, Any]) -> str:
    batch = f"{row['batch']}x" if row["batch"] > 1 else ""
    name = "{dtype} {layout} {0}{m}x{n}x{k}".format(batch, **row)
    if "error" not in row:
        trouble = f"WRONG: {row['failure']}" if "failure" in row else f"skipped: {row['skipped']}"
        return f"{name:<28} {trouble}"
    right = {peer: entry["us"] for peer, entry in row["peers"].items() if "error" in entry}
    best = min(right, key=right.__getitem__, default="-")
    ratio = f"{row['ratio']:.2f}x" if right else "-"
    figures = f"{row['us']:g}", f"{row['gflops']:g}", f"{row['error']:.1e}"
    return COLUMNS.format(name, *figures, best, right.get(best, "-"), ratio)


def format_summary(rows: list[dict[str, Any]], peer: str) -> str:
    entries = [(row, row["peers"][peer]) for row in rows if "error" in row and peer in row["peers"]]
    ratios = [entry["us"] / row["us"] for row, entry in entries if "error" in entry]
    reasons = {entry.get("skipped") or entry.get("failure") for _, entry in entries} - {None}
    text = f"against {peer}: {len(ratios)} cases"
    if ratios:
        mean = statistics.geometric_mean(ratios)
        text += f", geometric mean {mean:.3f}x, worst {min(ratios):.3f}x"
    return text + "".join(f"\n  not counted: {reason}" for reason in sorted(reasons))


def write_json(path: str, results: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    """A row on each line. The file appears whole or not at all."""
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    text = f'{json.dumps(results)[:-1]}, "rows": [\n{lines}\n]}}\n'
    if path == "-":
        sys.stdout.write(text)
    elif os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_text(text)
    else:
        temporary = Path(f"{os.path.realpath(path)}.{os.getpid()}.tmp")
        temporary.write_text(text)
        temporary.replace(os.path.realpath(path))


def describe(tilemul: Any, device: Any, peers: list[Any], method: dict[str, str]) -> dict[str, Any]:
    return {
        "format": "tilemul-bench",
        "version": 1,
        "tilemul": tilemul.__version__,
        "date": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "device": {"id": device.device, "name": device.name, "arch": device.arch},
        "method": method,
        "peers": [peer.describe() for peer in peers],
        "complete": True,
    }


def main() -> int:
    arguments, selection = parse_arguments()
    prepare_environment(arguments.threads)
    try:  # Only now may NumPy load.
        races = importlib.import_module("races")
        name = (arguments.device or default_device()).lower()
        backend = name.partition(":")[0]
        cases = [races.Case(**case) for case in list_cases(selection, name)]
        ours = importlib.import_module("contestants").Tilemul(backend)
        if backend not in ours.devices:
            refuse(f"--device is '{name}'; use one of {', '.join(ours.devices)}")
        device = next(each for each in ours.module.devices() if each.device in (name, f"{name}:0"))
        cuda_track = races.EagerCudaTrack if arguments.eager else races.CudaTrack
        track = cuda_track(device.device) if backend == "cuda" else races.HostTrack()
    except ImportError as error:
        refuse(f"{error}; install it with pip")
    peers = load_peers(backend, arguments.against)

    method = {
        "description": f"median of interleaved rounds; {track.description}",
        "calls": "graphs from Python" if type(track) is races.CudaTrack else "from Python",
        "rounds": str(arguments.rounds),
    }
    if backend == "cpu":
        method["threads"] = str(ours.module.get_num_threads())
    results = describe(ours.module, device, peers, method)
    table = sys.stderr if arguments.json == "-" else sys.stdout
    print(f"tilemul {results['tilemul']} on {device.name}", file=table)
    for facts in results["peers"]:
        print("peer:", ", ".join(facts.values()), file=table)
    print(COLUMNS.format("", "µs", "GFLOP/s", "error", "best peer", "µs", "ratio"), file=table)
    rows = []
    try:
        for case in cases:
            rows.append(make_row(case, races.race(case, ours, peers, track, arguments.rounds)))
            print(format_row(rows[-1]), file=table, flush=True)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second must not lose the rows.
    finally:
        results["complete"] = len(rows) == len(cases)
        if arguments.json:
            write_json(arguments.json, results, rows)
    for peer in peers:
        print(format_summary(rows, peer.name), file=table)
    if any("failure" in row for row in rows):
        return 1
    return 0 if results["complete"] else 130


if __name__ == "__main__":
    sys.exit(main())
