"""Two emulated GPUs: their memory, and a queue of launches that runs only when the host waits."""

import ctypes
import hashlib
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import builds
import numpy

HERE = Path(__file__).parent
SANITIZERS = (
    "thread,alignment,bounds,signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow"
)
# Most kernels take much longer to build than to run, so they are not optimised.
KERNEL_FLAGS = f"""
    -x c++ -std=c++17 -O0 -w -pipe -shared -fPIC -nostdlib -ffp-contract=off -fno-builtin -fno-exceptions
    -fno-strict-aliasing -fsanitize={SANITIZERS} --param tsan-instrument-func-entry-exit=0
    -fvisibility-inlines-hidden -fno-asynchronous-unwind-tables -fno-plt -fno-use-linker-plugin
""".split()
EXPORTED = r"\b(fused|run_thread|emulated_kernel)\b"  # C names, which a namespace does not keep apart
GPUS = 2
ALIGNMENT = 256  # what cudaMalloc promises


class Fault(Exception):
    """What a real GPU would crash on, or silently get wrong."""


class Machine:
    def __init__(self):
        self.folder = tempfile.TemporaryDirectory(prefix="emulated-gpu-")
        self.library = self.build_library((HERE / "machine.cpp").read_text(), ctypes.RTLD_GLOBAL)
        word = ctypes.c_uint64
        self.library.machine_allow.argtypes = [word, word, ctypes.c_int]
        self.library.machine_forbid.argtypes = [word]
        self.library.machine_launch.argtypes = [word, ctypes.c_char_p, *[ctypes.c_int] * 3, ctypes.c_bool]
        self.library.machine_launch.restype = ctypes.c_char_p
        self.lock = threading.RLock()
        self.capacity = 8 << 30
        self.allocations = {}  # by address: the memory, its size and its GPU
        self.queue = []
        self.built = {}  # by text
        self.backwards = False  # the order of threads and blocks, which flips with every launch
        self.uploaded = self.downloaded = 0

    def _gxx(self, text, flags):
        path = Path(self.folder.name) / f"built-{threading.get_ident()}.so"
        done = subprocess.run(["g++", *flags, "-", "-o", path], input=text, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"g++ failed:\n{done.stderr[:3000]}")
        return path.read_bytes()

    def _open(self, code, mode=ctypes.RTLD_LOCAL):
        path = Path(self.folder.name) / f"{hashlib.sha256(code).hexdigest()}.so"
        if not path.exists():
            path.write_bytes(code)
        return ctypes.CDLL(str(path), mode)

    def build_library(self, text, mode=ctypes.RTLD_LOCAL):
        flags = ["-x", "c++", "-std=c++17", "-O2", "-shared", "-fPIC", "-fcf-protection=none"]
        return self._open(builds.once(self._gxx, text, flags), mode)

    def compile(self, text):
        """What stands for the cubin: the kernel's number in a shared library, and that library."""
        if text not in self.built:
            self._compile_together("", [text])
        number, library = self.built[text]
        return b"%d " % number + library

    def compile_ahead(self, preamble, texts):
        """Starting g++ takes longer than a small kernel does, so these share one start."""
        new = [text for text in dict.fromkeys(texts) if text not in self.built]
        # A library's shared memory is one range, which would hide an overrun from one kernel into the next.
        left_out = [text for text in new if "__shared__" in text][1:]
        if new:
            self._compile_together(preamble, [text for text in new if text not in left_out])

    def _compile_together(self, preamble, texts):
        source, entry = (HERE / "shim.h").read_text() + preamble, (HERE / "entry.h").read_text()
        for number, text in enumerate(texts):
            bound = re.search(r"__launch_bounds__\((\w+)", text)
            ending = entry.replace("MOST_THREADS", bound[1] if bound else "1024")
            body = re.sub(EXPORTED, rf"\g<0>{number}", text.removeprefix(preamble) + ending)
            source += f"namespace k{number} {{\n{body}\n}}\n"
        library = builds.once(self._gxx, source, KERNEL_FLAGS)
        self.built |= {text: (number, library) for number, text in enumerate(texts)}

    def load(self, code):
        """The address of the kernel's `emulated_kernel`."""
        number, library = code.split(b" ", 1)
        return ctypes.addressof(ctypes.c_char.in_dll(self._open(library), f"emulated_kernel{int(number)}"))

    def bytes_held(self):
        return sum(size for _, size, _ in self.allocations.values())

    def allocate(self, size, gpu):
        """An address, or None if the GPU is full."""
        with self.lock:
            if self.bytes_held() + size > self.capacity:
                return None
            memory = numpy.empty(size + 2 * ALIGNMENT, "u1")
            address = (memory.ctypes.data + ALIGNMENT) & -ALIGNMENT
            self.allocations[address] = memory, size, gpu
            self.library.machine_allow(address, size, gpu)
            return address

    def narrow(self, address, size):
        """From now on in the queue, only the start of a block may be used, and it holds rubbish."""

        def apply():
            self.library.machine_allow(address, size, self.allocations[address][2])
            ctypes.memset(address, 0xA5, min(size, 1 << 24))

        self.queue.append(apply)

    def free(self, address):
        with self.lock:
            self.run_queue()
            self.library.machine_forbid(address)
            del self.allocations[address]

    def gpu_of(self, address, size=1):
        """None for host memory."""
        for start, (_, length, gpu) in self.allocations.copy().items():
            if start <= address < start + length:
                if address + size > start + length:
                    raise Fault("a copy runs out of its allocation")
                return gpu
        return None

    def launch(self, kernel, arguments, blocks, threads, gpu):
        _, size, *_, most_threads = (ctypes.c_ulong * 6).from_address(kernel)
        words = ctypes.string_at(arguments, size)
        if not (0 < blocks < 2**31 and 0 < threads <= most_threads and size <= 32_764):
            raise Fault("a launch beyond CUDA's limits")

        def run():
            self.backwards = not self.backwards
            if fault := self.library.machine_launch(kernel, words, blocks, threads, gpu, self.backwards):
                raise Fault(fault.decode())

        self.queue.append(run)

    def run_queue(self):
        with self.lock:
            while self.queue:
                self.queue.pop(0)()
