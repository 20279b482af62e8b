"""Compiled conversions of images to their stored bytes. NumPy takes longer over them than a CNN's first layer."""

import numpy as np

from exploregym._utils.jit import jit


def interleave_channels(images: np.ndarray) -> np.ndarray:
    """Return a C-contiguous copy of `images`, [batch, height, width, channels], whose channels come first in memory."""
    planes, outputs = np.moveaxis(images, -1, 1), np.empty(images.shape, images.dtype)
    channels = (0,) * images.shape[-1]  # a tuple's length is known to the compiler, which can then vectorise
    _interleave_planes(planes.reshape(len(images), len(channels), -1), outputs.reshape(len(images), -1), channels)
    return outputs


@jit
def _interleave_planes(planes: np.ndarray, outputs: np.ndarray, channels: tuple[int, ...]) -> None:
    for row in range(len(planes)):
        image, output = planes[row], outputs[row]
        for pixel in range(planes.shape[2]):
            for channel in range(len(channels)):
                output[pixel * len(channels) + channel] = image[channel, pixel]


@jit
def convert_to_bytes(values: np.ndarray, outputs: np.ndarray) -> bool:
    """Fill the flat uint8 `outputs` from the flat float32 `values`, and return whether each is an integer that fits."""
    mismatch_count = 0
    for index in range(len(values)):
        value = values[index]
        clipped = value if value > 0 else np.float32(0)
        integer = np.int32(clipped if clipped < 255 else np.float32(255))
        outputs[index] = integer
        mismatch_count |= np.float32(integer) != value
    return mismatch_count == 0
