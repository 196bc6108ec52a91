"""What to tell the user about their data and settings."""

import numpy as np

from dlmsvdd.config import Config, changed_keys
from dlmsvdd.data.labels import listed
from dlmsvdd.model.fusion import Scale
from dlmsvdd.record import Suspect
from dlmsvdd.training.corpus import Corpus, rows

SUSPICIOUS = 2.5  # robust standard deviations above the good images' median
MOST_SUSPECTS = 0.05  # of the good images
FEWEST_TO_JUDGE = 10  # good images
MOST_SHRINK = 4.0
NEED_DEFECTS = ("training.", "boundary.margin_weight", "boundary.c2", "boundary.label_free_weight")


def find_suspects(corpus: Corpus, scores: np.ndarray) -> list[Suspect]:
    """Good images that score like defects, highest first, then defects that score below the typical good image."""
    good = ~corpus.anomalous
    if good.sum() < FEWEST_TO_JUDGE:
        return []
    standard = Scale.of(scores[good])(scores)
    high = sorted(rows(good & (standard > SUSPICIOUS)), key=lambda index: -scores[index])
    low = sorted(rows(~good & (standard < 0)), key=lambda index: scores[index])
    samples = corpus.survey.samples
    return [
        Suspect(file=samples[index].name, labelled=samples[index].kind or "normal", score=scores[index])
        for index in high[: max(3, round(MOST_SUSPECTS * good.sum()))] + low
    ]


def suspect_warnings(suspects: list[Suspect]) -> list[str]:
    good = [suspect.file for suspect in suspects if suspect.labelled == "normal"]
    bad = [suspect.file for suspect in suspects if suspect.labelled != "normal"]
    kinds = (good, "good but score far above the others"), (bad, "defective but score like good ones")
    return [
        f"These training images may be mislabelled. They are labelled {how}: {listed(names, most=20)}."
        for names, how in kinds
        if names
    ]


def setting_warnings(corpus: Corpus, config: Config) -> list[str]:
    found = []
    height, width = (int(side) for side in np.median(corpus.survey.sizes, axis=0))
    seen = corpus.extractor.preprocessing.input_size((height, width))
    shrink = np.sqrt(height * width / (seen[0] * seen[1])) / config.tiles
    if shrink > MOST_SHRINK:
        tiles = min(16, int(np.ceil(shrink * config.tiles / MOST_SHRINK)))
        found.append(
            f"Images of {width}x{height} are shrunk {shrink:.1f}-fold, so a defect under about {4 * shrink:.0f} pixels "
            f"across can vanish. To find such small ones, set tiles to {tiles} or more."
        )
    idle = [key for key in changed_keys(config) if key.startswith(NEED_DEFECTS)]
    if idle and not corpus.anomalous.any():
        found.append(f"These settings had no effect, because the data has no known defects: {listed(idle)}.")
    return found
