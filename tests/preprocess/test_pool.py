"""Jobs are nested functions, which travel by value: a worker can't import a test module."""

import itertools
import os
import signal
import time

import pytest

from shared_models.errors import LungFedError
from shared_models.preprocess.pool import run_jobs


def test_jobs_run_side_by_side_in_workers_that_the_next_call_reuses(tmp_path):
    def meet(name):
        (tmp_path / name).touch()
        for _ in range(6000):
            if len(list(tmp_path.glob(f"{name[0]}*"))) == 2:
                return os.getpid()
            time.sleep(0.01)
        raise AssertionError("The other job never started")

    first = set(dict(run_jobs(meet, ["a1", "a2"], workers=2)).values())
    assert len(first - {os.getpid()}) == 2
    assert set(dict(run_jobs(meet, ["b1", "b2"], workers=2)).values()) == first


def test_only_the_jobs_that_kill_their_workers_fail():
    def square(number):
        if number in (2, 3):
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    results = sorted(run_jobs(square, range(7), workers=2))
    assert results == [(0, 0), (1, 1), (2, None), (3, None), (4, 16), (5, 25), (6, 36)]


def test_a_job_that_died_once_is_tried_again(tmp_path):
    def die_once(job):
        if not (tmp_path / job).exists():
            (tmp_path / job).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    assert list(run_jobs(die_once, ["job"], workers=2)) == [("job", "done")]


def test_an_exception_reaches_the_caller_and_the_next_call_works():
    def refuse(job):
        raise LungFedError("no weights")

    with pytest.raises(LungFedError, match="no weights"):
        list(run_jobs(refuse, range(5), workers=2))
    assert list(run_jobs(abs, [-1], workers=2)) == [(-1, 1)]


def test_a_job_that_hangs_holding_the_interpreters_lock_fails(monkeypatch):
    def hang(_):
        return sum(itertools.repeat(0))

    monkeypatch.setattr("shared_models.preprocess.pool.JOB_LIMIT_S", 0.1)
    assert list(run_jobs(hang, ["job"], workers=1)) == [("job", None)]
