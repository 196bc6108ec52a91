"""What int8 costs a preset: AUROC and false alarms, beside the same preset in float32."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from benchmarks.runs import saved_model
from benchmarks.sets import each_set

PRECISIONS, FIGURES = ("float32", "auto"), ("auroc", "false_alarm_rate", "recall")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--results", type=Path, required=True, help="a folder that keeps the trained models")
    parser.add_argument("--preset", default="edge")
    given = parser.parse_args()
    rows = {}
    for data in each_set(given.data):
        runs = [saved_model(data, given.preset, precision, given.results)[1] for precision in PRECISIONS]
        rows[data.name] = [getattr(each, figure) for figure in FIGURES for each in runs]
    rows["mean"] = np.mean(list(rows.values()), axis=0).tolist()
    header = [f"{figure}, {precision}" for figure in FIGURES for precision in PRECISIONS]
    print_table(given.preset, ["Set", *header], [[name, *row] for name, row in rows.items()])


if __name__ == "__main__":
    main()
