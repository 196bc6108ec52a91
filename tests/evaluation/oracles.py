"""The pixel figures by their definitions, with every pixel in memory."""

import numpy as np
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score


def exact_figures(maps, masks):
    """Pixel AUROC, AUPRO and average precision, for maps and boolean masks that are all of one size."""
    truth, values = np.ravel(masks), np.ravel(maps)
    return roc_auc_score(truth, values), brute_force_aupro(maps, masks), average_precision_score(truth, values)


def brute_force_aupro(maps, masks, limit=0.3):
    good, regions = np.sort(np.ravel(maps)[~np.ravel(masks)]), []
    for values, mask in zip(maps, masks, strict=True):
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        regions += [values[labels == label] for label in range(1, count + 1)]
    area = rate = overlap = 0.0
    for threshold in np.unique(maps)[::-1]:
        next_rate = 1 - good.searchsorted(threshold) / len(good)
        next_overlap = sum(np.count_nonzero(region >= threshold) / len(region) for region in regions) / len(regions)
        if next_rate >= limit:
            at_limit = overlap + (next_overlap - overlap) * (limit - rate) / (next_rate - rate)
            return (area + (limit - rate) * (overlap + at_limit) / 2) / limit
        area += (next_rate - rate) * (overlap + next_overlap) / 2
        rate, overlap = next_rate, next_overlap
