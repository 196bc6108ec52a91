"""What a long history costs: each page's time at a million results, as a ratio to its time at ten thousand."""

import argparse
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx2
from sqlalchemy import text

from benchmarks.harness import print_table
from benchmarks.load import served
from dlmsvdd import Client
from dlmsvdd.workers.store import Store
from dlmsvdd.workers.store.history import NewScore
from dlmsvdd.workers.store.tallies import DAY

SHORT, LONG, PRUNED, DAYS = 10_000, 1_000_000, 100_000, 29
PAGES = {
    "Newest results": "/v1/models/m/scores",
    "Defective results": "/v1/models/m/scores?verdict=anomalous",
    "A whole part id": "/v1/models/m/scores?part_id=LOT005-0005123",
    "Search for one part": "/v1/models/m/scores?search=0005123",
    "Search that finds nothing": "/v1/models/m/scores?search=absent",
    "Search that finds all, as the console asks": "/v1/models/m/scores?search=lot",
    "Search that finds all, counted": "/v1/models/m/scores?search=lot&exact_total=true",
    "Review queue": "/v1/models/m/scores?review=waiting&order=doubt",
    "Spot check": "/v1/models/m/scores?review=waiting&order=random",
    "Trend by hour": "/v1/models/m/trend",
    "Trend by day": "/v1/models/m/trend?period=day&count=30",
    "/metrics": "/metrics",
}


def fill(store: Store, numbers: range, image: str) -> None:
    """Results that are spread evenly over the last weeks."""
    rng, now = random.Random(numbers.start), time.time()
    for start in range(0, len(numbers), 5000):
        rows = []
        for index, number in enumerate(numbers[start : start + 5000], start):
            score, part, when = (
                rng.gauss(0, 1),
                f"LOT{number // 1000:03}-{number:07}",
                now - DAYS * DAY * (1 - index / len(numbers)),
            )
            verdict = "anomalous" if score > 1.6 else "normal"
            about = None, score, 1.6, rng.random(), verdict, None, None, image, when, None, None
            rows.append(NewScore("m", 1, f"camera/{rng.getrandbits(40):x}.png", part, *about))  # type: ignore[arg-type]
        store.history.add(rows)
    if not store.database.is_local:  # as autovacuum does within a minute
        with store.database.write() as connection:
            connection.execute(text("ANALYZE"))


def seconds(request: Callable[[], httpx2.Response], times: int) -> list[float]:
    found = []
    for _ in range(times):
        started = time.perf_counter()
        request().raise_for_status()
        found.append(time.perf_counter() - started)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model folder")
    parser.add_argument("image", type=Path, help="an image to score")
    parser.add_argument("--database-url", help="of an empty PostgreSQL database; the default is SQLite")
    given = parser.parse_args()
    settings = {"database_url": given.database_url} if given.database_url else {}
    with tempfile.TemporaryDirectory() as home, served(Path(home), **settings) as (url, _):
        store, http = Store(Path(home), given.database_url), httpx2.Client(base_url=url, timeout=600, trust_env=False)
        Client(url).import_model("m", given.model)
        store.history.set_retention("m", max_results=LONG)
        times = []
        for numbers in range(SHORT), range(SHORT, LONG):
            fill(store, numbers, store.history.kept.put(given.image.read_bytes()))
            times.append([statistics.median(seconds(partial(http.get, path), 9)) for path in PAGES.values()])
        rows = [
            [name, f"{1e3 * short:.1f}", f"{1e3 * long:.1f}", f"{long / short:.1f}"]
            for name, short, long in zip(PAGES, *times, strict=True)
        ]
        print_table("Milliseconds", ["Page", f"{SHORT:,}", f"{LONG:,}", "Ratio"], rows)

        score = partial(http.post, "/v1/models/m/score", content=given.image.read_bytes())
        idle, busy, started = seconds(score, 200)[20:], [], time.perf_counter()
        (pruning := threading.Thread(target=partial(Client(url).set_retention, "m", max_results=LONG - PRUNED))).start()
        while pruning.is_alive():
            busy += seconds(score, 1)
        print(f"\nPruning {PRUNED:,} took {time.perf_counter() - started:.0f} s.")
        for name, each in {"Idle": idle, "While pruning": busy}.items():
            print(f"{name}, scoring took {1e3 * statistics.median(each):.1f} ms, and at most {1e3 * max(each):.0f} ms.")
        print(
            *(
                line
                for line in http.get("/metrics").text.splitlines()
                if line.startswith("dlmsvdd_history_dropped_total")
            )
        )


if __name__ == "__main__":
    main()
