"""Tell an image's format from its first bytes."""

import re

HEAD_BYTES = 64

_ALLOWED = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "PNM": rb"P[1-6Ff]\s+[#\d]",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(?:....){0,8}avi[fs]",
    "HEIC": rb"....ftyp(?:hei[cxms]|hev[cxms]|mif[12]|msf1)",
}

# Recognised only so that a refusal can say what the file is.
_OTHERS = {
    "PostScript (EPS)": rb"%!|\xc5\xd0\xd3\xc6",
    "PDF": rb"%PDF",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "a ZIP archive": rb"PK\x03\x04",
    "a video": rb"....ftyp(?:isom|mp4|qt|M4V)|RIFF....AVI ",
    "a Git LFS pointer": rb"version https://git-lfs",
    "SVG, XML or HTML": rb"(?i)\s*<(?:\?xml|svg|!doctype|html)",
}


def identify(head: bytes) -> str | None:
    """Name the supported format of a file that starts with ``head``, or return None."""
    return _first_match(_ALLOWED, head)


def why_not_allowed(head: bytes) -> str:
    """Write the error message for a file that ``identify`` does not know."""
    if not head:
        return "the file is empty"
    other = _first_match(_OTHERS, head)
    cause = f"the file is {other}, not" if other else "the file is not"
    return f"{cause} an image in a supported format ({', '.join(_ALLOWED)})"


def _first_match(signatures: dict[str, bytes], head: bytes) -> str | None:
    return next((name for name, pattern in signatures.items() if re.match(pattern, head, re.DOTALL)), None)
