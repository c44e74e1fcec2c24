"""The CPU's machine code that is the same for every program, and so is not counted among the kernels."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy

from ..backends.cpu import compiler, mailboxes, target
from ..backends.cpu.batching import batch_text
from ..backends.cpu.copies import COPIES
from ..backends.cpu.picking import pick, picking_text
from ..backends.cpu.printer import llvm_text
from ..backends.cpu.relay import relay_text
from . import kernel_cache

if TYPE_CHECKING:
    from .device import Device

_TEXTS: dict[str, Callable[[target.Target], str]] = {
    "relay": relay_text,
    "batch": batch_text,
    "mailbox": mailboxes.mailbox_text,
    "positions": functools.partial(picking_text, None),
    **{f"pick{n}": functools.partial(picking_text, numpy.dtype(f"u{n}")) for n in (1, 2, 4, 8)},
    **{name: functools.partial(llvm_text, kernel) for name, kernel in COPIES.items()},
}


@functools.cache
def _key(device: "Device", name: str, host: target.Target) -> str:
    return kernel_cache.key_of(device, (name,))


def _compile(name: str) -> bytes:
    return compiler.compile_object(_TEXTS[name](target.host()), target.host())


def support_code(device: "Device", name: str) -> compiler.Function:
    return kernel_cache.loaded(device, _key(device, name, target.host()), _compile, name, counted=False)


def picker(device: "Device", name: str) -> Callable[..., None]:
    return functools.partial(pick, support_code(device, name))


def open_mailboxes(device: "Device", workers: int) -> None:
    if not mailboxes.are_open(workers):
        mailboxes.open_up_to(workers, support_code(device, "mailbox"))
