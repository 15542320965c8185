import torch

from tests.ops.aten.inputs import binary, finite_batch, one_batch, pair, unary, whole
from tests.sampling import call, opinfo, refused, samples, table_of

opinfo("signbit", "aten.signbit.default")
opinfo("exp2", "aten.exp2.default")
opinfo("fmax", "aten.fmax.default")
opinfo("fmin", "aten.fmin.default")
opinfo("hypot", "aten.hypot.default")
opinfo("gcd", "aten.gcd.default")
opinfo("lcm", "aten.lcm.default")
opinfo("copysign", "aten.copysign.Tensor")
opinfo("ldexp", "aten.ldexp.Tensor")
opinfo("nextafter", "aten.nextafter")


def shifts(m):
    return [
        call(whole(m, m.a, m.b), whole(m, m.b, low=0, high=7)),
        call(whole(m, 9, 1), whole(m, 30, low=-2, high=70)),
    ]


def by_numbers(m):
    return [call(whole(m, m.a, m.b), n) for n in (3, 0, 63)]


@refused("aten.heaviside.default")
def bad_steps(m):
    yield "values", call(m(3), m(3).double())


@samples("aten.frexp.Tensor")
def subnormals(m):
    yield call(m.tensor([1e-44, -3e38, 0.5, 0.99999994], torch.float32))


table_of(
    {
        "frac.default": one_batch,
        "logaddexp logaddexp2": lambda m: [call(*pair(m))],
        "heaviside.default": lambda m: [call(*pair(m))],
        "lerp.Scalar": lambda m: [call(*pair(m), 0.3)],
        "lerp.Tensor": lambda m: [call(*pair(m), finite_batch(m) + 7)],
        "addcdiv.default": lambda m: [
            call(*pair(m), finite_batch(m) + 7, value=value) for value in (1, 2.5)
        ],
        "addcmul.default": lambda m: [call(*pair(m), finite_batch(m), value=2.5)],
        "signbit exp2 frexp.Tensor": unary,
        "hypot fmax fmin copysign.Tensor": binary,
        "copysign.Scalar": lambda m: [call(m(m.a, m.b), -0.0), call(m(m.a), 2)],
        "round.decimals": lambda m: [
            call(m(m.a, m.b), decimals=2),
            call(m(m.b, high=900), decimals=-2),
        ],
        "ldexp.Tensor": lambda m: [
            call(m(m.a, m.b), m.index(9, m.b, low=-9)),
            call(m(m.b), m(m.b)),
        ],
        "bitwise_left_shift.Tensor bitwise_right_shift.Tensor": shifts,
        "__lshift__.Tensor __rshift__.Tensor": shifts,
        "bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar": by_numbers,
        "__lshift__.Scalar __rshift__.Scalar": by_numbers,
        "bitwise_left_shift.Scalar_Tensor bitwise_right_shift.Scalar_Tensor": lambda m: [
            call(77, whole(m, m.b, low=0, high=7))
        ],
        "bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor": lambda m: [
            call(13, whole(m, m.a, m.b))
        ],
        "bitwise_xor.Scalar_Tensor": lambda m: [call(13, whole(m, m.a, m.b))],
        "gcd lcm": lambda m: [
            call(whole(m, m.a, m.b), whole(m, m.b)),
            call(m.ints([0, 832040]), m.ints([[0], [514229]])),
        ],
        "nextafter": lambda m: [call(m(m.a, m.b, m.c, m.d), m(m.c, 1)), call(m(), m(m.b))],
    }
)
