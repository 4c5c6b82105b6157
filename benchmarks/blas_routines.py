"""Race the overlay's routines against other BLAS libraries, on square column-major matrices.

A ratio is the fastest peer's time over tilemul's. Sides, triangles and transpositions take turns
from case to case. The libraries' results must agree.
"""

import argparse
import ctypes
import functools
import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from workers import Worker, least_seconds, serve

TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}

# Each routine's flags in turn, and then its other arguments: a size, alpha, beta, or an operand.
ROUTINES = {
    "gemm": ("NN NC CN", "nnnaABbC"),
    "gemv": ("N C", "nnaAxby"),
    "symv": ("L U", "naAxby"),
    "hemv": ("L U", "naAxby"),
    "gemmt": ("LNN UNT LTN", "nnaABbC"),
    "syrk": ("LN UT UN LT", "nnaAbC"),
    "herk": ("LN UC UN LC", "nnaAbC"),
    "syr2k": ("LN UT UN LT", "nnaABbC"),
    "her2k": ("LN UC UN LC", "nnaABbC"),
    "symm": ("LL RU LU RL", "nnaABbC"),
    "hemm": ("LL RU LU RL", "nnaABbC"),
    "trmm": ("LLNN RUNN LUCN RLCU", "nnaAC"),
    "trsm": ("LLNU RLCN LUNN RUNN LUCN", "nnaAC"),
}


@functools.lru_cache(maxsize=1)
def operands(letter: str, n: int) -> dict[str, Any]:
    """Return random operands on cache lines. The triangles of A are well conditioned."""
    random = np.random.default_rng(n)

    def draw(*shape: int) -> Any:
        parts = random.random((*shape, 2 if letter in "cz" else 1)) - 0.5
        values = parts.view(complex if letter in "cz" else float)[..., 0].astype(TYPES[letter])
        memory = np.empty(values.nbytes + 64, np.uint8)
        aligned = memory[-memory.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
        aligned[:] = values.ravel()
        return aligned

    found = {name: draw(n, n) for name in "ABCO"} | {name: draw(n) for name in "xyo"}
    found["A"] *= 4 / n
    found["A"][:: n + 1] = 2
    return found


def answer(library: Any, letter: str, routine: str, flags: str, n: int) -> object:
    """Return one turn's seconds and a sample of the result, or None if the routine is missing."""
    name = f"{letter}{routine}_"
    call: Callable[..., object] | None = getattr(library, name, None)
    if (call := call or getattr(library, f"scipy_{name}", None)) is None:
        return None
    data = operands(letter, n)
    size, step, one = ctypes.c_int(n), ctypes.c_int(1), np.ones(1, TYPES[letter])
    arguments: list[object] = [flag.encode() for flag in flags]
    for kind in ROUTINES[routine][1]:
        if kind == "n":
            arguments.append(ctypes.byref(size))
        else:
            arguments.append(ctypes.c_void_p(data.get(kind, one).ctypes.data))
        if kind in data:
            arguments.append(ctypes.byref(size if kind.isupper() else step))
    arguments += [ctypes.c_size_t(1)] * len(flags)
    result, before = (data["y"], data["o"]) if routine.endswith("v") else (data["C"], data["O"])
    seconds = least_seconds(
        functools.partial(call, *arguments), lambda: np.copyto(result, before), 0.003
    )
    return seconds, result[:: 1 + result.size // 97].real.tolist()


def race(workers: dict[str, Worker], case: tuple[str, str, str, int], rounds: int) -> float:
    """Print a case's line, and return its ratio."""
    times: dict[str, float] = {}
    results = {}
    for _ in range(rounds):
        for name, worker in workers.items():
            if reply := worker.ask(*case):
                times[name] = min(times.get(name, reply[0]), reply[0])
                results[name] = reply[1]
    ours = times.pop("tilemul")
    best = min(times, key=times.__getitem__)
    tolerance = 1e-3 if case[0] in "sc" else 1e-11
    np.testing.assert_allclose(results["tilemul"], results[best], rtol=0, atol=tolerance)
    letter, routine, flags, n = case
    label = f"{letter}{routine} {flags}"
    print(f"{label:12} {n:5} {ours * 1e6:10.1f} µs  {best:9} {times[best] / ours:5.2f}", flush=True)
    return times[best] / ours


def main() -> None:
    """Run the race, or one of its contestants."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overlay", help="libtilemul_blas.so")
    parser.add_argument("peers", nargs="*", metavar="NAME=LIBRARY")
    parser.add_argument("--routines", default=",".join(ROUTINES))
    parser.add_argument("--types", default="sdcz")
    parser.add_argument("--sizes", default="64,128,256,512,1024")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(functools.partial(answer, ctypes.CDLL(options.overlay)))
    if not options.peers:
        parser.error("name a peer, such as OpenBLAS=/usr/lib/libopenblas.so")
    libraries = {"tilemul": options.overlay} | dict(peer.split("=", 1) for peer in options.peers)
    ratios: dict[str, list[float]] = {routine: [] for routine in options.routines.split(",")}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                closing(Worker([__file__, "--serve", path], options.threads, {}))
            )
            for name, path in libraries.items()
        }
        for letter in options.types:
            for n in map(int, options.sizes.split(",")):
                for routine, found in ratios.items():
                    # Few libraries have a complex symv.
                    if routine.startswith("he") if letter in "sd" else routine == "symv":
                        continue
                    flags = ROUTINES[routine][0].split()
                    case = letter, routine, flags[len(found) % len(flags)], n
                    found.append(race(workers, case, options.rounds))
    for routine, found in ratios.items():
        if found:
            print(f"{routine:6} {statistics.geometric_mean(found):.2f} ({min(found):.2f})")
    return None


if __name__ == "__main__":
    main()
