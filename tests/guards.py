"""Guard pages around every buffer of a CPU kernel.

A buffer cannot touch a guard with both ends. So each launch first runs twice on copies, which lie against the
lower guard and then against the upper one. Both must leave the same bytes as the real run.
"""

import contextlib
import ctypes
import functools
import mmap
import sys
import threading

import numpy
import pytest
from support import assert_same, computed

import fuselazy
from fuselazy.backends.cpu.batching import BatchLaunch
from fuselazy.backends.cpu.entry import Header
from fuselazy.backends.cpu.launch import Launch
from fuselazy.backends.cpu.relay import Relay
from fuselazy.runtime import batches
from fuselazy.runtime.cpu import Cpu
from fuselazy.runtime.sweeps import running

GUARD = 16 << 20  # bytes on each side, which cost only addresses
RUBBISH = 0xA5
IS_WINDOWS = sys.platform == "win32"

_free = {}  # regions by capacity


class Address(int):
    """It remembers where its buffer starts when a plan shifts it."""

    def __new__(cls, value, start):
        address = super().__new__(cls, value)
        address.start = start
        return address

    def __add__(self, shift):
        return Address(int(self) + shift, self.start)


def _forbid(address, nbytes):
    if IS_WINDOWS:
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(address, nbytes, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(address, nbytes, 0) == 0


class Region:
    def __init__(self, capacity):
        self.capacity = capacity
        private = {} if IS_WINDOWS else {"flags": mmap.MAP_PRIVATE}
        self.pages = mmap.mmap(-1, capacity + 2 * GUARD, **private)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.pages)) + GUARD
        for guard in (self.start - GUARD, self.start + capacity):
            _forbid(ctypes.c_void_p(guard), ctypes.c_size_t(GUARD))


@contextlib.contextmanager
def guarded(nbytes, at_top):
    """The address of so many bytes, with a guard right beside one end."""
    capacity = max(1 << nbytes.bit_length(), mmap.PAGESIZE)
    free = _free.setdefault(capacity, [])
    region = free.pop() if free else Region(capacity)
    yield region.start + (capacity - nbytes) * at_top
    free.append(region)


def _guarded_launch(kind, place, moved, function, template, addresses, *rest):
    launch = kind(function, template, moved(addresses), *rest)
    launch.helpers, launch.scratch = 0, place(template.scratch_bytes)
    partials = place(template.partial_bytes)
    for arguments in launch.phases:
        arguments[Header.PARTIALS] = partials
    return launch.run


def _guarded_relay(place, moved, function, route, calls, buffers):
    """It takes the slabs from last to first, so that any two which depend on each other change the result."""
    relay = Relay(
        function, route, [(kernel, moved(addresses), rest) for kernel, addresses, rest in calls], buffers
    )

    def run():
        front, *merges = relay._launches
        for arguments in front.phases:
            for task in reversed(range(arguments[Header.TASKS])):
                arguments[Header.NEXT_TASK], arguments[Header.TASKS] = task, task + 1
                function.call(arguments.buffer_info()[0], place(front.scratch_bytes), 0)
        for merge in merges:
            merge.run()

    return run


def _rehearse(prepare, arguments, sizes, at_top):
    """The bytes of each buffer after a run on guarded copies."""
    with contextlib.ExitStack() as stack:

        def place(nbytes):
            address = stack.enter_context(guarded(nbytes, at_top))
            ctypes.memset(address, RUBBISH * at_top, nbytes)
            return address

        copies = {address: ctypes.memmove(place(size), address, size) for address, size in sizes.items()}
        prepare(
            place, lambda addresses: [copies[at.start] + (at - at.start) for at in addresses], *arguments
        )()
        return [ctypes.string_at(copies[address], size) for address, size in sizes.items()]


@contextlib.contextmanager
def guard_pages():
    """Yields a list that gets the class of each launch."""
    known, launches, address_of = threading.local(), [], Cpu.address

    def address(cpu, buffer):
        found = address_of(cpu, buffer)
        sizes = vars(known).setdefault("sizes", {})
        sizes[found] = max(sizes.get(found, 0), buffer.nbytes)
        return Address(found, found)

    def rehearsed(kind, prepare, addresses_in):
        class Guarded(kind):
            def __init__(self, *arguments):
                super().__init__(*arguments)
                sizes = vars(known).pop("sizes")
                self.sizes = {at.start: sizes[at.start] for at in addresses_in(arguments[2])}
                self.rehearsals = [_rehearse(prepare, arguments, self.sizes, top) for top in (False, True)]
                launches.append(kind)

            def run(self):
                super().run()
                after = [ctypes.string_at(address, size) for address, size in self.sizes.items()]
                assert self.rehearsals == [after, after], "a result depends on memory outside its buffers"

        return Guarded

    launch, batch = (rehearsed(k, functools.partial(_guarded_launch, k), list) for k in (Launch, BatchLaunch))
    relay = rehearsed(Relay, _guarded_relay, lambda calls: [each for call in calls for each in call[1]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cpu, "address", address)
        patch.setattr(Cpu, "launch", lambda cpu, *arguments: launch(*arguments))
        patch.setattr(running, "Relay", relay)
        patch.setattr(batches, "BatchLaunch", batch)
        yield launches


def check_guarded(program, *hosts):
    """Compare a program with NumPy's run of it, on inputs that are computed."""
    with guard_pages():
        assert_same(program(fuselazy, *map(computed, hosts)), program(numpy, *hosts))
