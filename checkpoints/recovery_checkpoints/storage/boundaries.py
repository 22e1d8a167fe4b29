"""Where bytes are cut into chunks, and chunks into groups.

Boundaries depend on the content around them, so an edit moves only the nearby ones and equal data
is cut alike wherever it appears. Changing a constant here keeps old stores readable, but new
values would stop sharing chunks with old ones.
"""

from __future__ import annotations

from hashlib import shake_128

MIN_CHUNK = 256
_MAX_CHUNK = 4096
# Far into a huge value, chunks are this many times larger, which keeps their number in hand.
_COARSE_FROM = 2 << 20
_COARSENESS = 16

_WINDOW = 32
_BLOCK = 384
_SCRAMBLE = shake_128(b"scramble").digest(256)
_MULTIPLIER = int.from_bytes(shake_128(b"multiplier").digest(_WINDOW), "little") | 1


def chunk_end(data: bytes, start: int, coarseness: int = 1) -> int | None:
    """The end of the chunk that begins at `start`, or None if the data ends first.

    Chunks hold about 500 bytes times `coarseness`.
    """
    scale = _COARSENESS if start >= _COARSE_FROM else coarseness
    limit = start + _MAX_CHUNK * scale
    stop = min(limit, len(data))
    for position in range(start + MIN_CHUNK * scale, stop, _BLOCK):
        block = data[position - _WINDOW : min(position + _BLOCK, stop)]
        # Each byte of this product mixes the window that ends there: a rolling hash at C speed.
        product = int.from_bytes(block.translate(_SCRAMBLE), "little") * _MULTIPLIER
        hashes = product.to_bytes(len(block) + _WINDOW, "little")
        found = hashes.find(0, _WINDOW, len(block))
        while found >= 0:
            if hashes[found - 1] % scale == 0:
                return position - _WINDOW + found + 1
            found = hashes.find(0, found + 1, len(block))
    return limit if limit <= len(data) else None


def group_is_complete(ids: list[int]) -> bool:
    """Whether a run of chunk ids ends here. Groups hold about eleven."""
    return len(ids) >= 32 or (len(ids) >= 4 and (ids[-1] * 0x9E3779B1 >> 16) % 8 == 0)
