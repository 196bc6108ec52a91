"""Telling from a file's bytes whether its writer may have more to add."""

from dlmsvdd.images.formats import signatures

_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END, _JPEG_SCAN = b"\xff\xd9", b"\xff\xda"


def lacks_its_end(content: bytes) -> bool:
    """Some files decode before their last bytes are written. A JPEG's thumbnail has an end of its own."""
    kind = signatures.identify(content[: signatures.HEAD_BYTES])
    if kind == "JPEG":
        return content.rfind(_JPEG_END) <= content.rfind(_JPEG_SCAN)
    return kind == "PNG" and content.rfind(_PNG_END) < 0


def may_be_reserved(content: bytes) -> bool:
    """A copy over a network share sets the length first, and the rest reads as zeros until it is written."""
    return signatures.identify(content[: signatures.HEAD_BYTES]) not in ("JPEG", "PNG") and not any(content[-64:])
