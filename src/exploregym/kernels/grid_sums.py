"""Weighted sums of windows on one table: a matrix product whose right-hand rows start at arbitrary offsets.

BLAS requires evenly strided rows, and loops compiled by numba store their accumulators in memory. The innermost loop
therefore uses LLVM's vector types, which keep the accumulators in registers.
"""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from exploregym._utils.jit import jit

# Three rows of accumulators use 21 of AVX-512's 32 registers, or 9 of AVX2's 16. The sums are the same with both.
_LANE_COUNT, _VECTOR_COUNT = (8, 7) if binding.get_host_cpu_features().get("avx512f") else (4, 3)
_TILE_WIDTH = _VECTOR_COUNT * _LANE_COUNT  # entries of a window that are summed at once
TABLE_PADDING = 56  # the largest tile width, because cached code may have been compiled for another processor

# The intrinsics read raw memory, so other dtypes or strides must fail to compile.
_TILE_SIGNATURE = types.void(types.float64[::1], types.int64[::1], types.float64[:, ::1], types.float64[:, ::1])


def _make_tile_intrinsic(row_count: int) -> Callable[..., None]:
    """Return an intrinsic for sums[r] = sum_i weights[r, i] table[starts[i]:][:_TILE_WIDTH], for r < `row_count`."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        table, starts, weights, sums = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args, arguments, strict=True)
        )
        vector_type = ir.VectorType(ir.DoubleType(), _LANE_COUNT)
        broadcast_mask = ir.Constant(ir.VectorType(ir.IntType(32), _LANE_COUNT), None)
        window_count = starts.nitems
        index_type = window_count.type

        def get_pointer(base: ir.Value, index: ir.Value) -> ir.Value:
            return builder.gep(base, [index])

        def get_vector_pointers(base: ir.Value) -> list[ir.Value]:
            vector_base = builder.bitcast(base, vector_type.as_pointer())
            return [get_pointer(vector_base, index_type(index)) for index in range(_VECTOR_COUNT)]

        outputs = [get_vector_pointers(get_pointer(sums.data, index_type(r * _TILE_WIDTH))) for r in range(row_count)]
        accumulators = [[cgutils.alloca_once_value(builder, vector_type(None)) for _ in row] for row in outputs]
        with cgutils.for_range(builder, window_count) as loop:
            window = get_pointer(table.data, builder.load(get_pointer(starts.data, loop.index)))
            vectors = [builder.load(pointer, align=8) for pointer in get_vector_pointers(window)]
            for row in range(row_count):
                weight_index = builder.add(builder.mul(window_count, index_type(row)), loop.index)
                weight = builder.load(get_pointer(weights.data, weight_index))
                weight_vector = builder.insert_element(vector_type(None), weight, index_type(0))
                weight_vector = builder.shuffle_vector(weight_vector, weight_vector, broadcast_mask)
                for accumulator, vector in zip(accumulators[row], vectors, strict=True):
                    product = builder.fmul(weight_vector, vector, flags=["contract"])
                    builder.store(builder.fadd(builder.load(accumulator), product, flags=["contract"]), accumulator)
        for accumulator, output in zip(chain(*accumulators), chain(*outputs), strict=True):
            builder.store(builder.load(accumulator), output, align=8)

    @intrinsic
    def sum_tile(
        typing_context: object, table: types.Type, starts: types.Type, weights: types.Type, sums: types.Type
    ) -> tuple[Signature, Callable[..., None]] | None:
        return (_TILE_SIGNATURE, generate_code) if (table, starts, weights, sums) == _TILE_SIGNATURE.args else None

    return sum_tile


_sum_one_row, _sum_two_rows, _sum_three_rows = map(_make_tile_intrinsic, (1, 2, 3))


@jit
def sum_windows(
    table: np.ndarray,
    starts: np.ndarray,
    segment_offsets: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    variance: np.ndarray,
) -> None:
    """Compute out[r, s * segment_length + j] = sum_i weights[r, i] table[starts[i] + segment_offsets[s] + j].

    Shapes and bounds are not checked.

    Args:
        table: contiguous float64, with `TABLE_PADDING` entries after the last one that is indexed.
        starts: contiguous int64, of shape [window].
        segment_offsets: integers, of shape [segment].
        weights: C-contiguous float64, of shape [row, window].
        out: shape [k, segment * segment_length]. It receives the sums of the first k rows of `weights`.
        variance: shape [segment * segment_length]. The other rows' squared sums are subtracted from it, down to 0.
    """
    segment_length = out.shape[1] // len(segment_offsets)
    sums = np.empty((3, _TILE_WIDTH))
    for segment in range(len(segment_offsets)):
        for tile_start in range(0, segment_length, _TILE_WIDTH):
            shifted_table = table[segment_offsets[segment] + tile_start :]
            for first_row in range(0, len(weights), 3):
                row_count = min(3, len(weights) - first_row)
                if row_count == 3:
                    _sum_three_rows(shifted_table, starts, weights[first_row:], sums)
                elif row_count == 2:
                    _sum_two_rows(shifted_table, starts, weights[first_row:], sums)
                else:
                    _sum_one_row(shifted_table, starts, weights[first_row:], sums)
                first_column = segment * segment_length + tile_start
                width = min(_TILE_WIDTH, segment_length - tile_start)
                for row in range(row_count):
                    if first_row + row < len(out):
                        out_tile = out[first_row + row, first_column:]
                        for j in range(width):
                            out_tile[j] = sums[row, j]
                    else:
                        variance_tile = variance[first_column:]
                        for j in range(width):
                            variance_tile[j] = max(variance_tile[j] - sums[row, j] ** 2, 0.0)
