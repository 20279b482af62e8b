"""Tensors in one contiguous buffer, which compiled code sees as one array while torch still owns them."""

from collections.abc import Sequence

import numpy as np
import torch


class FlatView:
    """Keeps some tensors inside one buffer. If an operation such as `.to()` moves them, they are moved back."""

    def __init__(self) -> None:
        self._array = np.empty(0, np.float32)
        self._addresses: list[int] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return FlatView, ()  # a copy of the buffer would not be the memory of the copied tensors

    def get_array(self, tensors: Sequence[torch.Tensor]) -> np.ndarray | None:
        """Return the array that is the memory of `tensors`, or None unless all are float32 on the CPU."""
        if list(map(torch.Tensor.data_ptr, tensors)) == self._addresses:
            return self._array
        if not all(tensor.is_cpu and tensor.dtype is torch.float32 for tensor in tensors):
            return None
        if _are_adjacent(tensors):  # another view has already moved them into one buffer
            buffer = tensors[0].detach().as_strided((sum(tensor.numel() for tensor in tensors),), (1,))
        else:
            with torch.inference_mode(False):
                buffer = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
                for tensor, part in zip(tensors, buffer.split([tensor.numel() for tensor in tensors]), strict=True):
                    tensor.data = part.view(tensor.shape)
        self._array, self._addresses = buffer.numpy(), [tensor.data_ptr() for tensor in tensors]
        return self._array


def _are_adjacent(tensors: Sequence[torch.Tensor]) -> bool:
    storage, address = tensors[0].untyped_storage().data_ptr(), tensors[0].data_ptr()
    for tensor in tensors:
        if (tensor.untyped_storage().data_ptr(), tensor.data_ptr()) != (storage, address) or not tensor.is_contiguous():
            return False
        address += tensor.nbytes
    return True
