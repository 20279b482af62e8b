"""Images that are made of a few distinct 8x8 tiles, stored as one id for each tile."""

import copy
from typing import Any, Self

import numpy as np

from exploregym._utils.hashing import find_unique_rows
from exploregym.data.specs import TILE_SIZE


def split_tiles(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split uint8 images of shape [batch, height, width, channels] into tiles.

    Returns:
        The distinct tiles, [tile, 8, 8, channels], and ids into them, [batch, height / 8, width / 8].
    """
    count, height, width, channels = images.shape
    id_shape = count, height // TILE_SIZE, width // TILE_SIZE
    words = np.ascontiguousarray(images).reshape(*id_shape[:2], TILE_SIZE, -1, TILE_SIZE * channels).view(np.uint64)
    tiles = words.swapaxes(2, 3).reshape(-1, TILE_SIZE * channels)
    unique_indices, ids = find_unique_rows(tiles)
    return tiles[unique_indices].view(np.uint8).reshape(-1, TILE_SIZE, TILE_SIZE, channels), ids.reshape(id_shape)


def join_tiles(tiles: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Invert `split_tiles`. `ids` may have any number of batch axes."""
    *batch_shape, rows, columns = ids.shape
    words = tiles.reshape(len(tiles), TILE_SIZE, -1).view(np.uint64)[ids].swapaxes(-3, -2)
    pixels = np.ascontiguousarray(words).view(np.uint8)
    return pixels.reshape(*batch_shape, rows * TILE_SIZE, columns * TILE_SIZE, tiles.shape[-1])


class TileArray:
    """A lossless substitute for a uint8 array of images, indexed along its batch axes. Reading it returns pixels.

    Args:
        shape: the batch axes, then those of one image, whose sides are multiples of 8.
        channels_first: whether an image is [channels, height, width].

    Attributes:
        ids: indices into `get_tiles()`, of shape [*batch, height / 8, width / 8].
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: tuple[int, ...], channels_first: bool = False) -> None:
        height, width, self._channels = (*shape[-2:], shape[-3]) if channels_first else shape[-3:]
        self.ids = np.zeros((*shape[:-3], height // TILE_SIZE, width // TILE_SIZE), np.int32)
        self._channels_first = channels_first
        self._ids_by_tile = {bytes(self._channels * TILE_SIZE**2): 0}

    def __setitem__(self, index: int, images: np.ndarray) -> None:
        tiles, ids = split_tiles(np.moveaxis(images, 1, -1) if self._channels_first else images)
        stored_ids = [self._ids_by_tile.setdefault(tile.tobytes(), len(self._ids_by_tile)) for tile in tiles]
        self.ids[index] = np.array(stored_ids)[ids]

    def __getitem__(self, selection: Any) -> np.ndarray:
        images = join_tiles(self.get_tiles(), self.ids[selection])
        return np.moveaxis(images, -1, -3) if self._channels_first else images

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array of pixels."""
        *batch_shape, rows, columns = self.ids.shape
        sides = rows * TILE_SIZE, columns * TILE_SIZE
        return *batch_shape, *((self._channels, *sides) if self._channels_first else (*sides, self._channels))

    def get_tiles(self) -> np.ndarray:
        """Return the distinct tiles, read-only, in the shape [tile, 8, 8, channels]."""
        return np.frombuffer(b"".join(self._ids_by_tile), np.uint8).reshape(-1, TILE_SIZE, TILE_SIZE, self._channels)

    def create_view(self, ids: np.ndarray, channels_first: bool) -> Self:
        """Return an array of other `ids` over the same tiles."""
        view = copy.copy(self)
        view.ids, view._channels_first = ids, channels_first
        return view

    def swapaxes(self, first: int, second: int) -> Self:
        """Swap two batch axes."""
        return self.create_view(self.ids.swapaxes(first, second), self._channels_first)

    def reshape(self, *shape: int) -> Self:
        """Reshape the batch axes. `shape` ends with the unchanged shape of one image."""
        return self.create_view(self.ids.reshape(*shape[:-3], *self.ids.shape[-2:]), self._channels_first)
