"""The encoding of a file that a user saved."""

# Among the many code pages that chardet knows, a few accented names would be too little to choose by.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Or chardet would take a short text for binary, just for DOS's end-of-file mark or a terminal's colour code.
_BLANK_CONTROLS = bytes.maketrans(b"\x1a\x1b", b"  ")


def encoding_of(content: bytes) -> str | None:
    """Python's name for it, or None for what is not text. A damaged file may still fail to decode."""
    import chardet  # Imported late, since most runs read no file of the user's.

    whole = content.translate(_BLANK_CONTROLS)
    return chardet.detect(whole, max_bytes=len(whole) + 1, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
