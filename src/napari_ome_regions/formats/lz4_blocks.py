"""N5's lz4, which is the block stream of lz4-java, and not LZ4's own frame format. z5 writes one bare block."""

from __future__ import annotations

import struct

from napari_ome_regions.formats.expansion import TOO_LARGE

_MAGIC = b"LZ4Block"
_HEADER = struct.Struct("<8sBIII")
_STORED, _COMPRESSED = 0x10, 0x20
_SEED = 0x9747B28C


def decode_lz4_blocks(data: bytes, limit: int) -> bytes | bytearray:
    from imagecodecs import lz4_decode
    from xxhash import xxh32_intdigest

    if data[: len(_MAGIC)] != _MAGIC:
        return bytes(lz4_decode(data, out=limit))
    out, position = bytearray(), 0
    while position < len(data):
        magic, token, stored, size, checksum = _HEADER.unpack_from(data, position)
        position += _HEADER.size + stored
        if magic != _MAGIC or token & 0xF0 not in (_STORED, _COMPRESSED):
            raise ValueError("a block has no header")
        if position > len(data) or len(out) + size > limit:
            raise ValueError("it is cut short" if position > len(data) else TOO_LARGE)
        if not size:
            break
        piece = data[position - stored : position]
        piece = bytes(lz4_decode(piece, out=size)) if token & _COMPRESSED else piece
        if len(piece) != size or xxh32_intdigest(piece, _SEED) & 0x0FFFFFFF != checksum:  # it keeps 28 bits
            raise ValueError("its checksum is wrong")
        out += piece
    return out
