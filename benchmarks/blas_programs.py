"""Time NumPy, SciPy and scikit-learn programs with the BLAS overlay, and without.

A ratio is the time without over the time with. The results must agree.
"""

import argparse
import functools
import statistics
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from workers import Worker, least_seconds, serve


@functools.cache
def normal(*shape: int, dtype: str = "f8") -> Any:
    """Return standard normal values, which are the same in every process."""
    random = np.random.default_rng(shape)
    values = random.standard_normal(shape)
    return (values + 1j * random.standard_normal(shape) if dtype[0] == "c" else values).astype(
        dtype
    )


@functools.cache
def definite(n: int) -> Any:
    """Return a symmetric positive definite matrix."""
    return normal(n, n) + normal(n, n).T + 4 * n**0.5 * np.eye(n)


def power_iteration() -> Any:
    """Alternate the overlay's gemv with a dot product, for which the host starts its threads."""
    a, x, big = definite(1500), normal(1500), normal(200_000)
    for _ in range(60):
        x = a @ x
        x /= np.linalg.norm(x)
        big @ big
    return x


@functools.cache
def programs() -> dict[str, Callable[[], Any]]:
    """Return each program by its name. It returns numbers to compare."""
    from scipy import linalg
    from scipy.sparse.linalg import eigsh
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore")  # The learners stop before they converge.
    x = normal(10_000, 256)
    labels = x[:, :10].argmax(axis=1)
    c64, f32 = normal(700, 700, dtype="c8"), normal(1200, 1200, dtype="f4")
    mlp = MLPClassifier((256, 128), max_iter=2, random_state=0)
    return {
        "a @ b": lambda: normal(1000, 1000) @ definite(1000),
        "a @ b in float32": lambda: f32 @ f32,
        "a @ b in complex128": lambda: (
            normal(600, 600, dtype="c16") @ normal(600, 601, dtype="c16")
        ),
        "a @ b in complex64": lambda: c64 @ c64,
        "a.T @ a": lambda: x.T @ x,
        "stack of 8x8": lambda: normal(20_000, 8, 8) @ normal(20_000, 8, 7),
        "stack of complex 4x4": lambda: (
            normal(20_000, 4, 4, dtype="c16") @ normal(4, 4, dtype="c16")
        ),
        "power iteration": power_iteration,
        "solve": lambda: np.linalg.solve(definite(1000), normal(1000, 100)),
        "cholesky": lambda: np.linalg.cholesky(definite(1500)),
        "solve_triangular": lambda: linalg.solve_triangular(definite(1000), normal(1000, 1000)),
        "qr": lambda: np.linalg.qr(normal(1200, 600))[1],
        "svd": lambda: np.linalg.svd(normal(800, 500), full_matrices=False)[1],
        "eigh": lambda: np.linalg.eigh(definite(700))[0],
        "expm": lambda: linalg.expm(normal(500, 500) / 10),
        "eigsh": lambda: eigsh(definite(1000), v0=normal(1000))[0],
        "PCA": lambda: PCA(20, svd_solver="randomized", random_state=0).fit(x).singular_values_,
        "Ridge": lambda: Ridge().fit(x, labels).coef_,
        "KMeans": lambda: KMeans(32, n_init=1, max_iter=8, random_state=0).fit(x).inertia_,
        "MLP": lambda: mlp.fit(x[:4000], labels[:4000]).loss_,
        "logistic regression": lambda: LogisticRegression(max_iter=10).fit(x, labels).coef_,
    }


def answer(name: str | None) -> object:
    """Return the programs' names, or one's seconds and the norm of its result."""
    if name is None:
        return list(programs())
    results = []
    seconds = least_seconds(lambda: results.append(programs()[name]()), results.clear, 0.25)
    return seconds, float(np.sqrt(np.sum(np.abs(results[0]) ** 2, dtype=float)))


def main() -> None:
    """Run the race, or one of its two contestants."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overlay", help="libtilemul_blas.so")
    parser.add_argument("programs", nargs="*", help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(answer)

    def start(preload: str) -> "closing[Worker]":
        return closing(Worker([__file__, "--serve", ""], options.threads, {"LD_PRELOAD": preload}))

    ratios = []
    with start("") as plain, start(options.overlay) as overlaid:
        for name in options.programs or plain.ask(None):
            turns = [(plain.ask(name), overlaid.ask(name)) for _ in range(options.rounds)]
            np.testing.assert_allclose(turns[0][1][1], turns[0][0][1], rtol=1e-4)
            without, ours = (min(turn[side][0] for turn in turns) for side in (0, 1))
            ratios.append(without / ours)
            print(f"{name:22} {without * 1e3:8.1f} ms {ratios[-1]:5.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    return None


if __name__ == "__main__":
    main()
