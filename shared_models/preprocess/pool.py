"""Running jobs in other processes, so that a decoder's crash costs one job and not the run.

loky starts fresh interpreters without running the caller's script again, so a parent with
torch and threads is safe, and it keeps them for the next call.
"""

import faulthandler
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import TypeVar

from loky import cpu_count, get_reusable_executor
from loky.process_executor import TerminatedWorkerError

Job = TypeVar("Job")
Result = TypeVar("Result")

# Each worker may hold a whole scan, so memory limits their number before cores do.
MAX_DEFAULT_WORKERS = 8
IDLE_LIFETIME_S = 10
PARENT_CHECK_S = 0.1
JOB_LIMIT_S = 600
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    ),
    "1",
)


def run_jobs(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None
) -> Generator[tuple[Job, Result | None]]:
    """Each job with its result as it ends, or with None if it killed its worker when run alone.

    Outlasting `JOB_LIMIT_S` kills it too. A job may be started twice. With 0 workers, jobs run
    in this process, unprotected.
    """
    if workers == 0:
        yield from ((job, work(job)) for job in jobs)
        return
    workers = workers or min(cpu_count(), MAX_DEFAULT_WORKERS)
    waiting = deque(jobs)
    while waiting:
        # One death breaks the whole pool, so the culprit is found by running each suspect alone.
        # That also lets a job through that merely ran out of memory beside others.
        for suspect in (yield from _until_crash(work, waiting, workers, at_once=2 * workers)):
            if (yield from _until_crash(work, deque([suspect]), workers, at_once=1)):
                yield suspect, None


def _until_crash(
    work: Callable[[Job], Result], waiting: deque[Job], workers: int, *, at_once: int
) -> Generator[tuple[Job, Result], None, list[Job]]:
    """Take jobs from `waiting` until a worker dies; return those that were then unfinished."""
    pool = get_reusable_executor(
        workers,
        timeout=IDLE_LIFETIME_S,
        initializer=_follow_parent,
        initargs=(os.getpid(),),
        env=ONE_THREAD,
    )
    running: dict[Future[Result], Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                future = pool.submit(_within_limit, JOB_LIMIT_S, work, waiting[0])
                running[future] = waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                result = future.result()
                yield running.pop(future), result
    except TerminatedWorkerError:
        return list(running.values()) or [waiting.popleft()]
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    return []


def _within_limit(limit_s: float, work: Callable[[Job], Result], job: Job) -> Result:
    """faulthandler's timer ends the worker even while a decoder holds the interpreter's lock."""
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(limit_s, exit=True, file=nowhere)
        try:
            return work(job)
        finally:
            faulthandler.cancel_dump_traceback_later()


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would write to an unlocked cache."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_CHECK_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
