"""Race the reference LAPACK over the overlay against a tuned library's own LAPACK.

A ratio is the peer's time over that of the reference with the overlay. The results must agree.
"""

import argparse
import ctypes
import functools
from contextlib import closing
from typing import Any

import numpy as np
from workers import Worker, least_seconds, serve


def answer(library: Any, routine: str, n: int) -> object:
    """Return one turn's seconds, and a sample of the factors."""
    values = np.random.default_rng(n).standard_normal((n, n))
    matrix = values + values.T + 4 * n**0.5 * np.eye(n) if routine == "dpotrf" else values
    a, vector, pivots = matrix.copy(), np.ones(n), np.zeros(n, np.int32)
    work, info = np.zeros(128 * n), ctypes.c_int()
    size, one, work_size = (ctypes.byref(ctypes.c_int(x)) for x in (n, 1, work.size))
    arguments: dict[str, list[object]] = {
        "dgesv": [size, one, a.ctypes, size, pivots.ctypes, vector.ctypes, size],
        "dpotrf": [b"L", size, a.ctypes, size],
        "dgeqrf": [size, size, a.ctypes, size, vector.ctypes, work.ctypes, work_size],
    }
    call = getattr(library, f"{routine}_", None) or getattr(library, f"scipy_{routine}_")
    last = ctypes.byref(info), ctypes.c_size_t(1)  # The second is the length of a flag, if any.
    seconds = least_seconds(
        functools.partial(call, *arguments[routine], *last), lambda: np.copyto(a, matrix), 0.3
    )
    if info.value != 0:
        raise SystemExit(f"{routine} failed with info {info.value}")
    return seconds, a.diagonal()[:: 1 + n // 97].tolist()


def main() -> None:
    """Run the race, or one of its two contestants."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overlay", help="libtilemul_blas.so")
    parser.add_argument("blas", help="the BLAS for the routines that the overlay lacks")
    parser.add_argument("lapack", help="the reference liblapack.so.3")
    parser.add_argument("peer", help="such as libopenblas.so")
    parser.add_argument("--size", type=int, default=1500)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(functools.partial(answer, ctypes.CDLL(options.lapack)))

    def start(library: str, preload: str) -> "closing[Worker]":
        arguments = [__file__, "--serve", "", "", library, ""]
        return closing(Worker(arguments, options.threads, {"LD_PRELOAD": preload}))

    # The reference comes before the BLAS, which may have LAPACK's routines too.
    preload = " ".join([options.overlay, options.lapack, options.blas])
    with start(options.peer, "") as peer, start(options.lapack, preload) as overlaid:
        for routine in "dgesv", "dpotrf", "dgeqrf":
            case = routine, options.size
            turns = [(peer.ask(*case), overlaid.ask(*case)) for _ in range(options.rounds)]
            np.testing.assert_allclose(turns[0][1][1], turns[0][0][1], rtol=1e-6)
            theirs, ours = (min(turn[side][0] for turn in turns) for side in (0, 1))
            print(f"{routine:7} {ours * 1e3:8.1f} ms {theirs / ours:5.2f}", flush=True)
    return None


if __name__ == "__main__":
    main()
