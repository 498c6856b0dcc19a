"""Tell a damaged JPEG from a whole one. OpenCV fills what is missing with grey, in silence."""

try:
    import simplejpeg
except ImportError:  # apt has no package of it, and a node may have nothing else
    simplejpeg = None

_START, _SCAN, _END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
# libjpeg's warnings of lost pixels. Sound webcams draw others, such as "extraneous bytes".
_LOSSES = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")


def is_damaged_jpeg(content: bytes) -> bool:
    """False for any other format. Without simplejpeg, only a missing end is noticed."""
    if not content.startswith(_START):
        return False
    if content.rfind(_END) < content.rfind(_SCAN):
        return True
    try:
        if simplejpeg:  # at the smallest scale, which still reads every coefficient
            simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return any(words in str(error).lower() for words in _LOSSES)
    return False
