"""Creation, views, exports and the rest of what an array does."""

import copy
import pickle
import pickletools

import numpy
import pytest
from support import agrees, assert_same, computed, counting, random

import fuselazy

pytestmark = pytest.mark.usefixtures("both_modes")

CREATIONS = """
    np.zeros((300, 200))
    np.ones([300, 200], "i1", "F")
    np.full(60_000, 2.7, dtype=int)
    np.full(shape=(300, 200), fill_value=numpy.float32(3))
    np.full((300, 200), np.arange(200))
    np.zeros(60_000, "c8")
    np.zeros(60_000, str)
    np.zeros((0, 60_000))
    np.arange(60_000)
    np.arange(-3.0, 70_000, 0.7)
    np.arange(0.1, 9000, 0.1, dtype="f4")
    np.arange(90_000, 5, -2, dtype="i4")
    np.arange(60_000, dtype="u1")
    np.arange(start=5, stop=60_000)
    np.arange(-0.0, 60_000)
    np.zeros_like(x.T)
    np.ones_like(x[::-1, ::2], dtype=bool)
    np.full_like(x * 2, 7, order="F")
    np.full_like((x * 2)[:3, :5].T, 7)
    np.zeros_like(x, shape=(7, 9000))
    np.array(x.T)
    np.array(x, "f4", order="F")
    np.array(x, ndmin=3)
    np.array([x, x * 2])
    np.array(list(range(60_000)))
    np.copy(x.T)
    np.ascontiguousarray(x.T)
    np.asfortranarray(x)
    np.astype(x, "i2")
    np.linspace(0, 1, 60_000)
    np.r_[x[0], 1:4]
    np.mgrid[:300, :200]
"""
VIEWS = """
    x[5]
    x[-1, ::-3]
    x[..., None, 7:]
    x[numpy.int8(-3), 4, ...]
    x[250:900, -900:5]
    x.T
    x.mT
    x.transpose((1, 0))
    x.swapaxes(0, -1)
    x.reshape(-1, 10, 6)
    x.reshape((200, 300), order="F")
    x.T.reshape(-1, order="A")
    x[:, :100].reshape(300, 10, 10)
    x[:, :100].reshape(-1)
    x[::2].ravel()
    x.T.ravel("K")
    x.flatten()
    x[:, None].squeeze(1)
    x.view()
    x.real
    np.reshape(x, (600, 100))
    np.transpose(x)
    np.moveaxis(x.reshape(3, 100, 200), 0, -1)
    np.flip(x, 1)
    np.expand_dims(x, (0, 2))
    np.split(x, 3)[1]
    np.ravel(x)
    np.asarray(x)
"""
OTHER_FORMS = """
    np.atleast_3d(x)
    np.rot90(x)
    np.einsum("ij->ji", x)
    x.view("i8")
    x.view(np.ndarray)
    x[[1, 2]]
    np.broadcast_to(x, (2, 300, 200)).ravel("K")
"""


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


@pytest.mark.any_device
@pytest.mark.parametrize("expression", lines(CREATIONS))
def test_creation(expression):
    def program(np):
        made = eval(expression, {"np": np, "numpy": numpy, "x": np.asarray(random(300, 200))})
        assert type(made) is np.ndarray
        return made, made.strides if made.size else ()

    agrees(program)


@pytest.mark.any_device
@pytest.mark.parametrize("expression", lines(VIEWS) + lines(OTHER_FORMS))
@pytest.mark.parametrize("pending", [False, True])
def test_a_write_reaches_just_what_it_reaches_in_numpy(expression, pending):
    def program(np):
        x = np.asarray(random(300, 200))
        x = x * 2 if pending else x
        earlier = x + 1
        view = eval(expression, {"np": np, "numpy": numpy, "x": x})
        shown = view + 0
        view[...] = 3
        x[::7] = -1
        return x, view, shown, earlier, view.flags.c_contiguous, view.flags.f_contiguous

    agrees(program)


@pytest.mark.parametrize("expression", lines(VIEWS))
def test_a_view_computes_nothing(expression):
    x = computed(random(300, 200)) * 2
    with counting() as used:
        eval(expression, {"np": fuselazy, "numpy": numpy, "x": x})
    assert used.kernels_launched == used.fallbacks == 0


@pytest.mark.any_device
@pytest.mark.parametrize(
    "statement",
    lines("""
        x[x > 0] = numpy.nan
        x[x[:, 0, 0] > 0] = x[0] * 2
        x[x[:, :, 0] > 0] = [[1, 2, 3, 4, 5]]
        x[:, x[0] > 0] = x[:, :1, 0]
        x[..., x[0, 0] > 0] = 4
        x[3:, None, x[0, :, 0] > 0, 2] = 4
        x.T[numpy.arange(5) > 2] = 1
        x[5:, ::2] = x[0, ::2]
        x[...] = x[None, None, ::-1]
        x[:, :, 0] = list(range(100))
        x[1] = numpy.arange(5)
        x.fill(2)
    """),
)
def test_assignments_that_fuse(statement):
    def program(np):
        x = np.asarray(random(120, 100, 5)) * 2
        exec(statement, {"x": x, "numpy": numpy})
        return x

    with counting() as used:
        agrees(program)
    assert used.fallbacks == 0


@pytest.mark.any_device
@pytest.mark.parametrize(
    "statement",
    lines("""
        x[x > 0] = x[x > 0] * 2
        x[x > 0] += 1
        x[[1, 1, 5], 2] = [[7], [8], [9]]
        x[0, :, x[0, 0] > -9] = x[0, :, 0]
        x.flat[::3] = 0
        x[True] = 1
        x[2, 3, 4] = "1.5"
    """),
)
def test_assignments_that_numpy_does(statement):
    def program(np):
        x = np.asarray(random(120, 100, 5)) * 2
        earlier = x + 1
        exec(statement, {"x": x})
        return x, earlier

    agrees(program)


class TestSharing:
    def test_an_export_makes_no_copy(self):
        x = computed(random(300, 200)) * 2
        fuselazy.flush(x)
        with counting() as used:
            first, second = numpy.asarray(x), numpy.asarray(x[5:], copy=False)
        assert used.peak_bytes == 0
        assert numpy.shares_memory(first, second)
        assert not numpy.shares_memory(first, numpy.array(x))

    @pytest.mark.any_device
    @pytest.mark.parametrize("origin", ["export", "borrowed"])
    def test_shared_memory_behaves_as_in_numpy(self, origin):
        def program(np):
            if origin == "export":
                x = np.asarray(random(300, 200))
                results = [x * 2, x.copy()]
                raw = numpy.asarray(x)[:]
            else:
                raw = random(300, 200)
                x, results = np.asarray(raw, copy=False), []
            results += [x + 1, x.copy(), x.max(axis=0)]
            raw[::2] = 5
            results.append(x * 3)
            x += 1
            x[1:] = x[:-1] * 2
            x[x > 11] = 0
            np.negative(x[0], out=x[1])
            return *results, raw.copy(), x

        agrees(program)

    def test_an_array_is_lazy_again_when_its_export_dies(self, no_leftovers):
        x = computed(random(300, 200))
        numpy.asarray(x)
        with counting() as used:
            x += 1
            x *= x
        assert used.kernels_launched == used.peak_bytes == 0

    def test_asarray_copies_once(self):
        for size in (5, 60_000):
            raw = numpy.zeros(size)
            x = fuselazy.asarray(raw)
            raw[:] = 1
            assert x.max() == 0

    def test_a_read_only_view_is_still_snapshotted(self):
        raw = numpy.zeros(60_000)
        y = fuselazy.ones(60_000) + numpy.broadcast_to(raw, (2, 60_000))
        raw[:] = 5
        assert y.max() == 1

    def test_memory_that_cannot_change_is_not_copied(self, tmp_path):
        host = random(60_000)
        numpy.save(tmp_path / "a.npy", host)
        for raw in (numpy.frombuffer(host.tobytes()), numpy.load(tmp_path / "a.npy", mmap_mode="r")):
            with counting() as used:
                y = fuselazy.multiply(raw[::-1], 2)
            assert used.peak_bytes == 0
            z = fuselazy.asarray(raw, copy=False).copy()
            z[0] = 1
            numpy.asarray(z)[1] = 2
            assert_same((y, z[2:], raw[:2]), (host[::-1] * 2, host[2:], host[:2]))

    def test_awkward_operands(self):
        host = random(60_001)
        unaligned = numpy.frombuffer(b"\0" + host.tobytes(), offset=1)
        records = numpy.zeros(60_001, "i1,f8")
        records["f1"] = host
        for raw in (unaligned, records["f1"], host.astype(">f8"), host[::-1]):
            assert_same(computed(host) * raw, host * raw)
            assert_same(fuselazy.asarray(raw, copy=False).max(), raw.max())


def test_attributes():
    def program(np):
        x = np.arange(60_000).reshape(300, 200).copy() * 2
        view = x[::2, ::-1]
        facts = [view.shape, view.strides, view.size, view.nbytes, view.itemsize, view.ndim, view.device]
        facts += [view.base is x, view[1:].base is x, x.base is None, view.flags["C"], str(view.flags)]
        x.shape = 200, -1
        x.setflags(write=False)
        return facts, x, x[1:].flags.writeable, numpy.asarray(x).flags.writeable, x.imag

    agrees(program)


def test_an_array_of_objects_holds_the_array_itself():
    def program(np):
        a = np.arange(60_000.0)
        cells, b, earlier = np.empty(2, object), a.copy(), a * 2
        cells[0], cells[numpy.int64(1)] = b, a
        cells[0] += 1
        cells[1] += 2
        return a, b, earlier, cells[0] is b

    agrees(program)


@pytest.mark.parametrize("size", [6, 60_000])
def test_resize(size):
    def program(np):
        x = np.asarray(random(size)) * 2
        view = x[:2]
        x.resize((2, size // 2))
        view[0] = 9
        with pytest.raises(ValueError, match="cannot resize"):
            x.resize(size + 2)
        del view
        x.resize(size + 2, refcheck=False)
        return x, bytes(x)

    agrees(program)


def test_a_numpy_scalar_is_cast_when_written_through_a_mask():
    def program(np):
        x = np.arange(60_000).astype("i1")
        x[x > 3] = numpy.int64(300)
        return x

    agrees(program)


@pytest.mark.any_device
def test_reading():
    def program(np):
        x = np.arange(60_000.0).reshape(300, 200) / 7
        one = x[2:3, 4]
        texts = repr(x), str(x * 2), f"{x[1, 2, ...]:.3f}"
        numbers = x.item(5), bool(one), float(x[1, 1, ...]), int(x[9, 9]), one.tolist(), x[3, 4], 1.0 in x
        return texts, numbers, list(x[:3]), list(x[0, :4]), x.tobytes(), len(x)

    agrees(program)


@pytest.mark.parametrize("size", [5, 60_000])
@pytest.mark.any_device
def test_copies_and_pickles(size):
    x = fuselazy.arange(size) * 2.0
    data = pickle.dumps(x)
    copies = [copy.copy(x), copy.deepcopy(x), pickle.loads(data)]
    x += 1
    for each in copies:
        assert type(each) is fuselazy.ndarray
        assert_same(each, numpy.arange(size) * 2.0)
    words = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    assert words[:2] == ["fuselazy", "asarray"]
    assert not any("fuselazy" in word for word in words[2:])


def test_what_a_pickle_is_made_from_cannot_be_written_to():
    x = fuselazy.arange(60_000) * 2
    _, (values,) = x.__reduce__()
    with pytest.raises(ValueError, match="read-only"):
        values[0] = 1
    buffers = []
    again = pickle.loads(pickle.dumps(x, 5, buffer_callback=buffers.append), buffers=buffers)
    again += 1
    assert_same((x, again), (numpy.arange(60_000) * 2, numpy.arange(60_000) * 2 + 1))


def test_one_arrays_metadata_never_shows_on_another():
    tagged = numpy.ones(54_321, numpy.dtype("float64", metadata={"unit": "m"}))
    fuselazy.flush(fuselazy.asarray(tagged) + 1, fuselazy.ones(54_321, tagged.dtype))
    others = fuselazy.asarray(numpy.ones(54_321)), fuselazy.ones(54_321)
    assert [each.dtype.metadata for each in others] == [None, None]
