"""Size limits for manifests, annotations, ZIPs and updates. Each is checked before the work that it guards."""

from dlmsvdd.errors import DataError
from dlmsvdd.images.limits import GIB, MIB

MAX_MANIFEST_BYTES = 64 * MIB
MAX_ANNOTATION_BYTES = 256 * MIB  # of one file, which takes several times that in memory
MAX_ARCHIVE_BYTES = 8 * GIB
MAX_EXPANDED_BYTES = 32 * GIB
MAX_ARCHIVE_FILES = 200_000
MAX_ARCHIVE_DEPTH = 64  # nested folders
MAX_EXPANSION_RATIO = 200  # photographs in an uncompressed format shrink about twofold
RATIO_EXEMPT_BYTES = GIB  # masks and drawn images can shrink a thousandfold, which is harmless below this total
MAX_UPDATE = 100  # images that a model learns at once, without training again


def check_update_size(count: int) -> None:
    if count > MAX_UPDATE:
        raise DataError(f"an update takes up to {MAX_UPDATE} images, and the data has {count}; train again")
