"""Files that are compressed as a whole. CloudVolume adds a suffix on a drive, and a copy from a bucket has none."""

from __future__ import annotations

from napari_ome_regions.formats.codecs import Bytes, Codec

SUFFIXES = ("", ".gz", ".zstd", ".br", ".xz", ".bz2")
"""The first two are CloudVolume's defaults."""

_STARTS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f": "zstd", b"\xfd7z": "lzma", b"BZh": "bz2"}


def compressor_of(data: Bytes) -> Codec | None:
    """By the first bytes, which plain data may have by chance."""
    name = _STARTS.get(bytes(data[:3]))
    return Codec(name) if name else None


def unpacked(data: Bytes, limit: int, plain_size: int | None = None) -> Bytes:
    """The content, of at most `limit` bytes. Data of `plain_size` bytes that cannot be unpacked is the content."""
    if (codec := compressor_of(data)) is None:
        return data
    try:
        return codec.decode(data, limit, exact=True)
    except ValueError:
        if len(data) == plain_size:
            return data
        raise


def without_brotli(data: Bytes, limit: int) -> bytes:
    """For a file named `.br`, as Brotli has no first bytes of its own."""
    from imagecodecs import BrotliError, brotli_decode

    try:
        return bytes(brotli_decode(bytes(data), out=limit))
    except BrotliError as error:
        raise ValueError(f"brotli cannot decode it ({error})") from None
