"""Holds an attempt's process in a phase for as long as a file of that name exists, so that tests need not race it."""

import os
import sys
import time
from pathlib import Path

if "dlmsvdd.workers.attempt" in sys.orig_argv:
    from dlmsvdd.workers import work

    train = work.train

    def held_train(task, progress, send):
        def report_and_hold(phase, done, total):
            progress(phase, done, total)
            while Path(os.environ["HOLD_FOLDER"], phase).exists():
                time.sleep(0.05)

        if Path(os.environ["HOLD_FOLDER"], "calibrating").exists():
            from dlmsvdd.training.training_set import TrainingSet

            TrainingSet.room = 10  # the phase is for images that do not fit in memory
        return train(task, report_and_hold, send)

    work.train = held_train
