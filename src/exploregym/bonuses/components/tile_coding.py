"""Tile coding (Albus, 1975; Sutton, 1996) for any space: partitions of random subsets of the entries."""

import numpy as np

from exploregym._utils.array_files import Arrays
from exploregym._utils.jit import jit
from exploregym.data.codec import SpaceCodec
from exploregym.data.specs import ObservationType

_CODE_TYPES = ObservationType.DISCRETE, ObservationType.GRID
_PIXEL_MASK = 0b1110_0000  # eight levels of intensity


class TileCoder:
    """Maps an observation to one 64-bit key for each tiling.

    The last tiling covers all entries. The others cover from 2 entries to a quarter of them, so that some keys repeat
    however large the observation is. Discrete entries and grid codes are compared exactly. A number falls into a cell
    whose width doubles whenever the range seen so far exceeds `resolution` cells, so it needs no bounds or units.

    Args:
        codec: describes the rows.
        tiling_count: the number of tilings. An observation with one discrete entry gets only one.
        resolution: the largest number of cells along an entry.
        seed: of the subsets and the offsets.
    """

    def __init__(self, codec: SpaceCodec, tiling_count: int, resolution: int, seed: int) -> None:
        self._codec, self._resolution = codec, float(resolution)
        self._numeric_parts, is_exact = [], np.zeros(0, bool)
        byte_offsets, self._byte_masks = np.zeros(0, np.int64), np.full(codec.row_bytes, 255, np.uint8)
        for index, (part, span) in enumerate(zip(codec.parts, codec.spans, strict=True)):
            if part.kind is ObservationType.TEXT or (part.is_image and np.dtype(part.dtype).itemsize == 1):
                byte_offsets = np.append(byte_offsets, np.arange(span.start, span.stop))
                self._byte_masks[span] = _PIXEL_MASK if part.is_pixels else 255
            else:
                self._numeric_parts.append(index)
                is_code = part.kind in _CODE_TYPES and index not in codec.float_indices
                is_exact = np.append(is_exact, np.full(np.prod(part.shape, dtype=int), is_code))

        # An entry is an index into the numbers, or their count plus an offset into the row's bytes.
        entries, rng = np.append(np.arange(len(is_exact)), len(is_exact) + byte_offsets), np.random.default_rng(seed)
        subset_count = 0 if is_exact.tolist() == [True] and len(entries) == 1 else tiling_count - 1
        sizes = np.geomspace(2, max(2, len(entries) / 4), subset_count).round().astype(int)
        tilings = [*(np.sort(rng.permutation(entries)[:size]) for size in sizes), entries]
        self._entries, self._stops = np.concatenate(tilings), np.cumsum([len(tiling) for tiling in tilings])
        self._multipliers = rng.integers(2**64, size=len(self._entries), dtype=np.uint64) | np.uint64(1)
        numeric_entries = self._entries[self._entries < len(is_exact)]
        self._offsets = np.where(is_exact[numeric_entries], -1.0, rng.random(len(numeric_entries)))  # -1 marks a code
        self._widths = np.zeros(len(numeric_entries))
        self._ranges = np.tile([np.inf, -np.inf, 0.0], (len(is_exact), 1))  # the lowest, highest and first values

    def compute_keys(self, rows: np.ndarray, learn: bool) -> np.ndarray:
        """Return uint64 keys [row, tiling] for packed `rows`. If `learn`, each row first extends the ranges.

        A subset of zeros says little about a sparse observation, so it gets the key 0 unless it is the last tiling.
        """
        columns = [self._codec.values(rows, index).reshape(len(rows), -1) for index in self._numeric_parts]
        numbers = np.concatenate(columns, axis=1, dtype=float) if columns else np.zeros((len(rows), 0))
        tilings = self._entries, self._stops, self._multipliers, self._byte_masks
        cells = self._offsets, self._widths, self._ranges, self._resolution
        return _compute_keys(np.ascontiguousarray(rows), numbers, *tilings, *cells, learn)

    def state(self) -> Arrays:
        """Return the cells and the subsets, which a later NumPy might draw differently from the same seed."""
        return {name: getattr(self, f"_{name}") for name in ("entries", "multipliers", "offsets", "widths", "ranges")}

    def set_state(self, state: Arrays) -> None:
        """Load arrays that `state` returned."""
        for name, array in state.items():
            setattr(self, f"_{name}", array.copy())


@jit
def _compute_keys(
    rows: np.ndarray,
    numbers: np.ndarray,
    entries: np.ndarray,
    stops: np.ndarray,
    multipliers: np.ndarray,
    byte_masks: np.ndarray,
    offsets: np.ndarray,
    widths: np.ndarray,
    ranges: np.ndarray,
    resolution: float,
    learn: bool,
) -> np.ndarray:
    keys, number_count = np.empty((len(rows), len(stops)), np.uint64), numbers.shape[1]
    width_bits = widths.view(np.uint64)
    for row in range(len(rows)):
        for entry in range(number_count if learn else 0):
            if ranges[entry, 0] == np.inf:
                ranges[entry, 2] = numbers[row, entry]
            ranges[entry, 0] = min(ranges[entry, 0], numbers[row, entry])
            ranges[entry, 1] = max(ranges[entry, 1], numbers[row, entry])
        start = cell_index = 0
        for tiling, stop in enumerate(stops):
            key, is_empty = multipliers[start], tiling < len(stops) - 1
            for index in range(start, stop):
                entry = entries[index]
                if entry >= number_count:
                    code = np.uint64(rows[row, entry - number_count] & byte_masks[entry - number_count])
                elif offsets[cell_index] < 0:
                    code, cell_index = np.uint64(np.int64(numbers[row, entry])), cell_index + 1
                else:
                    min_width, offset = (ranges[entry, 1] - ranges[entry, 0]) / resolution, offsets[cell_index]
                    if widths[cell_index] < min_width:  # the offset staggers the tilings, so few change at once
                        widths[cell_index] = 2 ** (np.ceil(np.log2(min_width) - offset) + offset)
                    distance, width = numbers[row, entry] - ranges[entry, 2], widths[cell_index]
                    cell = np.int64(np.floor(distance / width + offset)) if width else 0
                    # The first value's cell keeps its code at any width, or a one-hot entry would change every key.
                    code = np.uint64(cell) + width_bits[cell_index] if cell else np.uint64(0)
                    cell_index += 1
                key += code * multipliers[index]
                is_empty &= code == 0 if entry >= number_count else numbers[row, entry] == 0
            keys[row, tiling], start = np.uint64(0) if is_empty else key, stop
    return keys
