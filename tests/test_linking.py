"""A kernel's subroutines are compiled apart from it, and only once."""

import numpy
from support import computed, random

import fuselazy as np
from fuselazy.backends.cpu import linking, target
from fuselazy.backends.cpu.printer import llvm_text

AVX2 = target.Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")


def modules_of(array):
    (kernel,) = np.explain(array)._kernels
    return linking.modules_of(llvm_text(kernel, AVX2))


def test_different_kernels_share_the_text_of_their_subroutines():
    x = computed(random(100_000))
    (first, *own), (second, *others) = modules_of(x**0.3), modules_of(np.floor(x) ** 1.7 + np.exp(x))
    assert first != second and "define internal" not in first
    assert own == others != []


def test_a_caller_comes_before_what_it_calls_and_rare_code_has_one_width():
    modules = modules_of(computed(random(100_000)) ** 0.3)
    names = [each[each.index("@") : each.index("(") + 1] for each in modules]
    for place, name in enumerate(names):
        assert any(name in each for each in modules[:place]) == (place > 0)
        assert not any(name in each for each in modules[place + 1 :])
    assert sum("_precise_power" in name for name in names) == 1


def test_object_files_come_back_as_they_were_joined():
    for objects in [b"one"], [b"abc", numpy.arange(9).tobytes(), b"z"]:
        assert linking.objects_in(linking.joined(objects)) == objects
