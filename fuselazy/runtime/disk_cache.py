"""Compiled kernels on disk. The cache is disposable: whatever goes wrong, the kernel is built again.

An entry is `<key>.kernel`: a SHA-256 of the key and the code, and then the code.
"""

import contextlib
import hashlib
import os
import re
import threading
import warnings

from .. import system
from ..settings import settings

_OUR_FILE = re.compile(r"[0-9a-f]{64}\.(kernel|\d+-\d+\.partial)")
_CHECKSUM_BYTES = 32

_warned: set[str] = set()
_room: dict[tuple[str, int], int] = {}  # bytes that may be written before the directory is measured again


def _skip(directory: str, why: str) -> None:
    if directory not in _warned:
        _warned.add(directory)
        warnings.warn(
            f"fuselazy does not keep kernels in {directory}: {why}. Each process will compile its own. "
            "Set FUSELAZY_CACHE_DIR to a directory that only you can write to.",
            stacklevel=2,
        )


def _is_trusted(directory: str) -> bool:
    if system.others_can_write(directory):
        _skip(directory, "other users can write to it")
        return False
    return True


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    directory = settings.cache_dir
    path = os.path.join(directory, f"{key}.kernel")
    try:
        if not settings.cache_mb or not _is_trusted(directory):
            return None
        with open(path, "rb") as file:
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return code if checksum == _checksum(key, code) else None


def _put_in_place(partial: str, path: str) -> None:
    try:
        os.replace(partial, path)
    except PermissionError:
        if not os.path.isfile(path):  # else another process was quicker, and on Windows still has it open
            raise


def write(key: str, code: bytes) -> None:
    directory, cap = settings.cache_dir, settings.cache_mb << 20
    if not cap:
        return
    partial = os.path.join(directory, f"{key}.{os.getpid()}-{threading.get_ident()}.partial")
    is_made = False
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        is_made = True
        if not _is_trusted(directory):
            return
        with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_checksum(key, code) + code)
        _put_in_place(partial, os.path.join(directory, f"{key}.kernel"))
        _room[directory, cap] = _room.get((directory, cap), 0) - _CHECKSUM_BYTES - len(code)
        if _room[directory, cap] < 0:
            _room[directory, cap] = _trim(directory, cap)
    except OSError as error:
        # The directory may be deleted or cleared at any time, and the next write makes it again.
        if not (is_made and isinstance(error, FileNotFoundError)):
            _skip(directory, error.strerror or str(error))
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def _our_files(directory: str) -> list[tuple[float, int, str]]:
    """The time, size and path of each."""
    files = []
    with os.scandir(directory) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # another process may be trimming
                if _OUR_FILE.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return files


def clear() -> tuple[int, int, str]:
    """Remove our files and no others. Returns their number, their bytes, and what went wrong if anything."""
    try:
        files = _our_files(settings.cache_dir)
    except FileNotFoundError:
        return 0, 0, ""
    except OSError as error:
        return 0, 0, f"cannot list {settings.cache_dir}: {error.strerror}"
    sizes, problem = [], ""
    for _, size, path in files:
        try:
            os.remove(path)
            sizes.append(size)
        except FileNotFoundError:
            pass
        except OSError as error:
            problem = f"cannot remove {path}: {error.strerror}"
    return len(sizes), sum(sizes), problem


def summary() -> str:
    directory = settings.cache_dir
    try:
        files = _our_files(directory)
    except FileNotFoundError:
        return "not made yet"
    except OSError as error:
        return f"not usable: {error.strerror}"
    if system.others_can_write(directory):
        return "not used, since other users can write to it"
    access = "" if os.access(directory, os.W_OK) else "; not writable"
    count, used = sum(path.endswith(".kernel") for _, _, path in files), sum(size for _, size, _ in files)
    return f"{count} kernel{'s' * (count != 1)}, {used / 2**20:.1f} of {settings.cache_mb} MiB{access}"


def _trim(directory: str, cap: int) -> int:
    """Remove the oldest of our files until a sixteenth of the cap is free, and return that sixteenth."""
    files = _our_files(directory)
    room = cap // 16
    excess = sum(size for _, size, _ in files) + room - cap
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            os.remove(path)
        excess -= size
    return room
