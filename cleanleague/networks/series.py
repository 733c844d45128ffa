"""tanh, exp and log for compiled code. The C library's would stop a loop from vectorising."""

import math

import numpy as np

from cleanleague.networks.lanes import Vector, clamp
from cleanleague.util.jit import jit

# Sums may be reordered, so that they vectorise, but NaN must still come through as NaN.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_f32 = np.float32


@jit(fastmath=FAST_MATH, error_model="numpy", forceinline=True)
def tanh(x: Vector) -> Vector:
    """The ratio of two polynomials, fitted for the least worst error, which is below 1e-6."""
    x = clamp(x, -8.0, 8.0)
    square = x * x
    top = ((_f32(1.14204831e-5) * square + _f32(2.95025756e-3)) * square + _f32(0.129249538)) * square + _f32(1)
    bottom = (_f32(2.45676255e-7) * square + _f32(2.38562504e-4)) * square + _f32(2.38124107e-2)
    return x * top / ((bottom * square + _f32(0.462581832)) * square + _f32(1))


@jit(error_model="numpy", inline="always")
def exp_of_negative(x: np.float32) -> np.float32:
    """A power of two, times Taylor's series of the rest. Within 1e-6 of exp."""
    power = np.rint((x if x > _f32(-80) else _f32(-80)) * _f32(1 / math.log(2)))
    rest = x - power * _f32(math.log(2))
    series = ((rest * _f32(1 / 720) + _f32(1 / 120)) * rest + _f32(1 / 24)) * rest + _f32(1 / 6)
    series = ((series * rest + _f32(1 / 2)) * rest + _f32(1)) * rest + _f32(1)
    return _f32(0) if x < _f32(-80) else series * np.int32(np.int32(power) + 127 << 23).view(_f32)


@jit(error_model="numpy", inline="always")
def log_of_sum(x: np.float32) -> np.float32:
    """For `x` from 1 up: a multiple of log 2, and the series of artanh for the rest. Within 1e-6 of log."""
    power = np.int32(_f32(x * _f32(math.sqrt(2))).view(np.int32) >> 23) - 127
    rest = x * np.int32(127 - power << 23).view(_f32)
    ratio = (rest - _f32(1)) / (rest + _f32(1))
    square = ratio * ratio
    series = ((square * _f32(2 / 7) + _f32(2 / 5)) * square + _f32(2 / 3)) * square + _f32(2)
    return _f32(power) * _f32(math.log(2)) + ratio * series
