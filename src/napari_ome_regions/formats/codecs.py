"""Undoing compression. Only codecs named here run, so a store cannot make us run code (as `pickle` would)."""

from __future__ import annotations

import bz2
import lzma
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Bytes = bytes | memoryview

_STREAMS = ("gzip", "zlib", "bz2", "lzma")
_FRAMED = ("zstd", "blosc", "lz4")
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
        if self.name in (*_STREAMS, *_FRAMED):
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
            if self.name in _STREAMS:
                return self._inflate(data, limit)
            if self.name in _FRAMED:
                return self._unframe(data, size, limit)
            return np.ascontiguousarray(self._make().decode(data)).reshape(-1).view(np.uint8).data
        except Exception as error:  # each library has its own error types for bad input
            raise ValueError(f"{self.name} cannot decode it ({error})") from None

    def _inflate(self, data: Bytes, limit: int) -> bytes:
        pieces = []
        while len(data) and limit >= 0:  # gzip and bzip2 allow several streams in a row
            stream: Any
            if self.name == "lzma":
                stream = lzma.LZMADecompressor(self.config.get("format", 0), filters=self._raw_filters())
            else:
                stream = bz2.BZ2Decompressor() if self.name == "bz2" else zlib.decompressobj(zlib.MAX_WBITS | 32)
            pieces.append(stream.decompress(data, limit + 1))
            limit -= len(pieces[-1])
            if not stream.eof:
                raise ValueError("it is larger than a chunk" if limit < 0 else "it is cut short")
            data = stream.unused_data.lstrip(b"\0")
        return b"".join(pieces)

    def _raw_filters(self) -> Any:
        return self.config.get("filters") if self.config.get("format") == lzma.FORMAT_RAW else None

    def _unframe(self, data: Bytes, size: int, limit: int) -> Bytes:
        from numcodecs import blosc, lz4, zstd

        # These libraries allocate whatever a header asks for, and blosc reads as far as its header says.
        if len(data) < 5 or (self.name == "blosc" and max(16, int.from_bytes(data[12:16], "little")) > len(data)):
            raise ValueError("it is cut short")
        header = {"blosc": data[4:8], "lz4": data[:4]}.get(self.name) or _zstd_size_field(data)
        declared = int.from_bytes(header, "little") + 256 * (len(header) == 2) if header else size
        if declared > limit:
            raise ValueError("it is larger than a chunk")
        out = np.empty(declared, np.uint8)
        {"blosc": blosc, "lz4": lz4, "zstd": zstd}[self.name].decompress(data, out)
        return out.data


def _zstd_size_field(data: Bytes) -> Bytes:
    """The Frame_Content_Size field (RFC 8878, 3.1.1.1), which streaming writers leave out."""
    descriptor = data[4]
    single_segment = descriptor >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[descriptor & 3]
    return data[start : start + (single_segment, 2, 4, 8)[descriptor >> 6]]
