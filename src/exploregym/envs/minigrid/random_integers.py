"""`Generator.integers` for compiled code. It consumes the same random bits and returns the same values as NumPy."""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from exploregym._utils.jit import jit


def get_rng_addresses(rng: np.random.Generator) -> tuple[int, int]:
    """Return the addresses of the `next_uint32` function and of the state of `rng`, valid for its lifetime."""
    interface = rng.bit_generator.ctypes
    return ctypes.cast(interface.next_uint32, ctypes.c_void_p).value or 0, interface.state_address


@intrinsic
def _next_uint32(typing_context: object, function_address: object, state_address: object) -> Any:
    # numba would infer the type of a ctypes function argument at every call, so the address is passed as an integer.
    def generate_code(context: object, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        pointer_type = ir.IntType(8).as_pointer()
        function = builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), [pointer_type]).as_pointer())
        return builder.zext(builder.call(function, [builder.inttoptr(args[1], pointer_type)]), ir.IntType(64))

    return types.int64(types.int64, types.int64), generate_code


@jit
def sample_integer(function_address: int, state_address: int, low: int, high: int) -> int:
    """Return a uniform integer in [low, high), for `high - low` below 2**31, by NumPy's method (Lemire, 2019).

    Raises:
        ValueError: if the interval is empty.
    """
    span = high - low
    if span <= 0:
        raise ValueError("low >= high")
    if span == 1:
        return low
    scaled = _next_uint32(function_address, state_address) * span  # type: ignore[call-arg]
    while scaled & 0xFFFFFFFF < 2**32 % span:
        scaled = _next_uint32(function_address, state_address) * span
    return low + (scaled >> 32)
