"""Running the kernels for AVX-512 on an x86 machine that has only AVX2 and FMA.

LLVM splits their vectors and masks by itself. The few instructions that we ask for by name get stand-ins,
which follow Intel's manual. So this checks our text, and neither LLVM's use of AVX-512 nor any speed.
"""

from fuselazy.backends.cpu import compiler, target
from fuselazy.backends.cpu.builder import Builder
from fuselazy.backends.cpu.memory import Lanes, lane_by_lane
from fuselazy.backends.cpu.vector_math.steps import INF, NAN, clamp, library_call
from fuselazy.backends.cpu.vectors import Vector, type_suffix
from fuselazy.graph.terms import INT32, INT64

FEATURES = "+avx512vl,+avx512dq,+avx512bw,+avx512f,+fma,+f16c,+avx2"


def scalef(x, n):
    twos = (n == n).where(clamp(n.primitive("floor"), -5000, 5000), 0).convert("fptosi", INT32)
    name = f"llvm.ldexp.{type_suffix(x.dtype, x.lanes)}.{type_suffix(INT32, x.lanes)}"
    limit = (n > 0).where(x.constant(INF), 0)
    scaled = (abs(n) == INF).where(
        (x == x).where(x, 1) * limit, x.builder.call(name, x.dtype, x.lanes, x, twos)
    )
    return (n == n).where(scaled, NAN)


def getexp(x):
    return library_call("logb", x)


def getmant(x):
    mantissa = scalef(x, -getexp(x))
    return (x < 0).where(
        NAN, ((x == 0) | (x == INF)).where(1, (mantissa >= 1.5).where(mantissa / 2, mantissa))
    )


def rsqrt14(x):
    return ((1 / x.primitive("sqrt")).bits() & -(1 << 52 - 14)).as_float()


def fixupimm(roots, x, table):
    """For the table of `with_special_roots`."""
    return ((x > 0) & (x < INF)).where(roots, x.primitive("sqrt"))


def vpermi2var(low, index, high):
    table, places = low.shuffle(range(2 * low.lanes), high), (index & 2 * low.lanes - 1).cast(INT64)
    return lane_by_lane(
        low.builder, Lanes(low.lanes), [low.dtype], lambda lane: [table.lane(places.lane(lane))]
    )[0]


STAND_INS = {each.__name__: each for each in (scalef, getexp, getmant, rsqrt14, fixupimm, vpermi2var)}


def install(cpu):
    """The schedules are those of this CPU."""
    real, call, machine = target.host(), Builder.call, compiler._new_machine
    posed = real._replace(cpu=cpu, features=FEATURES)

    def call_stand_in(builder, name, dtype, lanes, *arguments):
        if not name.startswith("llvm.x86.avx512."):
            return call(builder, name, dtype, lanes, *arguments)
        function = STAND_INS[name.split(".")[-3]]
        operands = [each for each in arguments if isinstance(each, Vector)]
        return builder.subroutine(function, *operands[: function.__code__.co_argcount])

    target.host = lambda: posed
    Builder.call = call_stand_in
    compiler._new_machine = lambda wanted: machine(real if wanted.features == FEATURES else wanted)
