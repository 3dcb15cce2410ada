"""Systems take turns at the same work, each in a fresh process, so that none inherits another's threads or memory."""

import platform
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from multiprocessing import get_context
from statistics import median
from typing import Any

import psutil
import torch

from bq.console import out, say, shorten, table
from bq.errors import BqError

OURS = "bq"
SECONDS_BETWEEN_SAMPLES = 0.2

Row = dict[str, Any]


@dataclass
class Laps:
    """One system at one case. The first lap is the warm-up."""

    case: str
    output: Any = None  # compared with bq's
    spans: list[tuple[float, float]] = field(default_factory=list)
    gpu_bytes: int = 0
    _began: float = field(default_factory=time.monotonic)

    def start(self, moment: float | None = None) -> None:
        self._began = moment or time.monotonic()

    def lap(self, moment: float | None = None) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            self.gpu_bytes = torch.cuda.max_memory_allocated()
        began = self._began
        self.start(moment)
        self.spans.append((began, self._began))


System = Callable[[], Iterator[Laps]]


def repeated(case: str, work: Callable[[], Any], repeats: int) -> Laps:
    laps = Laps(case)
    for _ in range(1 + repeats):
        laps.output = work()
        laps.lap()
    return laps


def versions(*packages: str) -> dict[str, str]:
    try:
        return {"python": platform.python_version()} | {name: version(name) for name in ("bq", *packages)}
    except PackageNotFoundError as error:
        raise BqError(f"this benchmark needs {error.name}; install bq with its `bench` extra") from None


def race(systems: Mapping[str, System]) -> list[Row]:
    """A row for each case and system. `times_bq` is how many times as long as bq the system takes."""
    measured = [(name, *each) for name, system in systems.items() for each in _watch(name, system)]
    ours = {laps.case: laps for name, laps, _ in measured if name == OURS}
    rows = []
    for name, laps, memory in sorted(measured, key=lambda each: list(ours).index(each[1].case)):
        (warm_up, *seconds), own = _seconds(laps), ours[laps.case]
        row = {"case": laps.case, "system": name, "seconds": median(seconds), "laps": seconds, "warm_up": warm_up}
        row |= {"times_bq": median(seconds) / median(_seconds(own)[1:]), "peak_gib": memory / 2**30}
        if laps.gpu_bytes:
            row["peak_gpu_gib"] = laps.gpu_bytes / 2**30
        if name != OURS and laps.output:
            row["same_as_bq"] = sum(a == b for a, b in zip(laps.output, own.output, strict=True)) / len(own.output)
        rows.append(row)
    return rows


def _seconds(laps: Laps) -> list[float]:
    return [end - start for start, end in laps.spans]


def _watch(name: str, system: System) -> Iterator[tuple[Laps, int]]:
    """Each case's laps, and the most memory that the system's processes held during them."""
    say(f"timing {name}")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        process = pool.submit(_own_process).result()
        future, samples = pool.submit(_run, system), [(time.monotonic(), 0)]
        while not wait([future], SECONDS_BETWEEN_SAMPLES).done:
            samples.append((time.monotonic(), _memory(psutil.Process(process))))
        samples.append((time.monotonic(), _memory(psutil.Process(process))))
    if name != OURS and (error := future.exception()):  # so that the other systems' times are not lost
        return say(f"{name} failed, and is left out: {type(error).__name__}: {shorten(' '.join(str(error).split()))}")
    for laps in future.result():
        start, end = laps.spans[0][0], laps.spans[-1][1] + 2 * SECONDS_BETWEEN_SAMPLES
        yield laps, max((size for moment, size in samples if start <= moment <= end), default=samples[-1][1])


def _own_process() -> int:
    return psutil.Process().pid


def _run(system: System) -> list[Laps]:
    with redirect_stdout(sys.stderr):  # peers print, and standard output is for the result
        return list(system())


def _memory(root: psutil.Process) -> int:
    """Without mapped files, which processes share and the system can drop."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


COLUMNS = {
    "seconds": ("median, s", "{:.3f}"),
    "warm_up": ("warm-up, s", "{:.2f}"),
    "times_bq": ("times bq's", "{:.2f}"),
    "peak_gib": ("GiB", "{:.1f}"),
    "peak_gpu_gib": ("GPU GiB", "{:.1f}"),
    "share_of_peak": ("of peak", "{:.0%}"),
    "same_as_bq": ("same output", "{:.0%}"),
}


def print_race(result: dict[str, Any]) -> None:
    out.print(f"{result['work']}\n{result['hardware']}\n")
    columns = {key: column for key, column in COLUMNS.items() if any(key in row for row in result["rows"])}
    shown = table("case and system", *(title for title, _ in columns.values()))
    for row in result["rows"]:
        figures = (style.format(row[key]) if key in row else "" for key, (_, style) in columns.items())
        shown.add_row(f"{row['case']}: {row['system']}", *figures)
    out.print(shown)
