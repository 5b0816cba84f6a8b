"""Arithmetic for the compiled kernels. It is float32 and gets inlined, so that loops over rows vectorise."""

from functools import partial
from typing import Any, cast

import numba
import numpy as np
from numpy import float32 as f32

from mogecash.learners.jit import compile_cached
from mogecash.learners.symbolic import functions as fn
from mogecash.utils.typing import Floats

# A Python float in a kernel would promote the arithmetic to float64.
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
TWO = f32(2)
THREE = f32(3)
EPSILON = f32(fn.EPSILON)
MAX_MAGNITUDE = f32(1e6)

_MIN_EXPONENT = f32(-20)
_MAX_EXPONENT = f32(fn.MAX_EXPONENT)
_LOG_TWO = f32(0.69314718)
# The layout of an IEEE 754 float32.
_MANTISSA_BITS = 23
_MANTISSA_MASK = 0x7FFFFF
_EXPONENT_BIAS = 127
_BITS_OF_ONE = 0x3F800000

_NUMBA_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Decorators. Python calls a kernel, which is cached on disk; only compiled code can call a subroutine.
compile_kernel: Any = partial(compile_cached, **_NUMBA_OPTIONS)
compile_subroutine: Any = cast(Any, numba).njit(no_cpython_wrapper=True, **_NUMBA_OPTIONS)


@compile_subroutine
def clip_to_range(x: f32, low: f32, high: f32) -> f32:
    """Return `x` clipped to the range from `low` to `high`."""
    # With early returns, fastmath rounds the callers' sums differently, which changes seeded results.
    if x > high:
        clipped = high
    elif x < low:
        clipped = low
    else:
        clipped = x
    return clipped


@compile_subroutine
def clip_magnitude(x: f32) -> f32:
    """Return `x` with its magnitude clipped to MAX_MAGNITUDE, so that nested functions cannot overflow."""
    return clip_to_range(x, -MAX_MAGNITUDE, MAX_MAGNITUDE)


@compile_subroutine
def compute_exp(x: f32) -> f32:
    """Approximate exp(`x`) as the series of exp(x/64), squared six times. libm's would not vectorise."""
    x = clip_to_range(x, _MIN_EXPONENT, _MAX_EXPONENT) * f32(1 / 64)
    x = ONE + x * (ONE + x * (HALF + x * (f32(1 / 6) + x * (f32(1 / 24) + x * f32(1 / 120)))))
    for _ in range(6):
        x *= x
    return x


@compile_subroutine
def compute_log(x: f32) -> f32:
    """Approximate log(`x`) from its binary exponent and the artanh series of its mantissa."""
    bits = f32(x).view(np.int32)
    mantissa = np.int32(bits & _MANTISSA_MASK | _BITS_OF_ONE).view(f32)
    t = (mantissa - ONE) / (mantissa + ONE)
    s = t * t
    series = t * (TWO + s * (f32(2 / 3) + s * (f32(2 / 5) + s * (f32(2 / 7) + s * f32(2 / 9)))))
    exponent = np.int32((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS)
    return f32(exponent) * _LOG_TWO + series


@compile_subroutine
def compute_dot(a: Floats, b: Floats, count: int) -> f32:
    """Return the dot product of the first `count` elements of `a` and `b`."""
    total = ZERO
    for index in range(count):
        total += a[index] * b[index]
    return total
