"""Undoing compression. Only codecs named here run, so a store cannot make us run code (as `pickle` would)."""

from __future__ import annotations

import bz2
import lzma
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_ome_regions.formats.expansion import TOO_LARGE, decode_within
from napari_ome_regions.formats.lz4_blocks import decode_lz4_blocks
from napari_ome_regions.formats.zstd_frames import BLOCK_BYTES, closed_start, stated_bytes

Bytes = bytes | memoryview

_STREAMS = ("gzip", "zlib", "bz2", "lzma", "zstd")
_FRAMED = ("blosc", "lz4")
N5_LZ4 = "N5's lz4"
_FILTERS = (
    *("adler32", "astype", "bitround", "crc32", "crc32c", "delta", "fixedscaleoffset", "fletcher32"),
    *("jenkins_lookup3", "packbits", "pcodec", "quantize", "shuffle", "zfpy"),
    *(f"imagecodecs_{name}" for name in ("jpeg", "jpeg2k", "jpegls", "jpegxl", "jpegxr", "lzw", "png", "webp")),
)


@dataclass(frozen=True)
class Codec:
    """One step from bytes to bytes, by its numcodecs name."""

    name: str
    config: Mapping[str, Any] = field(default_factory=dict)

    def problem(self) -> str | None:
        """Why this codec cannot be used, if it cannot."""
        if self.name in (*_STREAMS, *_FRAMED, N5_LZ4):
            return None
        if self.name == "pickle":
            return "can run any code, and is refused"
        if self.name not in _FILTERS:
            return "is not supported"
        try:
            made = self._make()
        except Exception as error:  # numcodecs passes on whatever a codec raises for its settings
            return f"is not installed, or its settings are wrong ({error})"
        kinds = (getattr(made, name, None) for name in ("dtype", "astype", "encode_dtype", "decode_dtype"))
        safe = all(kind is None or np.dtype(kind).kind in "biuf" for kind in kinds)
        return None if safe else "has a data type that is not a number"

    @property
    def keeps_size(self) -> bool:
        return self.name in ("bitround", "shuffle")

    @property
    def is_trailer(self) -> bool:
        """Whether it only appends a checksum of four bytes."""
        return self.name == "crc32c" and self.config.get("location") in (None, "end")

    @property
    def step(self) -> int | None:
        """How many bytes come out at a time when it is decoded as a stream. None if the start is of no use alone."""
        return {"gzip": 1, "zlib": 1, "zstd": BLOCK_BYTES}.get(self.name)

    def decode_start(self, data: Bytes, limit: int) -> Bytes:
        """All that the start of a stream gives, which may not be more than `limit` bytes."""
        try:
            if self.name == "zstd" and limit <= 2**27 and (start := closed_start(data)):
                frame, blocks = start
                return _unzstd(frame, min(limit, blocks * BLOCK_BYTES))
            return self._inflate(data, limit, is_whole=False)
        except Exception as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> ValueError:
        return ValueError(f"{self.name} cannot decode it ({error})")

    def _make(self) -> Any:
        if self.name.startswith("imagecodecs_"):  # not by its id, which would need them in numcodecs' registry
            import imagecodecs.numcodecs

            settings = {key: value for key, value in self.config.items() if key != "id"}
            return getattr(imagecodecs.numcodecs, self.name.partition("_")[2].capitalize())(**settings)
        import numcodecs

        return numcodecs.get_codec({**self.config, "id": self.name})

    def decode(self, data: Bytes, size: int, *, exact: bool) -> Bytes:
        """Decode to `size` bytes or, if that is not `exact`, to at most a few times as many."""
        if not len(data):
            raise ValueError("it is empty")
        limit = size if exact else 8 * size + 2**16
        try:
            if self.name == "zstd" and stated_bytes(data) == limit:  # the usual case, without a second copy
                return _unzstd(data, limit)
            if self.name in _STREAMS:
                return self._inflate(data, limit)
            if self.name in _FRAMED:
                return self._unframe(data, limit)
            if self.name == N5_LZ4:
                return memoryview(decode_lz4_blocks(bytes(data), limit))
            decoded = decode_within(self.name, self._make(), data, limit)
            return np.ascontiguousarray(decoded).reshape(-1).view(np.uint8).data
        except Exception as error:  # each library has its own error types for bad input
            raise self._failure(error) from None

    def _inflate(self, data: Bytes, limit: int, *, is_whole: bool = True) -> bytes:
        pieces = []
        while len(data):  # gzip, bzip2 and zstd allow several streams in a row
            stream = self._decompressor(limit)
            pieces.append(stream.decompress(data, limit + 1))
            limit -= len(pieces[-1])
            if limit < 0 or (is_whole and not stream.eof):
                raise ValueError(TOO_LARGE if limit < 0 else "it is cut short")
            data = stream.unused_data.lstrip(b"\0")
        return b"".join(pieces)

    def _decompressor(self, limit: int) -> Any:
        if self.name == "zstd":
            return _zstd_decompressor(limit)
        if self.name == "lzma":
            return lzma.LZMADecompressor(self.config.get("format", 0), filters=self._raw_filters())
        return bz2.BZ2Decompressor() if self.name == "bz2" else zlib.decompressobj(zlib.MAX_WBITS | 32)

    def _raw_filters(self) -> Any:
        return self.config.get("filters") if self.config.get("format") == lzma.FORMAT_RAW else None

    def _unframe(self, data: Bytes, limit: int) -> Bytes:
        from numcodecs import blosc, lz4

        # These libraries allocate whatever a header asks for, and blosc reads as far as its header says.
        if len(data) < 5 or (self.name == "blosc" and max(16, int.from_bytes(data[12:16], "little")) > len(data)):
            raise ValueError("it is cut short")
        declared = int.from_bytes(data[4:8] if self.name == "blosc" else data[:4], "little")
        if declared > limit:
            raise ValueError(TOO_LARGE)
        out = np.empty(declared, np.uint8)
        (blosc if self.name == "blosc" else lz4).decompress(data, out)
        return out.data


def _unzstd(frames: Bytes | bytearray, limit: int) -> Bytes:
    """In one go, which takes a third of a stream's time. numcodecs would need to know the exact size."""
    from imagecodecs import zstd_decode

    out = np.empty(limit, np.uint8)
    size = len(zstd_decode(frames, out=out.data))  # type: ignore[arg-type]  # it takes any buffer
    return out.data if size == len(out) else out[:size].tobytes()


def _zstd_decompressor(limit: int) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # By default it refuses windows over 2**27 bytes, which a larger chunk may have.
    window = min(max(27, limit.bit_length()), 31)
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window})
