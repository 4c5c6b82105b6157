"""Contestants in processes of their own. Only one runs at a time, so none spins beside another."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# These would keep OpenBLAS from its best kernels.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_THREADS = tuple(f"{name}_NUM_THREADS" for name in ("OPENBLAS", "MKL", "BLIS", "OMP"))


class Worker:
    """Runs a script that calls `serve`."""

    def __init__(self, arguments: Sequence[str], threads: int, env: Mapping[str, str]) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            env={**inherited, **dict.fromkeys(_THREADS, str(threads)), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, *question: object) -> Any:
        """Return what `serve`'s function makes of these arguments."""
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(question), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"a worker ended with status {self._process.wait()} on {question}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()


def serve(answer: Callable[..., object]) -> None:
    """Answer a `Worker`'s questions until it ends."""
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)


def least_seconds(call: Callable[[], object], reset: Callable[[], object], turn: float) -> float:
    """Return the least time of the calls that fit in a turn. `reset` comes before each."""
    least, end = float("inf"), time.perf_counter() + turn
    while True:
        reset()
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        least = min(least, now - start)
        if now > end:
            return least
