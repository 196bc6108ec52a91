"""The largest input that is read. Each limit is checked before the work that it guards."""

MIB = 2**20
GIB = 2**30

MAX_PIXELS = 250_000_000  # the largest industrial area sensors have 247 million
MAX_IMAGE_BYTES = 2 * GIB  # the file, and also its decoded samples; 100 megapixels of float RGB take 1.2 GB

MAX_MANIFEST_BYTES = 64 * MIB

MAX_ARCHIVE_BYTES = 8 * GIB
MAX_EXPANDED_BYTES = 32 * GIB
MAX_ARCHIVE_FILES = 200_000
MAX_ARCHIVE_DEPTH = 64  # nested folders
MAX_EXPANSION_RATIO = 200  # photographs in an uncompressed format shrink about twofold
RATIO_EXEMPT_BYTES = GIB  # masks and drawn images can shrink a thousandfold, which is harmless below this total


def format_bytes(count: int) -> str:
    """A size for a message, such as ``1.5 GiB``."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count:,} bytes"
