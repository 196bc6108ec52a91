"""Keeping a holdout apart from training by parts, where the data does not say which pictures show one part."""

from collections import defaultdict
from collections.abc import Sequence

from dlmsvdd.data.samples import Sample
from dlmsvdd.features.extract import Extracted
from dlmsvdd.progress import Progress, track
from dlmsvdd.training.training_set import TrainingSet, indices


def by_whole_parts(
    data: TrainingSet, samples: Sequence[Sample], held: Sequence[int], may_grow: bool, progress: Progress
) -> list[int]:
    """Change a holdout, given as positions in `samples`, so that no part lies on both sides. `data` has the others.

    A held picture goes to training if its part is there. If the holdout `may_grow`, its share of those parts comes to
    it instead.
    """
    if not data.parts.any_found:
        return list(held)

    def part_of(position: int, found: Extracted | str) -> int | None:
        twin = None if isinstance(found, str) else data.parts.twin_of(samples[held[position]], found.features)
        return None if twin is None else int(data.survey.groups[twin])

    parts = data.extractor.stream([samples[each].source for each in held], {data.parts.branch}, part_of)
    split: dict[int | None, list[int]] = defaultdict(list)
    for part, position in zip(track(parts, len(held), "checking the holdout", progress), held, strict=True):
        split[part].append(position)
    kept, positions = split.pop(None, []), {id(sample.source): position for position, sample in enumerate(samples)}
    wanted = len(held) if may_grow else 0
    for part, members in sorted(split.items(), key=lambda each: -len(each[1])):
        whole = members + [positions[id(data.survey.samples[i].source)] for i in indices(data.survey.groups == part)]
        if len(kept) + len(whole) / 2 <= wanted:
            kept += whole
    return sorted(kept)
