"""Arrays, compiled kernels and random draws that give the same bits on every machine."""

from byzwire.common.numerics.arrays import Array, Buffer, DType, Floats, Indices, ParameterSpec
from byzwire.common.numerics.draws import Purpose, Streams, generator, normal, permutation, subset, uniform
from byzwire.common.numerics.jit import kernel, long_kernel, reduction
from byzwire.common.numerics.vector_math import squared_norm, subtract_multiple, total_magnitude
