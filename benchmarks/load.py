"""Many clients score over HTTP while the alias is switched: errors, which version answered, and the server's memory."""

import argparse
import io
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
from PIL import Image

from benchmarks.harness import print_table, trained
from dlmsvdd import Client


@contextmanager
def served(folder: Path, **settings: object) -> Iterator[tuple[str, int]]:
    """`dlmsvdd serve` with its home in `folder`, and its URL and process id."""
    log, program = folder / "log", str(Path(sys.executable).with_name("dlmsvdd"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DLMSVDD_")}
    environment |= {f"DLMSVDD_{name.upper()}": str(value) for name, value in (settings | {"home": folder}).items()}
    with log.open("wb") as stream:
        process = subprocess.Popen([program, "serve", "--port", "0"], stderr=stream, env=environment)
    try:
        while not (found := re.search(r"at (http://\S+)", log.read_text())):
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.1)
        yield found[1], process.pid
    finally:
        process.terminate()
        process.wait()


def resident_mib(http: httpx2.Client) -> int:
    return round(float(re.findall(r"^process_resident_memory_bytes (\S+)", http.get("/metrics").text, re.M)[0]) / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--switches", type=int, default=10)
    parser.add_argument(
        "--max-pending", type=int, default=24, help="under the number of clients, to meet back-pressure"
    )
    given = parser.parse_args()

    pictures, buffer = np.random.default_rng(0).integers(100, 156, (41, 64, 64), dtype=np.uint8), io.BytesIO()
    Image.fromarray(pictures[40]).save(buffer, "PNG")
    with tempfile.TemporaryDirectory() as scratch, served(Path(scratch), max_pending=given.max_pending) as (url, _):
        client, expected = Client(url), {}
        for half in pictures[:20], pictures[20:40]:
            detector = trained(half, preset="fast", image_size=64).save(Path(scratch, "model"))
            version = client.import_model("load", Path(scratch, "model")).version
            expected[version] = detector.score(pictures[40])[0].score or 0.0
        http = httpx2.Client(base_url=url, timeout=120, trust_env=False, limits=httpx2.Limits(max_connections=None))

        def ask() -> list[str]:
            """The outcome of each try, until one is not a 429."""
            outcomes = []
            while (response := http.post("/v1/models/load/score", content=buffer.getvalue())).status_code == 429:
                outcomes.append("429, then tried again")
                time.sleep(float(response.headers["Retry-After"]))
            if response.status_code != 200:
                return [*outcomes, f"status {response.status_code}"]
            reply = response.json()
            right = (
                abs(reply["results"][0]["score"] - expected[reply["version"]]) < abs(expected[1] - expected[2]) / 100
            )
            return [*outcomes, f"version {reply['version']}, with {'its own' if right else 'ANOTHER'} score"]

        counts: Counter[str] = Counter()
        memory, stride = [], given.requests // (given.switches + 1)
        with ThreadPoolExecutor(given.clients) as pool:
            for done, future in enumerate([pool.submit(ask) for _ in range(given.requests)], 1):
                counts.update(future.result())
                if done % stride == 0:
                    memory.append([done, resident_mib(http)])
                    if len(memory) <= given.switches:
                        client.promote("load", 1 + len(memory) % 2)
        print_table(
            f"Answers, over {len(list(client.history('load'))) - 1} switches", ["Outcome", "Count"], counts.items()
        )
        print_table("The server's resident memory", ["Requests", "MiB"], memory)


if __name__ == "__main__":
    main()
