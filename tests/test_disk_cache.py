"""The disk cache cannot hurt, whatever happens to it, in real processes."""

import concurrent.futures
import errno
import os
import signal
import sys
import textwrap

import pytest
from support import run_python

import fuselazy as np
from fuselazy.cli.main import main
from fuselazy.runtime import disk_cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, limits or signals")

START = """
import os, warnings, numpy, fuselazy as np
warnings.simplefilter("always")
folder, host = os.environ["FUSELAZY_CACHE_DIR"], numpy.arange(50_000.0) / 7

def check(*names):
    for name in names or ("sqrt", "floor", "rint"):
        assert numpy.array_equal(numpy.array(getattr(np, name)(np.asarray(host))), getattr(numpy, name)(host))
"""


def run(folder, script="check()", **options):
    return run_python(
        f"{START}\n{textwrap.dedent(script)}\nprint(*np.stats()[:2])", FUSELAZY_CACHE_DIR=folder, **options
    )


def outcome(folder, script="check()"):
    """The numbers of kernels compiled, of kernels loaded, and of warnings."""
    done = run(folder, script)
    return (*map(int, done.stdout.split()), done.stderr.count("Warning:"))


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert outcome(folder) == (3, 0, 0)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def filled(entries, tmp_path):
    for name, content in entries.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.soak
def test_eight_processes_fill_one_empty_cache_at_once(tmp_path, entries, soak):
    for attempt in range(10 if soak else 1):
        folder, meeting = tmp_path / str(attempt) / "cache", tmp_path / f"meeting{attempt}"
        meeting.mkdir()
        # All eight have written their first entry before any of them puts it in place.
        script = f"""
        import time
        replace = os.replace
        def together(*paths):
            open(os.path.join({str(meeting)!r}, str(os.getpid())), "w").close()
            deadline = time.monotonic() + 60
            while len(os.listdir({str(meeting)!r})) < 8:
                assert time.monotonic() < deadline
                time.sleep(0.02)
            try:
                replace(*paths)
            except OSError as error:
                if os.name == "nt" and isinstance(error, PermissionError):  # the entry is open in another
                    raise
                raise AssertionError("another process took this one's file") from error
        np.flush(np.asarray(host))
        os.replace = together
        check()
        """
        with concurrent.futures.ThreadPoolExecutor(8) as threads:
            outcomes = list(threads.map(outcome, [folder] * 8, [script] * 8))
        assert [(compiled + loaded, warned) for compiled, loaded, warned in outcomes] == [(3, 0)] * 8
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == entries


@pytest.mark.parametrize("is_there", [True, False])
def test_an_entry_that_cannot_be_replaced_is_a_fault_only_if_it_is_missing(is_there, tmp_path):
    """Windows refuses to replace a file that another process is reading."""
    script = f"""
    import shutil
    def refuse(partial, path):
        if {is_there}:
            shutil.copy(partial, path)
        raise PermissionError(13, "Access is denied")
    os.replace = refuse
    check()
    """
    assert outcome(tmp_path, script) == (3, 0, not is_there)
    assert [path.suffix for path in tmp_path.iterdir()] == [".kernel"] * 3 * is_there


@posix_only
def test_a_process_is_killed_while_writing(tmp_path):
    script = """
    import resource, signal
    check("sqrt")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    check()
    """
    assert run(tmp_path, script, check=False).returncode == -signal.SIGXFSZ
    assert [path.suffix for path in tmp_path.iterdir() if path.stat().st_size == 100] == [".partial"]
    assert outcome(tmp_path) == (2, 1, 0)


def test_entries_are_truncated_or_have_a_byte_changed(filled, entries):
    cut, changed, _ = entries
    middle = len(entries[changed]) // 2
    (filled / cut).write_bytes(entries[cut][:middle])
    (filled / changed).write_bytes(bytes(b ^ (at == middle) for at, b in enumerate(entries[changed])))
    assert outcome(filled) == (2, 1, 0)
    assert {path.name: path.read_bytes() for path in filled.iterdir()} == entries


def test_no_byte_of_an_entry_can_change_or_be_cut_unseen(tmp_path):
    key = "a" * 64
    with np.config(cache_dir=tmp_path):
        disk_cache.write(key, b"machine code")
        assert disk_cache.read(key) == b"machine code"
        (path,) = tmp_path.iterdir()
        good = path.read_bytes()
        for at in range(len(good)):
            for bad in (good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]):
                path.write_bytes(bad)
                assert disk_cache.read(key) is None


def test_the_directory_is_deleted_between_kernels_and_during_a_write(tmp_path):
    script = """
    import shutil
    check("sqrt")
    shutil.rmtree(folder)
    replace = os.replace
    os.replace = lambda *paths: (shutil.rmtree(folder), replace(*paths))
    check("floor")
    os.replace = replace
    check()
    """
    assert outcome(tmp_path / "cache", script) == (3, 0, 0)
    assert len(list((tmp_path / "cache").iterdir())) == 1


@posix_only
def test_a_read_only_directory_is_still_read(filled):
    script = """
    check("sqrt")  # imports all that the rest needs
    if os.geteuid() == 0:  # who may write anywhere
        from fuselazy.settings import settings
        os.chdir(folder)
        settings.cache_dir = "."
        os.seteuid(65534)
    check("floor", "rint", "ceil", "trunc")
    """
    filled.chmod(0o555)
    try:
        assert outcome(filled, script) == (2, 3, 1)
    finally:
        filled.chmod(0o700)
    assert len(list(filled.iterdir())) == 3


@posix_only
def test_a_full_disk(tmp_path):
    script = """
    import resource, sys
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    check()
    """
    assert outcome(tmp_path, script) == (3, 0, 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change",
    [
        "host_cpu = target.host(); target.host = lambda: host_cpu._replace(cpu='generic')",
        "import llvmlite; llvmlite.__version__ += '.1'",
        "import pathlib; read = pathlib.Path.read_bytes; pathlib.Path.read_bytes = lambda p: read(p) + b'#'",
    ],
    ids=["cpu", "compiler", "generator"],
)
def test_entries_from_another_cpu_or_version_are_not_loaded(change, filled):
    assert outcome(filled, f"from fuselazy.backends.cpu import target\n{change}\ncheck('sqrt')") == (1, 0, 0)


def test_the_command_shows_and_clears_only_our_files(filled, capsys):
    key = "0" * 64
    (filled / f"{key}.12-34.partial").write_bytes(b"left by a killed process")
    others = ["notes.txt", "mine.kernel", f"{key}.kernel.bak", f"x{key}.kernel", f"{key}.kernel/{key}.kernel"]
    for name in others:
        (filled / name).parent.mkdir(exist_ok=True)
        (filled / name).write_text("not ours")
    shown = run_python(
        "import runpy, sys; sys.argv[1:] = ['cache']; runpy.run_module('fuselazy', run_name='__main__')",
        FUSELAZY_CACHE_DIR=filled,
    )
    assert shown.stdout == f"{filled}: 3 kernels, 0.0 of 256 MiB\n"
    with np.config(cache_dir=filled):
        assert main(["cache", "clear"]) == 0
    assert capsys.readouterr().out == f"removed 4 files, 0.0 MiB\n{filled}: 0 kernels, 0.0 of 256 MiB\n"
    assert {path for path in filled.rglob("*") if path.is_file()} == {filled / name for name in others}


def test_the_command_makes_no_directory_and_reports_what_it_cannot_do(filled, capsys, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    with np.config(cache_dir=filled / "missing"):
        assert main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.endswith("not made yet\n")
    with np.config(cache_dir=sys.executable):
        assert main(["cache", "clear"]) == 1
    assert "cannot list" in capsys.readouterr().err
    with np.config(cache_dir=filled), monkeypatch.context() as patch:
        patch.setattr(os, "remove", refuse)
        assert main(["cache", "clear"]) == 1
    assert "cannot remove" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["cache", "purge"])
    assert len(list(filled.iterdir())) == 3
