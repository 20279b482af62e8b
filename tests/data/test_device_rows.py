"""`DeviceRows`, against the array that it stands for."""

import numpy as np
import pytest
import torch
from simulated_device import DEVICE, simulate_device

from exploregym._utils.hashing import hash_rows
from exploregym.data.device_rows import DeviceRows


@pytest.mark.parametrize("row_bytes", [1, 8, 147, 1024])
def test_hashes_match_host_and_take_8_bytes_per_row(row_bytes):
    rows = np.random.default_rng(0).integers(256, size=(20, row_bytes), dtype=np.uint8)
    with simulate_device() as device:
        np.testing.assert_array_equal(hash_rows(DeviceRows(torch.tensor(rows).to(DEVICE))), hash_rows(rows))
    assert device.bytes_to_host == 8 * len(rows)


@pytest.mark.parametrize(
    "operation",
    [
        lambda rows: rows[np.array([2, 0, 0])],
        lambda rows: rows[np.array([True, False, True])],
        lambda rows: rows[1:, 2:].copy(),
        lambda rows: rows.take([3, 1], 1),
        lambda rows: np.concatenate([np.ones((1, 4), np.uint8), rows]),
        lambda rows: np.concatenate([rows, rows], axis=1),
    ],
)
def test_row_operation_stays_on_device(operation):
    rows = np.arange(12, dtype=np.uint8).reshape(3, 4)
    with simulate_device() as device:
        result = operation(DeviceRows(torch.tensor(rows).to(DEVICE)))
        assert device.bytes_to_host == 0
        np.testing.assert_array_equal(np.stack([result]), [operation(rows)])
