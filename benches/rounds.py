"""Time baresim's sampling passes beside the same passes in other libraries, and print a Markdown table.

    python3 benches/rounds.py target/release/baresim gpu   # the bit check, PyTorch, JAX, CuPy, and a search
    python3 benches/rounds.py target/release/baresim cpu   # JAX and Intel MKL (`pip install mkl`), on one core

A pass draws K block sums for each replicate, tests an event, and sums the importance weights of the hits.
The peers draw in f32, in batches, with one size for all blocks, which is their best case. A peer that is
not installed is omitted. `--cuda-kernel PROGRAM` adds a column for a program that prints one JSON object,
with `law`, `blocks`, `size` and `draws_per_second`, on each line.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The number of draws in one batch: enough to fill a GPU, or few enough to stay in a CPU's cache.
BATCH_DRAW_COUNTS = {"gpu": 1 << 27, "cpu": 1 << 17}
MATRIX_ROW_COUNT = 64
SEARCH_PROBLEM = Path(__file__).with_name("search.toml")


@dataclass(frozen=True)
class Case:
    law: str
    event: str
    block_count: int
    block_size: float = 30.0


CASES = [
    *(Case("normal", "half-space", count) for count in (5, 50, 5000)),
    *(Case(law, "half-space", count) for law in ("gamma", "poisson") for count in (5, 50, 5000)),
    *(Case(law, "half-space", 50, size) for law in ("gamma", "poisson") for size in (0.3, 1e4)),
    *(Case("normal", "nonlinear", count) for count in (64, 5000)),
    Case("normal", "dense", 64),
]

# Runs one batch and waits for it.
Batch = Callable[[], float]
# Builds the batch of a case with a given replicate count. It returns None for a case that it cannot run.
Peer = Callable[[Case, int], Batch | None]


def build_weight_sum(library: Any, to_array: Callable[[Any], Any], case: Case) -> Callable[[Any], Any]:
    """Return the function from a batch of block sums to the sum of the weights of its hits."""
    import numpy

    count = case.block_count
    coefficients = 1 + numpy.arange(count) * 7 % count / (count - 1)
    matrix = numpy.sin(numpy.outer(coefficients * count, numpy.arange(MATRIX_ROW_COUNT) + 1))
    x, transposed = to_array(coefficients.astype("float32")), to_array(matrix.astype("float32"))
    mean, max_mean = float(coefficients.sum()) * case.block_size, float(matrix.sum(0).max()) * case.block_size

    def sum_weights(sums: Any) -> Any:
        deviation = (sums @ x - mean) / mean**0.5
        if case.event == "nonlinear":
            q = sums / case.block_size
            is_hit = (x * library.sin(40 * q) + library.exp(-q * q)).sum(1) >= 0.38 * count
        elif case.event == "dense":
            is_hit = library.amax(sums @ transposed, 1) >= max_mean
        else:
            is_hit = deviation >= 0
        return (library.exp(-deviation) * is_hit).sum()

    return sum_weights


def build_pytorch_batch(case: Case, replicate_count: int) -> Batch:
    import torch

    shape, size = (replicate_count, case.block_count), case.block_size
    sizes = torch.tensor(size, device="cuda").expand(shape)
    samplers: dict[str, Callable[[], Any]] = {
        "normal": lambda: torch.empty(shape, device="cuda").normal_(size, size**0.5),
        "gamma": lambda: torch._standard_gamma(sizes),
        "poisson": lambda: torch.poisson(sizes),
    }
    sum_weights = build_weight_sum(torch, lambda array: torch.tensor(array, device="cuda"), case)
    return lambda: float(sum_weights(samplers[case.law]()))


def build_jax_batch(case: Case, replicate_count: int) -> Batch:
    import jax

    shape, size = (replicate_count, case.block_count), case.block_size
    samplers: dict[str, Callable[[Any], Any]] = {
        "normal": lambda key: size + size**0.5 * jax.random.normal(key, shape),
        "gamma": lambda key: jax.random.gamma(key, size, shape),
        "poisson": lambda key: jax.random.poisson(key, size, shape).astype("float32"),
    }
    sum_weights = build_weight_sum(jax.numpy, jax.numpy.asarray, case)
    run_batch, key = jax.jit(lambda key: sum_weights(samplers[case.law](key))), jax.random.key(0)
    return lambda: float(run_batch(key))


def build_cupy_batch(case: Case, replicate_count: int) -> Batch:
    import cupy

    shape, size = (replicate_count, case.block_count), case.block_size
    samplers: dict[str, Callable[[], Any]] = {
        "normal": lambda: cupy.random.normal(size, size**0.5, shape, dtype="float32"),
        "gamma": lambda: cupy.random.standard_gamma(size, shape, dtype="float32"),
        "poisson": lambda: cupy.random.poisson(size, shape).astype("float32"),
    }
    sum_weights = build_weight_sum(cupy, cupy.asarray, case)
    return lambda: float(sum_weights(samplers[case.law]()))


def build_mkl_batch(case: Case, replicate_count: int) -> Batch | None:
    import numpy

    library_paths = sorted(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))
    if not library_paths:
        raise ImportError("No module named 'mkl'")
    if case.event != "half-space":
        return None
    library, size = ctypes.CDLL(str(library_paths[0])), case.block_size
    # Constants of mkl_vsl_defines.h: the SFMT19937 generator, and the fastest method for each distribution.
    sfmt, inverse_cdf, gnorm, ptpe = 13 << 20, 2, 0, 0
    stream, single = ctypes.c_void_p(), ctypes.c_float
    library.vslNewStream(ctypes.byref(stream), sfmt, 1)
    sums = numpy.empty((replicate_count, case.block_count), "int32" if case.law == "poisson" else "float32")
    output = (stream, sums.size, sums.ctypes.data_as(ctypes.c_void_p))
    samplers: dict[str, Callable[[], Any]] = {
        "normal": lambda: library.vsRngGaussian(inverse_cdf, *output, single(size), single(size**0.5)),
        "gamma": lambda: library.vsRngGamma(gnorm, *output, single(size), single(0), single(1)),
        "poisson": lambda: library.viRngPoisson(ptpe, *output, ctypes.c_double(size)),
    }
    sum_weights = build_weight_sum(numpy, numpy.asarray, case)

    def run_batch() -> float:
        if (status := samplers[case.law]()) != 0:
            raise RuntimeError(f"MKL's {case.law} sampler returned the status {status}")
        return float(sum_weights(sums.astype("float32", copy=False)))

    return run_batch


PEERS: dict[str, dict[str, Peer]] = {
    "gpu": {"PyTorch": build_pytorch_batch, "JAX": build_jax_batch, "CuPy": build_cupy_batch},
    "cpu": {"JAX": build_jax_batch, "MKL": build_mkl_batch},
}


def measure_peer(peer: Peer, case: Case, backend: str) -> float | None:
    """Return the peer's draws per second in its median batch, after one batch of warm-up."""
    replicate_count = BATCH_DRAW_COUNTS[backend] // case.block_count
    try:
        run_batch = peer(case, replicate_count)
    except ImportError:
        return None
    if run_batch is None:
        return None
    run_batch()
    durations: list[float] = []
    while len(durations) < 3 or sum(durations) < 0.2:
        start_time = time.perf_counter()
        run_batch()
        durations.append(time.perf_counter() - start_time)
    return replicate_count * case.block_count / statistics.median(durations)


def run_baresim(binary: str, *arguments: object) -> Any:
    return json.loads(subprocess.check_output([binary, *map(str, arguments), "--json"]))


def measure_baresim(binary: str, case: Case, backend: str) -> float:
    """Return baresim's draws per second."""
    options = ["--laws", case.law, "--events", case.event, "--blocks", case.block_count, "--sizes", case.block_size]
    (row,) = run_baresim(binary, "bench", "--rounds-only", "--backend", backend, *options)["rows"]
    if row["backend"] != backend:
        sys.exit(f"{row['name']} ran on the {row['backend']}, expected the {backend}")
    return float(row["per_second"]) * case.block_count


def measure_cuda_kernel(program: str) -> dict[Case, float]:
    rows = map(json.loads, subprocess.check_output([program]).splitlines())
    return {Case(row["law"], "half-space", row["blocks"], row["size"]): row["draws_per_second"] for row in rows}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_pass_table(binary: str, backend: str, cuda_program: str | None) -> None:
    cuda_rates = measure_cuda_kernel(cuda_program) if cuda_program else {}
    names = [*PEERS[backend], *(["CUDA kernel"] if cuda_rates else [])]
    print_row("law", "event", "K", "block size", "draws a second", *(f"times {name}" for name in names))
    print_row(*["---"] * (5 + len(names)))
    for case in CASES:
        rate = measure_baresim(binary, case, backend)
        peer_rates = [measure_peer(peer, case, backend) for peer in PEERS[backend].values()]
        peer_rates += [cuda_rates.get(case)] if cuda_rates else []
        ratios = (f"{rate / peer_rate:.3g}" if peer_rate else "" for peer_rate in peer_rates)
        print_row(case.law, case.event, case.block_count, f"{case.block_size:g}", f"{rate:.2e}", *ratios)


def print_search_table(binary: str) -> None:
    print_row("`solve --no-sharpen --effort 100`", "seconds", "replicates", "value")
    print_row(*["---"] * 4)
    for backend in ("cpu", "gpu", "auto"):
        start_time = time.perf_counter()
        solution = run_baresim(binary, "solve", SEARCH_PROBLEM, "--no-sharpen", "--effort", 100, "--backend", backend)
        seconds = time.perf_counter() - start_time
        print_row(f"`--backend {backend}`", f"{seconds:.2f}", solution["replicates"], solution["value"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("backend", choices=list(PEERS))
    parser.add_argument("--cuda-kernel", metavar="PROGRAM")
    arguments = parser.parse_args()
    # By default JAX would reserve most of the GPU's memory, and use the CPU if it found no GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["JAX_PLATFORMS"] = "cuda" if arguments.backend == "gpu" else "cpu"
    if arguments.backend == "cpu" and sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    subprocess.run([arguments.binary, "devices"], check=True)
    if arguments.backend == "gpu":
        subprocess.run([arguments.binary, "check"], check=True)
    print()
    print_pass_table(arguments.binary, arguments.backend, arguments.cuda_kernel)
    if arguments.backend == "gpu":
        print()
        print_search_table(arguments.binary)


if __name__ == "__main__":
    main()
