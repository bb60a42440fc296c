"""Side-by-side timing, and the tables that report it."""

import platform
import statistics
import time
from collections.abc import Callable, Sequence

import torch


def time_interleaved(
    jobs: dict[str, Callable], rounds: int, warmup: int = 2
) -> dict[str, list[float]]:
    """Return each job's milliseconds per round. Interleaving cancels drift in the machine."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warmup + rounds):
        for name, job in jobs.items():
            _synchronize()
            start = time.perf_counter()
            job()
            _synchronize()
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: values[warmup:] for name, values in times.items()}


def time_throughput(
    jobs: dict[str, Callable], rounds: int, calls: int = 8
) -> dict[str, list[float]]:
    """As ``time_interleaved``, but per call of a burst, in which the host can run ahead."""
    bursts = {name: lambda job=job: [job() for _ in range(calls)] for name, job in jobs.items()}
    times = time_interleaved(bursts, rounds, warmup=1)
    return {name: [ms / calls for ms in values] for name, values in times.items()}


def measure_median_latency(
    jobs: dict[str, Callable], rounds: int, warmup: int = 2
) -> dict[str, float]:
    """Median milliseconds of each job."""
    return {
        name: statistics.median(ms) for name, ms in time_interleaved(jobs, rounds, warmup).items()
    }


def format_paired_ratio(slow: Sequence[float], fast: Sequence[float]) -> str:
    """The median of the rounds' own ratios, in which changes of load cancel, and quartiles."""
    ratios = [one / other for one, other in zip(slow, fast, strict=True)]
    low, median, high = statistics.quantiles(ratios, method='inclusive')
    return f'{median:.2f} ({low:.2f} to {high:.2f})'


def summary(values: list[float]) -> str:
    """The mean over seeds, and their standard deviation."""
    spread = f' ± {statistics.stdev(values):.1f}' if len(values) > 1 else ''
    return f'{statistics.mean(values):.1f}{spread}'


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence]) -> None:
    device = f'{platform.machine()} CPU, {torch.get_num_threads()} threads'
    if torch.cuda.is_initialized():
        device = torch.cuda.get_device_name()
    print(f'\n{title} ({device}, torch {torch.__version__})\n')
    for row in (header, ['---'] * len(header), *rows):
        cells = [f'{cell:.2f}' if isinstance(cell, float) else str(cell) for cell in row]
        print(f'| {" | ".join(cells)} |', flush=True)
