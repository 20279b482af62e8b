"""The compiled conversions of images, against NumPy's."""

import numpy as np
import pytest
from gymnasium import spaces

from exploregym.data import resolve_space_spec
from exploregym.data.image_bytes import convert_to_bytes


def test_large_channels_first_images_are_packed_channels_last():
    images = np.random.default_rng(0).integers(256, size=(5, 4, 31, 41), dtype=np.uint8)
    codec = resolve_space_spec(spaces.Box(0, 255, images.shape[1:], np.uint8))
    np.testing.assert_array_equal(codec.values(codec.pack(images, 5), 0), images.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("invalid", [-1, 0.5, 254.5, 256, 2**32, np.inf, np.nan])
def test_only_bytes_convert(invalid):
    values, outputs = np.arange(256, dtype=np.float32), np.empty(256, np.uint8)
    assert convert_to_bytes(values, outputs)
    np.testing.assert_array_equal(outputs, values)
    values[100] = invalid
    assert not convert_to_bytes(values, outputs)
