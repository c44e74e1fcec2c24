"""Random programs on odd inputs, where any access outside a buffer is fatal.

The CPU has guard pages, and the emulated GPU checks every access itself. `make soak` runs many more programs.
"""

import contextlib
import signal
import sys

import numpy
import pytest
from guards import IS_WINDOWS, guard_pages
from programs import as_if_large, quietly, run_program
from support import run_python

import fuselazy
from fuselazy.frontend.array import view_of

BATCH = 40  # programs in one test, so that the report of a crash says where to look


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        metafunc.parametrize("first", range(0, metafunc.config.getoption("programs"), BATCH))


@pytest.mark.any_device
def test_random_programs_stay_inside_their_buffers(first):
    with guard_pages() as launches, as_if_large() if first // BATCH % 2 else contextlib.nullcontext():
        fuselazy.reset_stats()
        for seed in range(first, first + BATCH):
            try:
                run_program(seed)
            except BaseException as error:
                error.add_note(f"in program {seed}")
                raise
    assert fuselazy.stats().kernels_launched > BATCH / 2
    assert launches or fuselazy.config().device != "cpu"


@pytest.mark.parametrize("shift", [-1, 1])
def test_the_guards_catch_a_read_of_one_element_too_far(shift):
    done = run_python(
        f"""
        import sys
        sys.path[:0] = {sys.path!r}
        import numpy, fuselazy
        from fuselazy.frontend.array import view_of
        from fuselazy.planner import plan
        from guards import guard_pages

        plan.check_bounds = lambda outline: None
        x = fuselazy.asarray(numpy.ones(50_001))
        with guard_pages():
            fuselazy.flush(x * 2)
            print("fine so far", flush=True)
            fuselazy.flush(view_of(x, x._view._replace(offset={shift})) * 2)
        """,
        check=False,
    )
    assert done.stdout == "fine so far\n"
    if IS_WINDOWS:  # where ctypes turns the fault into an exception, unless a worker meets it
        assert "access violation" in done.stderr or done.returncode == 0xC0000005
    else:
        assert -done.returncode in (signal.SIGSEGV, signal.SIGBUS)


def test_a_view_beyond_its_operand_never_reaches_a_kernel():
    x = fuselazy.asarray(numpy.ones(50_001))
    with pytest.raises(SystemError, match="outside its operand"):
        fuselazy.flush(view_of(x, x._view._replace(offset=1)) * 2)


@pytest.mark.any_device
def test_the_last_view_of_a_pending_array_is_read_where_it_has_moved_to():
    def program(np):
        return (np.arange(700).reshape(5, 7, 20) * 2)[:, 1:, -1]

    with as_if_large(), quietly(0):
        assert program(fuselazy).tolist() == program(numpy).tolist()
        assert program(fuselazy)[4, 5] == program(numpy)[4, 5]
