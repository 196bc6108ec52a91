import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from dlmsvdd import threads
from tests.backbones.test_runtime import GOOD, IMAGES, SMALL
from tests.parts import fit


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


def test_threads_give_the_same_model_and_results_in_order(good_only, two_threads):
    images = [*IMAGES, b"no image", *IMAGES[::-1]]
    side_by_side, trained = good_only.score(images), fit(GOOD, **SMALL)
    torch.set_num_threads(1)
    for ours, alone in zip(side_by_side, good_only.score(images), strict=True):
        assert (ours.file, ours.error) == (alone.file, alone.error)
        assert ours.error or ours.score == pytest.approx(alone.score, 1e-3, 1e-3)
    assert trained.threshold == pytest.approx(fit(GOOD, **SMALL).threshold, abs=1e-2)


def test_threads_overlap_use_a_core_each_and_stop_with_their_caller(two_threads):
    meeting, started = threading.Barrier(2, timeout=60), []

    def work(item):
        started.append(item)
        if item < 2:
            meeting.wait()
        return item, torch.get_num_threads()

    results = threads.parallel_map(work, range(100))
    assert [next(results) for _ in range(3)] == [(0, 1), (1, 1), (2, 1)]
    results.close()
    assert len(started) <= 7
    newcomer = threading.Thread(target=lambda: started.append(torch.get_num_threads()))
    newcomer.start()
    newcomer.join()
    assert started[-1] == torch.get_num_threads() == 2


def test_a_lone_item_takes_every_core_unless_the_pool_was_just_busy(two_threads, monkeypatch):
    def cores(items):
        return list(threads.parallel_map(lambda _: torch.get_num_threads(), items))

    monkeypatch.setattr(threads, "IDLE_SECONDS", 3600)
    monkeypatch.setattr(threads, "_last_busy", -np.inf)
    monkeypatch.setattr(threads, "_pending", set())
    assert [cores("a"), cores("a"), cores("ab"), cores("a")] == [[2], [2], [1, 1], [1]]


def test_blas_is_serial_during_work_and_restored_after_it_whichever_thread_asks():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl
from dlmsvdd.threads import parallel_map

def blas(_=None):
    return max(each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")

def during_and_after():
    return [*parallel_map(blas, [0]), blas()]

print(*during_and_after(), *ThreadPoolExecutor().submit(during_and_after).result())
"""
    shown = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})
    assert shown.split() == [b"1", b"2", b"1", b"2"]
