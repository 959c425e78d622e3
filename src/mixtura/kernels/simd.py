"""A SIMD vector type for Numba, and the intrinsics that operate on it.

A vector spans `VECTOR_REGISTERS` hardware registers. LLVM splits each operation across them, so a kernel
reads like scalar code and still has independent dependency chains. Four such accumulators fit the register
file. Loops with only one or two accumulators use wide vectors, of `WIDE_REGISTERS` registers.

The type of a pointer determines the dtype and lane count of the vectors that are loaded through it. Each
intrinsic is written as `emit(emitter, *values)`; kernels call it without `emitter`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

# Numba and llvmlite are not type-checked, so these aliases only document the role of a value.
type IRValue = ir.Value
type IRType = ir.Type
type NumbaType = types.Type
type Intrinsic = Callable[..., Any]
type EmitFunction = Callable[..., IRValue | None]
type TypeInference = Callable[..., NumbaType | None]


class Pointer(Protocol):
    """A raw pointer in compiled code, to a tile or to array elements of any numeric dtype."""

    def __getitem__(self, index: int, /) -> Any: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...


class Vector(Protocol):
    """A SIMD vector in compiled code. Scalar operands are broadcast."""

    def __add__(self, other: Vector | float, /) -> Vector: ...
    def __radd__(self, other: Vector | float, /) -> Vector: ...
    def __sub__(self, other: Vector | float, /) -> Vector: ...
    def __rsub__(self, other: Vector | float, /) -> Vector: ...
    def __mul__(self, other: Vector | float, /) -> Vector: ...
    def __rmul__(self, other: Vector | float, /) -> Vector: ...
    def __truediv__(self, other: Vector | float, /) -> Vector: ...
    def __rtruediv__(self, other: Vector | float, /) -> Vector: ...


_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
HAS_AVX2 = "+avx2" in _CPU_FEATURES
_HAS_AVX512 = "+avx512f" in _CPU_FEATURES
REGISTER_BYTES = 64 if _HAS_AVX512 else 32
VECTOR_REGISTERS = 4 if _HAS_AVX512 else 2  # AVX-512 has 32 registers, and AVX2 has 16
WIDE_REGISTERS = 4
FLOAT64_LANES = REGISTER_BYTES // 8
TILE_SIZE = 256
TILE_STRIDE = TILE_SIZE + 16  # rows a power of two apart would map to the same cache sets
BLOCK_SIZE = 8  # side length of the blocks of `transpose_block`

_INT32 = ir.IntType(32)


class VectorType(types.Type):
    """The Numba type of a vector of `count` lanes of `dtype`."""

    def __init__(self, dtype: NumbaType, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def _get_register_type(dtype: NumbaType) -> VectorType:
    return VectorType(dtype, REGISTER_BYTES * 8 // dtype.bitwidth)


class _TilePointerType(types.CPointer):
    """A pointer type whose vectors span `n_registers` registers."""

    def __init__(self, dtype: NumbaType, n_registers: int) -> None:
        super().__init__(dtype)
        self.n_registers = n_registers
        self.name = f"{dtype}* by {n_registers}"

    @property
    def key(self) -> tuple[NumbaType, int]:
        return self.dtype, self.n_registers


register_model(_TilePointerType)(models.PointerModel)


def _get_vector_type(pointer: NumbaType) -> VectorType:
    return VectorType(
        pointer.dtype,
        getattr(pointer, "n_registers", VECTOR_REGISTERS) * _get_register_type(pointer.dtype).count,
    )


def _count_registers(vector_type: VectorType) -> int:
    return vector_type.count // _get_register_type(vector_type.dtype).count


class Emitter:
    """An LLVM IR builder for one call of an intrinsic, with that call's Numba signature."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, signature: templates.Signature) -> None:
        self.context = context
        self.builder = builder
        self.signature = signature
        self.result_type = context.get_value_type(signature.return_type)

    def shuffle(self, first: IRValue, second: IRValue, indices: Sequence[int]) -> IRValue:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(list(indices)))

    def broadcast(self, scalar: IRValue, count: int) -> IRValue:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _INT32(0))
        return self.shuffle(single, single, [0] * count)

    def concatenate(self, vectors: Sequence[IRValue]) -> IRValue:
        while len(vectors) > 1:
            indices = range(2 * vectors[0].type.count)
            vectors = [self.shuffle(a, b, indices) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        return vectors[0]

    def broadcast_arguments(self, values: Sequence[IRValue]) -> list[IRValue]:
        """Return `values`, with each scalar cast and broadcast to the result's vector type."""
        vector_type = self.signature.return_type
        return [
            value
            if isinstance(value_type, VectorType)
            else self.broadcast(
                self.context.cast(self.builder, value, value_type, vector_type.dtype), vector_type.count
            )
            for value, value_type in zip(values, self.signature.args, strict=True)
        ]

    def extend_to_float64(self, vector: IRValue) -> IRValue:
        return self.builder.fpext(vector, ir.VectorType(ir.DoubleType(), vector.type.count))

    def get_element_pointer(self, tile: IRValue, row: IRValue, t: IRValue) -> IRValue:
        """Return a pointer to `tile[row, t]`."""
        return self.builder.gep(tile, [self.builder.add(self.builder.mul(row, row.type(TILE_STRIDE)), t)])

    def cast_to_vector_pointer(self, pointer: IRValue, count: int) -> IRValue:
        return self.builder.bitcast(pointer, ir.VectorType(self.get_element_type(), count).as_pointer())

    def get_element_type(self) -> IRType:
        """Return the LLVM type that the first argument points to."""
        return self.context.get_value_type(self.signature.args[0].dtype)

    def load(self, pointer: IRValue, count: int) -> IRValue:
        return self.builder.load(self.cast_to_vector_pointer(pointer, count), align=4)

    def store(self, pointer: IRValue, vector: IRValue) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=4)

    def load_masked(self, pointer: IRValue, n_valid: IRValue, count: int) -> IRValue:
        """Load `count` lanes. Lanes from `n_valid` on are zero, and their memory is not accessed."""
        limit = self.broadcast(self.builder.trunc(n_valid, _INT32), count)
        mask = self.builder.icmp_signed("<", limit.type(list(range(count))), limit)
        zeros = ir.VectorType(self.get_element_type(), count)(None)
        return self.call_intrinsic(
            "masked.load", zeros.type, self.cast_to_vector_pointer(pointer, count), _INT32(4), mask, zeros
        )

    def call_intrinsic(self, name: str, value_type: IRType, *arguments: IRValue) -> IRValue:
        suffix = f"v{value_type.count}{value_type.element.intrinsic_name}" + (
            ".p0" if name.startswith("masked") else ""
        )
        prototype = ir.FunctionType(value_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, prototype, f"llvm.{name}.{suffix}")
        return self.builder.call(function, arguments)

    def reduce_groups(
        self, vector: IRValue, n_groups: int, combine: Callable[[IRValue, IRValue], IRValue] | None = None
    ) -> IRValue:
        """Reduce each of `n_groups` contiguous groups of lanes pairwise with `combine` or addition."""
        combine = combine or self.builder.fadd
        while (group_size := vector.type.count // n_groups) > 1:
            low = [g * group_size + lane for g in range(n_groups) for lane in range(group_size // 2)]
            high = [lane + group_size // 2 for lane in low]
            vector = combine(self.shuffle(vector, vector, low), self.shuffle(vector, vector, high))
        return vector


def _register_operation(
    function: Intrinsic, infer_type: TypeInference, emit: EmitFunction, *signatures: Sequence[NumbaType]
) -> None:
    """Register the typing of `function`, and its lowering for each of `signatures`."""

    class Typing(templates.AbstractTemplate):
        key = function

        def generic(self, argument_types: Sequence[NumbaType], _: object) -> templates.Signature | None:
            argument_types = [types.unliteral(value_type) for value_type in argument_types]
            return_type = infer_type(*argument_types)
            return None if return_type is None else return_type(*argument_types)

    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: templates.Signature, values: Sequence[IRValue]
    ) -> IRValue:
        value = emit(Emitter(context, builder, signature), *values)
        return context.get_dummy_value() if value is None else value

    templates.infer_global(function, types.Function(Typing))
    for form in signatures:
        lower_builtin(function, *form)(lower)


def define_intrinsic(infer_type: TypeInference) -> Callable[[EmitFunction], Intrinsic]:
    """Decorate `emit(emitter, *values)` as an intrinsic that returns `infer_type(*argument_types)`."""

    def define(emit: EmitFunction) -> Intrinsic:
        _register_operation(emit, infer_type, emit, [types.VarArg(types.Any)])
        return emit

    return define


def infer_vector_type(*argument_types: NumbaType) -> VectorType | None:
    """Return the one vector type among `argument_types`, or None, which makes Numba reject the call."""
    vectors = {value_type for value_type in argument_types if isinstance(value_type, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _infer_void(*_: NumbaType) -> NumbaType:
    return types.void


def _make_arithmetic_emitter(instruction: str) -> EmitFunction:
    return lambda emitter, *values: getattr(emitter.builder, instruction)(
        *emitter.broadcast_arguments(values), flags=["contract"]
    )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in "", "i":
        _signatures = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
        _register_operation(
            getattr(operator, _prefix + _name),
            infer_vector_type,
            _make_arithmetic_emitter(_instruction),
            *_signatures,
        )


@define_intrinsic(infer_vector_type)
def add_unfused(emitter: Emitter, *values: IRValue) -> IRValue:
    """Add without FMA contraction, so that the CPU can use its separate addition units."""
    return emitter.builder.fadd(
        *emitter.broadcast_arguments(values), flags=["nsz"]
    )  # Numba replaces empty flags


def _emit_select(
    emitter: Emitter, predicate: str, a: IRValue, b: IRValue, if_true: IRValue, if_false: IRValue
) -> IRValue:
    return emitter.builder.select(emitter.builder.fcmp_ordered(predicate, a, b), if_true, if_false)


@define_intrinsic(infer_vector_type)
def select_less(emitter: Emitter, *values: IRValue) -> IRValue:
    """`select_less(a, b, if_true, if_false)` selects by `a < b` in each lane."""
    return _emit_select(emitter, "<", *emitter.broadcast_arguments(values))


@define_intrinsic(infer_vector_type)
def select_equal(emitter: Emitter, *values: IRValue) -> IRValue:
    """`select_equal(a, b, if_true, if_false)` selects by `a == b` in each lane, which is false for NaN."""
    return _emit_select(emitter, "==", *emitter.broadcast_arguments(values))


@define_intrinsic(infer_vector_type)
def minimum(emitter: Emitter, *values: IRValue) -> IRValue:
    a, b = emitter.broadcast_arguments(values)
    return _emit_select(emitter, "<", a, b, a, b)


@define_intrinsic(infer_vector_type)
def maximum(emitter: Emitter, *values: IRValue) -> IRValue:
    a, b = emitter.broadcast_arguments(values)
    return _emit_select(emitter, ">", a, b, a, b)


@define_intrinsic(infer_vector_type)
def sqrt(emitter: Emitter, x: IRValue) -> IRValue:
    return emitter.call_intrinsic("sqrt", x.type, x)


@define_intrinsic(lambda array, *_: types.CPointer(array.dtype))
def get_pointer(emitter: Emitter, array: IRValue, *index: IRValue) -> IRValue:
    """`get_pointer(array, i, ...)` points to the first element of `array[i, ...]`, with no bounds check."""
    value_type = emitter.signature.args[0]
    view = emitter.context.make_array(value_type)(emitter.context, emitter.builder, array)
    pairs = zip(index, emitter.signature.args[1:], strict=True)
    indices = [
        emitter.context.cast(emitter.builder, value, index_type, types.intp) for value, index_type in pairs
    ]
    indices += [cgutils.intp_t(0)] * (value_type.ndim - len(index))
    return cgutils.get_item_pointer(emitter.context, emitter.builder, value_type, view, indices)


@define_intrinsic(lambda pointer, _: pointer)
def offset_pointer(emitter: Emitter, pointer: IRValue, offset: IRValue) -> IRValue:
    """Advance `pointer` by `offset` elements."""
    return emitter.builder.gep(pointer, [offset])


@define_intrinsic(lambda pointer, _: pointer)
def get_subtile(emitter: Emitter, tile: IRValue, row: IRValue) -> IRValue:
    """Return the subtile that starts at `row`."""
    return emitter.get_element_pointer(tile, row, row.type(0))


@define_intrinsic(lambda pointer: pointer)
def align_pointer(emitter: Emitter, pointer: IRValue) -> IRValue:
    """Round `pointer` up to a multiple of 64 bytes, the size of a cache line."""
    padding = emitter.builder.and_(
        emitter.builder.neg(emitter.builder.ptrtoint(pointer, cgutils.intp_t)), cgutils.intp_t(63)
    )
    return emitter.builder.bitcast(
        emitter.builder.gep(emitter.builder.bitcast(pointer, cgutils.voidptr_t), [padding]),
        emitter.result_type,
    )


def make_width_cast(count: int) -> Intrinsic:
    """Return an intrinsic that casts a pointer so that its vectors span `count` registers."""
    return define_intrinsic(lambda pointer: _TilePointerType(pointer.dtype, count))(
        lambda emitter, pointer: pointer
    )


cast_to_wide = make_width_cast(WIDE_REGISTERS)


@define_intrinsic(lambda _, other: other)
def cast_like(emitter: Emitter, pointer: IRValue, _: IRValue) -> IRValue:
    """`cast_like(pointer, other)` casts `pointer` to the type, and so the vector width, of `other`."""
    return pointer


@define_intrinsic(lambda _: types.intp)
def get_lane_count(emitter: Emitter, _: IRValue) -> IRValue:
    """Return the number of lanes in a vector that is loaded through the given pointer."""
    return emitter.result_type(_get_vector_type(emitter.signature.args[0]).count)


@define_intrinsic(lambda tile, _: _get_vector_type(tile))
def splat(emitter: Emitter, _: IRValue, value: IRValue) -> IRValue:
    """`splat(tile, value)` broadcasts `value` to the vector type of `tile`."""
    vector_type = emitter.signature.return_type
    return emitter.broadcast(
        emitter.context.cast(emitter.builder, value, emitter.signature.args[1], vector_type.dtype),
        vector_type.count,
    )


@define_intrinsic(lambda tile, *_: _get_vector_type(tile))
def load(emitter: Emitter, tile: IRValue, row: IRValue, t: IRValue) -> IRValue:
    """Load the vector that starts at `tile[row, t]`."""
    return emitter.load(emitter.get_element_pointer(tile, row, t), emitter.result_type.count)


@define_intrinsic(_infer_void)
def store(emitter: Emitter, tile: IRValue, row: IRValue, t: IRValue, value: IRValue) -> None:
    """Store `value` at `tile[row, t]`, rounded to the dtype of `tile`."""
    rounded = emitter.builder.fptrunc(value, ir.VectorType(emitter.get_element_type(), value.type.count))
    emitter.store(emitter.get_element_pointer(tile, row, t), rounded)


@define_intrinsic(lambda tile, *_: _get_vector_type(tile))
def load_stacked(emitter: Emitter, tile: IRValue, row: IRValue, t: IRValue) -> IRValue:
    """Load a vector whose register i starts at `tile[row + i, t]`."""
    n_registers = _count_registers(emitter.signature.return_type)
    pointers = [
        emitter.get_element_pointer(tile, emitter.builder.add(row, row.type(register)), t)
        for register in range(n_registers)
    ]
    return emitter.concatenate(
        [
            emitter.load(element_pointer, emitter.result_type.count // n_registers)
            for element_pointer in pointers
        ]
    )


@define_intrinsic(lambda tile, *_: _get_vector_type(tile))
def load_repeated(emitter: Emitter, tile: IRValue, row: IRValue, t: IRValue) -> IRValue:
    """Load the register that starts at `tile[row, t]` into every register of a vector."""
    n_registers = _count_registers(emitter.signature.return_type)
    return emitter.concatenate(
        [emitter.load(emitter.get_element_pointer(tile, row, t), emitter.result_type.count // n_registers)]
        * n_registers
    )


@define_intrinsic(lambda pointer, _: _get_vector_type(pointer))
def broadcast_stacked(emitter: Emitter, pointer: IRValue, offset: IRValue) -> IRValue:
    """Return a vector whose register i is a broadcast of `pointer[offset + i]`."""
    n_registers = _count_registers(emitter.signature.return_type)
    pointers = [
        emitter.builder.gep(pointer, [emitter.builder.add(offset, offset.type(register))])
        for register in range(n_registers)
    ]
    return emitter.concatenate(
        [
            emitter.broadcast(emitter.builder.load(element_pointer), emitter.result_type.count // n_registers)
            for element_pointer in pointers
        ]
    )


@define_intrinsic(_infer_void)
def add_register_sums(emitter: Emitter, out: IRValue, offset: IRValue, value: IRValue) -> None:
    """Add the sum of register i of `value` to the float64 `out[offset + i]`."""
    element_pointer = emitter.builder.gep(out, [offset])
    n_registers = _count_registers(emitter.signature.args[2])
    emitter.store(
        element_pointer,
        emitter.builder.fadd(
            emitter.load(element_pointer, n_registers),
            emitter.extend_to_float64(emitter.reduce_groups(value, n_registers)),
        ),
    )


@define_intrinsic(lambda _: types.float64)
def reduce_sum(emitter: Emitter, value: IRValue) -> IRValue:
    """Sum the lanes of `value` in float64."""
    return emitter.builder.extract_element(
        emitter.reduce_groups(emitter.extend_to_float64(value), 1), _INT32(0)
    )


@define_intrinsic(lambda value: value.dtype)
def reduce_min(emitter: Emitter, value: IRValue) -> IRValue:
    """Return the minimum over the lanes of `value`."""
    return emitter.builder.extract_element(
        emitter.reduce_groups(value, 1, lambda a, b: _emit_select(emitter, "<", a, b, a, b)), _INT32(0)
    )


@define_intrinsic(lambda *_: _get_register_type(types.float64))
def load_float64(emitter: Emitter, pointer: IRValue, offset: IRValue, *limit: IRValue) -> IRValue:
    """Load one float64 register from `pointer + offset`. Elements from the optional index `limit` are 0."""
    element_pointer = emitter.builder.gep(pointer, [offset])
    if limit:
        return emitter.extend_to_float64(
            emitter.load_masked(element_pointer, emitter.builder.sub(limit[0], offset), FLOAT64_LANES)
        )
    return emitter.extend_to_float64(emitter.load(element_pointer, FLOAT64_LANES))


@define_intrinsic(lambda _: _get_register_type(types.float64))
def load_column(emitter: Emitter, pointer: IRValue) -> IRValue:
    """Load one float64 register whose lane i comes from tile row i."""
    return emitter.concatenate(
        [
            emitter.load(emitter.builder.gep(pointer, [cgutils.intp_t(i * TILE_STRIDE)]), 1)
            for i in range(FLOAT64_LANES)
        ]
    )


@define_intrinsic(_infer_void)
def transpose_block(
    emitter: Emitter, source: IRValue, row_stride: IRValue, n_columns: IRValue, tile: IRValue
) -> None:
    """Transpose the first `n_columns` values of `BLOCK_SIZE` samples into `BLOCK_SIZE` rows of `tile`."""
    pointers = [
        emitter.builder.gep(source, [emitter.builder.mul(row_stride, row_stride.type(i))])
        for i in range(BLOCK_SIZE)
    ]
    rows = [emitter.load_masked(element_pointer, n_columns, BLOCK_SIZE) for element_pointer in pointers]
    for bit in 1, 2, 4:
        for i in (i for i in range(BLOCK_SIZE) if not i & bit):
            low = [BLOCK_SIZE + lane - bit if lane & bit else lane for lane in range(BLOCK_SIZE)]
            pair = rows[i], rows[i + bit]
            rows[i] = emitter.shuffle(*pair, low)
            rows[i + bit] = emitter.shuffle(*pair, [lane + bit for lane in low])
    for i, row in enumerate(rows):
        emitter.store(emitter.builder.gep(tile, [cgutils.intp_t(i * TILE_STRIDE)]), row)


def _make_deinterleave(n_columns: int) -> Intrinsic:
    """Return an intrinsic that transposes `2 * BLOCK_SIZE` contiguous samples of `n_columns` values."""

    def emit(emitter: Emitter, source: IRValue, tile: IRValue) -> None:
        values = emitter.load(source, 2 * BLOCK_SIZE * n_columns)
        for j in range(n_columns):
            row_pointer = emitter.builder.gep(tile, [cgutils.intp_t(j * TILE_STRIDE)])
            emitter.store(
                row_pointer, emitter.shuffle(values, values, range(j, values.type.count, n_columns))
            )

    return define_intrinsic(_infer_void)(emit)


deinterleave_pairs = _make_deinterleave(2)
deinterleave_triples = _make_deinterleave(3)


@define_intrinsic(_infer_void)
def prefetch(emitter: Emitter, pointer: IRValue) -> None:
    """Prefetch the cache line at `pointer` for reading. An invalid address does not fault."""
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(emitter.builder.module, prototype, "llvm.prefetch.p0")
    emitter.builder.call(
        function, [emitter.builder.bitcast(pointer, cgutils.voidptr_t), _INT32(0), _INT32(3), _INT32(1)]
    )
