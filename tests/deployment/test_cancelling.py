import pytest

from tests.deployment.cluster import TUNED
from tests.service.harness import has_ended, wait_for

PHASES = [
    *("fetching images", "starting", "loading the backbone", "reading", "extracting features"),
    *("finding repeated parts", "fitting the good images", "drawing defects", "fitting the defects"),
    *("epoch 1: training", "scoring held-out images", "calibrating", "fitting the kinds", "saving"),
]


@pytest.mark.parametrize("phase", PHASES)
def test_cancelling_ends_the_process_and_leaves_nothing(cluster, phase):
    cluster.only_workers(1)
    with cluster.holding(phase):
        job = cluster.client.train("cancelled", cluster.dataset, TUNED | {"epochs": 1})
        process = cluster.reaches(job, phase)
        cluster.client.cancel(job.id)
        wait_for(lambda: has_ended(process) and not any(cluster.folder.glob("worker-*/scratch/*")))
    cluster.ends_once(job, "cancelled")
