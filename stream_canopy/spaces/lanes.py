"""Short vectors for kernels, as LLVM's own vector types, which it maps to whatever the processor has.

numba does not keep a tile of sums in registers by itself. Nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
_INT32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # its own annotations count the typing context as an argument


class Lanes(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes({element}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _shuffle(builder: Any, vector: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}"), vectors
    )


def _address(context: Any, builder: Any, array_type: Any, arguments: Any, pointee: Any) -> Any:
    """The arguments begin with an array and an offset."""
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointee.as_pointer())


def _lanes_of(element: Any) -> Lanes:
    return Lanes(element, 8 * LANES * 4 // element.bitwidth)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """64 bytes of a contiguous array, from a flat offset: 16 lanes of 32 bits, or 8 of 64."""
    lanes = _lanes_of(array.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(
            _address(context, builder, array, arguments, context.get_value_type(lanes)), align=1
        )

    return lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector = arguments[2]
        builder.store(vector, _address(context, builder, array, arguments, vector.type), align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def load_wide(_: Any, array: Any, offset: Any) -> Any:
    """8 numbers of a float32 or float64 array, as float64."""
    lanes = _lanes_of(types.float64)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        stored = context.get_value_type(Lanes(array.dtype, lanes.count))
        vector = builder.load(_address(context, builder, array, arguments, stored), align=1)
        return builder.fpext(vector, context.get_value_type(lanes))

    return lanes(array, types.intp), emit


@intrinsic
def store_narrow(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Writes float64 lanes to an array of float32, or of integers if they are whole numbers that fit."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        stored = context.get_value_type(Lanes(array.dtype, lanes.count))
        convert = builder.fptrunc if isinstance(array.dtype, types.Float) else builder.fptosi
        address = _address(context, builder, array, arguments, stored)
        builder.store(convert(arguments[2], stored), address, align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def rounded(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, vectors: _call(builder, "llvm.rint", *vectors)


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""
    lanes = _lanes_of(number)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), arguments[0], _INT32(0))
        return _shuffle(builder, first, [0] * lanes.count)

    return lanes(number), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of float lanes, adding neighbours first, as NumPy does."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (count := vector.type.count) > 1:
            vector = builder.fadd(*(_shuffle(builder, vector, range(odd, count, 2)) for odd in (0, 1)))
        return builder.extract_element(vector, _INT32(0))

    return lanes.element(lanes), emit


@intrinsic
def least(_: Any, lanes: Any, count: Any) -> Any:
    """The least of the first `count` float lanes."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector, size = arguments[0], lanes.count
        mask = builder.trunc(builder.not_(builder.shl(arguments[1].type(-1), arguments[1])), ir.IntType(size))
        wanted = builder.bitcast(mask, ir.VectorType(cgutils.bool_t, size))
        vector = builder.select(wanted, vector, _shuffle(builder, vector, [0] * size))
        while size := size // 2:
            low, high = (_shuffle(builder, vector, range(first, first + size)) for first in (0, size))
            vector = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(vector, _INT32(0))

    return lanes.element(lanes, types.intp), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend` for floats, in one rounding where the processor can."""
    return left(left, right, addend), lambda _, builder, __, vectors: _call(builder, "llvm.fmuladd", *vectors)


@intrinsic
def pair_products(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Takes each int32 lane as two int16, and adds their dot product to `addend`. One instruction on x86."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        halves, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT32, 2 * LANES)
        products = builder.mul(*(builder.sext(builder.bitcast(side, halves), wide) for side in arguments[:2]))
        pairs = builder.add(*(_shuffle(builder, products, range(odd, 2 * LANES, 2)) for odd in (0, 1)))
        return builder.add(pairs, arguments[2])

    return left(left, right, addend), emit


@intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    return lanes(lanes), lambda _, builder, __, vectors: _call(builder, "llvm.fabs", *vectors)


@intrinsic
def clamp(_: Any, lanes: Any, low: Any, high: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, vectors: Any) -> Any:
        clamped = vectors[0]
        for comparison, bound in zip("><", vectors[1:], strict=True):
            clamped = builder.select(builder.fcmp_ordered(comparison, clamped, bound), clamped, bound)
        return clamped

    return lanes(lanes, low, high), emit


@intrinsic
def at_most(_: Any, left: Any, right: Any) -> Any:
    """A number whose bit i says whether lane i of `left` is at most that of `right`."""

    def emit(_: Any, builder: Any, __: Any, vectors: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(left.element, types.Float) else builder.icmp_signed
        return builder.zext(builder.bitcast(compare("<=", *vectors), ir.IntType(left.count)), ir.IntType(64))

    return types.int64(left, right), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def bits_set(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda _, builder, __, vectors: getattr(builder, instruction)(*vectors)

    @overload(operation)
    def _on_lanes(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's very signature
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) else None


for _operation, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define(_operation, _instruction)
