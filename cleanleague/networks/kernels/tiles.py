"""Products of small matrices, for compiled code.

BLAS copies both matrices before it multiplies them, and leaves a layer's bias and tanh to further passes over memory.
With layers this small, those cost as much as the product.

The width of `right` and of `sums` is always a multiple of `LANES`.
"""

import numpy as np
from llvmlite import binding
from numba.cpython.unsafe.numbers import trailing_zeros

from cleanleague.networks.kernels.vectors import Vector, interleave, load, nonzero_bits, prefetch, store, zeros
from cleanleague.util.jit import jit

TILE_ROWS, LANES = 6, 16  # A tile of sums fills twelve of AVX2's sixteen registers.
STRIP_LANES = 64  # Of a single row.
WIDE_LANES = STRIP_LANES if binding.get_host_cpu_features().get("avx512f") else LANES  # Or 24 of AVX-512's 32.
SPARSE_SHARE = 0.25
_WORD_BITS = 64

# For code that neither makes nor returns an array. Counting references to each slice would take longer than a tile.
borrowing = jit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)
inlined = jit(_nrt=False, forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True)


@inlined
def _tile(
    left: np.ndarray,
    right: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    row: int,
    column: int,
    like: Vector,
    ahead: int | None,
) -> None:
    """The sums `a` to `f` are those of the rows `i` to `o`. Past the end, the last row is done again."""
    last, last_start = len(sums) - 1, len(starts) - 1
    i, j, k = row, min(row + 1, last), min(row + 2, last)
    m, n, o = min(row + 3, last), min(row + 4, last), min(row + 5, last)
    a, b = load(starts, min(i, last_start), column, like), load(starts, min(j, last_start), column, like)
    c, d = load(starts, min(k, last_start), column, like), load(starts, min(m, last_start), column, like)
    e, f = load(starts, min(n, last_start), column, like), load(starts, min(o, last_start), column, like)
    for place in range(np.uint64(len(right))):
        if ahead is not None:  # Each tile fetches one line of every row, so that the waits are spread out.
            prefetch(right, np.int64(place) + ahead, row // TILE_ROWS * LANES)
        factors = load(right, place, column, like)
        a, b, c = a + left[i, place] * factors, b + left[j, place] * factors, c + left[k, place] * factors
        d, e, f = d + left[m, place] * factors, e + left[n, place] * factors, f + left[o, place] * factors
    store(sums, i, column, a)
    store(sums, j, column, b)
    store(sums, k, column, c)
    store(sums, m, column, d)
    store(sums, n, column, e)
    store(sums, o, column, f)


@inlined
def _strip(
    left: np.ndarray, right: np.ndarray, starts: np.ndarray, sums: np.ndarray, row: int, column: int, like: Vector
) -> None:
    total = load(starts, min(row, len(starts) - 1), column, like)
    for place in range(np.uint64(len(right))):
        total = total + left[row, place] * load(right, place, column, like)
    store(sums, row, column, total)


@borrowing
def product(
    left: np.ndarray, right: np.ndarray, starts: np.ndarray, sums: np.ndarray, ahead: int | None = None
) -> None:
    """`sums[:] = starts + left @ right`. `starts` is a single row, or as large as `sums`, and may be `sums`.

    `left` may be larger than the others call for. The next call's `right` may begin `ahead` rows on, and is fetched.
    """
    height, width = sums.shape
    tiled = height - height % TILE_ROWS if height % TILE_ROWS <= 2 else height  # One or two rows are faster alone.
    for column in range(0, width - WIDE_LANES + 1, WIDE_LANES):
        for row in range(0, tiled, TILE_ROWS):
            _tile(left, right, starts, sums, row, column, zeros(WIDE_LANES), ahead)
    for column in range(width - width % WIDE_LANES, width, LANES):
        for row in range(0, tiled, TILE_ROWS):
            _tile(left, right, starts, sums, row, column, zeros(LANES), ahead)
    for row in range(tiled, height):
        for column in range(0, width - STRIP_LANES + 1, STRIP_LANES):
            _strip(left, right, starts, sums, row, column, zeros(STRIP_LANES))
        for column in range(width - width % STRIP_LANES, width, LANES):
            _strip(left, right, starts, sums, row, column, zeros(LANES))


@borrowing
def transpose(source: np.ndarray, target: np.ndarray) -> None:
    """As much as both hold. Four by four, since single numbers a row apart would fight over the cache's sets."""
    height, width = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    whole_height, whole_width, like = height - height % 4, width - width % 4, zeros(4)
    for column in range(0, whole_width, 4):
        for row in range(0, whole_height, 4):
            a, c = interleave(load(source, row, column, like), load(source, row + 2, column, like))
            b, d = interleave(load(source, row + 1, column, like), load(source, row + 3, column, like))
            for offset, lanes in enumerate(interleave(a, b) + interleave(c, d)):
                store(target, column + offset, row, lanes)
    for row in range(height):
        for column in range(whole_width if row < whole_height else 0, width):
            target[column, row] = source[row, column]


@borrowing
def is_sparse(matrix: np.ndarray) -> bool:
    """Mostly zeros, as a board's planes and a hand of cards are. A few rows tell, since only speed depends on it."""
    filled = seen = 0
    for row in range(0, len(matrix), len(matrix) // 8 + 1):
        for column in range(matrix.shape[1]):
            filled, seen = filled + (matrix[row, column] != 0), seen + 1
    return matrix.shape[1] >= LANES and filled < SPARSE_SHARE * seen


@inlined
def _nonzeros(matrix: np.ndarray, row: int, first: int) -> np.uint64:
    """A bit for each column from `first` on, since a branch on each number would be mispredicted."""
    bits, width = np.uint64(0), matrix.shape[1]
    for column in range(first, min(first + _WORD_BITS, width), LANES):
        overlap = max(0, column + LANES - width)  # The last load ends where the row does.
        found = nonzero_bits(load(matrix, row, column - overlap, zeros(LANES)))
        bits |= found >> np.uint64(overlap) << np.uint64(column - first)
    return bits


@inlined
def _sparse_strip(
    left: np.ndarray,
    right: np.ndarray,
    start: np.ndarray | None,
    sums: np.ndarray,
    row: int,
    column: int,
    nonzeros: np.ndarray,
    like: Vector,
) -> None:
    total = load(sums, row, column, like) if start is None else load(start, 0, column, like)
    for word, bits in enumerate(nonzeros):
        while bits:
            place = np.uint64(word * _WORD_BITS) + np.uint64(trailing_zeros(bits))
            total = total + left[np.uint64(row), place] * load(right, place, column, like)
            bits &= bits - np.uint64(1)
    store(sums, row, column, total)


@jit
def room_for_nonzeros(height: int, width: int) -> np.ndarray:
    """For `sparse_product`, with a `left` of up to this size."""
    return np.empty((height, -(-width // _WORD_BITS)), np.uint64)


@borrowing
def sparse_product(
    left: np.ndarray, right: np.ndarray, start: np.ndarray | None, sums: np.ndarray, nonzeros: np.ndarray
) -> None:
    """`sums[:] = start + left @ right`, with one row to start from. If `start` is None, it adds to `sums`.

    `left` is at least `LANES` wide. Its zeros are skipped, so a NaN in `right` shows only once its factor is not zero.
    """
    height, width = sums.shape
    for row in range(height):
        for word in range(nonzeros.shape[1]):
            nonzeros[row, word] = _nonzeros(left, row, word * _WORD_BITS)
    for row in range(height):
        if start is None and not nonzeros[row].any():
            continue
        for column in range(0, width - STRIP_LANES + 1, STRIP_LANES):
            _sparse_strip(left, right, start, sums, row, column, nonzeros[row], zeros(STRIP_LANES))
        for column in range(width - width % STRIP_LANES, width, LANES):
            _sparse_strip(left, right, start, sums, row, column, nonzeros[row], zeros(LANES))


@borrowing
def padded(width: int) -> int:
    return -(-width // LANES) * LANES


@jit
def aligned(height: int, width: int) -> np.ndarray:
    """An empty, padded matrix whose rows begin on cache lines."""
    width = padded(width)
    memory = np.empty(height * width + LANES, np.float32)
    start = (LANES - np.int64(memory.ctypes.data) // 4 % LANES) % LANES
    return memory[start : start + height * width].reshape(height, width)


@jit
def zeroed(height: int, width: int) -> np.ndarray:
    matrix: np.ndarray = aligned(height, width)
    matrix.reshape(-1)[:] = 0
    return matrix
