"""Size limits for manifests and ZIPs. Each is checked before the work that it guards."""

from dlmsvdd.images.limits import GIB, MIB

MAX_MANIFEST_BYTES = 64 * MIB
MAX_ARCHIVE_BYTES = 8 * GIB
MAX_EXPANDED_BYTES = 32 * GIB
MAX_ARCHIVE_FILES = 200_000
MAX_ARCHIVE_DEPTH = 64  # nested folders
MAX_EXPANSION_RATIO = 200  # photographs in an uncompressed format shrink about twofold
RATIO_EXEMPT_BYTES = GIB  # masks and drawn images can shrink a thousandfold, which is harmless below this total
