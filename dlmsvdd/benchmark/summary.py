"""Tables and plots of every run in a benchmark's folder."""

import json
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dlmsvdd.benchmark.result_store import RunResult, read_results
from dlmsvdd.data.files import atomic_write

COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"  # Okabe and Ito's
MARKERS = "os^Dv<>P"
MAX_NAMED = 25  # classes on an axis or across a table


@dataclass(frozen=True)
class Method:
    """One method's `figures`, shaped (seeds, classes). Seeds that lack a class are left out, so the rest compare."""

    name: str
    classes: list[str]
    seeds: list[int]
    figures: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.figures.mean())

    @property
    def deviation(self) -> float | None:
        return float(self.figures.mean(1).std(ddof=1)) if len(self.seeds) > 1 else None


def write_summary(folder: Path) -> str:
    """Write results.json, tables.md and a plot for each table, and return the tables as Markdown."""
    rows, sections, summary = read_results(folder), [], []
    for (protocol, data, level), members in groupby(rows, lambda row: (row.protocol, row.data, row.level)):
        methods = [_method(name, list(each)) for name, each in groupby(members, lambda row: row.method)]
        rest = protocol == "one-vs-rest"
        title = f"{data}, " + (f"one-vs-rest at an anomaly ratio of {100 * level:g}%" if rest else f"rho {level:g}")
        figure = "AUROC" if rest else "Balanced accuracy"
        plot = re.sub(r"[^\w.]+", "-", f"{protocol} {data:.100} {level:g}") + ".png"
        with atomic_write(folder / plot) as file:
            _plot(title, "AUROC" if rest else "Recall", methods).savefig(file, format="png", dpi=130)
        sections.append(f"## {_text(title)}\n\n{_table(figure, methods)}\n\n![Each class]({plot})\n")
        place = {"protocol": protocol, "data": data, "level": level}
        summary += [
            place | {"method": m.name, "mean": m.mean, "deviation": m.deviation, "seeds": m.seeds, "classes": m.classes}
            for m in methods
        ]
    results = {"summary": summary, "runs": [row.model_dump() for row in rows]}
    with atomic_write(folder / "results.json") as file:
        file.write(json.dumps(results, indent=1).encode())
    with atomic_write(folder / "tables.md") as file:
        file.write((text := "\n".join(sections)).encode())
    return text


def _method(name: str, rows: Sequence[RunResult]) -> Method:
    by_seed: dict[int, dict[str, float]] = defaultdict(dict)
    for row in rows:
        by_seed[row.seed] |= row.figures
    classes = max((list(figures) for figures in by_seed.values()), key=len)
    seeds = [seed for seed, figures in by_seed.items() if figures.keys() >= set(classes)]
    return Method(name, classes, seeds, np.array([[by_seed[seed][each] for each in classes] for seed in seeds]))


def _classes(methods: Sequence[Method]) -> list[str]:
    return list(dict.fromkeys(name for method in methods for name in method.classes))


def _table(figure: str, methods: Sequence[Method]) -> str:
    named = classes if len(classes := _classes(methods)) <= MAX_NAMED else []
    lines = [["Method", f"{figure} (± over seeds)", "Seeds", "Classes", *map(_text, named)], ["---"] * (4 + len(named))]
    for method in methods:
        each = {name: f"{100 * mean:.1f}" for name, mean in zip(method.classes, method.figures.mean(0), strict=True)}
        mean = f"{100 * method.mean:.2f}" + ("" if method.deviation is None else f" ± {100 * method.deviation:.2f}")
        counts = str(len(method.seeds)), str(len(method.classes))
        lines.append([_text(method.name), mean, *counts, *(each.get(name, "") for name in named)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(name: str) -> str:
    """Escape a name for Markdown."""
    return re.sub(r"([\\`*<>\[\]|&])", r"\\\1", " ".join(name.split()))


def _plot(title: str, figure: str, methods: Sequence[Method]) -> Figure:
    classes, sheet = _classes(methods), Figure((8, 4.2 + 0.2 * len(methods)), layout="constrained")
    axes, handles, few = sheet.subplots(), [], len(classes) <= MAX_NAMED
    shifts = (np.arange(len(methods)) - (len(methods) - 1) / 2) * min(0.15, 0.7 / len(methods))
    for method, shift, colour, marker in zip(methods, shifts, cycle(COLOURS), cycle(MARKERS), strict=False):
        values, places = 100 * method.figures, np.array([classes.index(name) for name in method.classes]) + shift
        axes.vlines(places, values.min(0), values.max(0), color=colour, linewidth=1)
        handles += axes.plot(places, values.mean(0), marker, color=colour, markersize=6 if few else 2)
    if few:
        axes.set_xticks(range(len(classes)), [f"{name:.24}" for name in classes], rotation=30, ha="right")
    axes.set(xlabel="Class (bars span the seeds)", ylabel=f"{figure}, %", title=textwrap.fill(title, 70))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e7eb")
    labels = [f"{method.name:.70}: {100 * method.mean:.1f}" for method in methods]
    legend = sheet.legend(handles, labels, loc="outside lower left", frameon=False)
    for text in (axes.title, *axes.get_xticklabels(), *legend.get_texts()):
        text.set_parse_math(False)  # a name with dollar signs is not a formula
    return sheet
