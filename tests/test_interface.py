"""Settings, `stats`, `explain`, the command, and what importing costs."""

import pytest
from support import computed, counting, random, run_python

import fuselazy as np
from fuselazy import system
from fuselazy.cli import demo
from fuselazy.cli.main import main


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("device", "gpu", "'auto', 'cpu'"),
        ("device", 0, "'auto', 'cpu'"),
        ("num_threads", 0, "from 1"),
        ("num_threads", 2.5, "integer"),
        ("num_threads", True, "integer"),
        ("eager_below", -1, "0 or more"),
        ("pool_mb", "lots", "integer"),
        ("cache_mb", None, "integer"),
        ("cache_dir", 5, "path"),
        ("progress", "maybe", "True or False"),
    ],
)
def test_a_bad_setting_names_itself_and_changes_nothing(name, value, allowed):
    before = repr(np.config())
    with pytest.raises(ValueError, match=f"{name} must be .*{allowed}"):
        np.config(**{"pool_mb": 1, name: value})
    assert repr(np.config()) == before


def test_an_unknown_setting_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"'threads'.*num_threads"):
        np.config(threads=2)


def test_settings_change_back_after_a_block_even_on_an_error():
    before = np.config().eager_below
    with pytest.raises(KeyError), np.config(eager_below=5):
        assert np.config().eager_below == 5
        raise KeyError
    assert np.config().eager_below == before


def test_variables():
    script = "import fuselazy; c = fuselazy.config(); print(c.num_threads, c.progress, c.device)"
    done = run_python(script, FUSELAZY_NUM_THREADS=5, FUSELAZY_PROGRESS="off", FUSELAZY_DEVICE="cpu")
    assert done.stdout.split() == ["5", "False", "cpu"]
    failed = run_python(script, check=False, FUSELAZY_POOL_MB="-3")
    assert "pool_mb (from FUSELAZY_POOL_MB) must be an integer, 0 or more, not '-3'" in failed.stderr


def test_cgroup_quotas(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "member").write_text("0::/a/b\n")
    (tmp_path / "a/cpu.max").write_text("250000 100000\n")
    (tmp_path / "a/b/cpu.max").write_text("max 100000\n")
    assert system._cgroup_quotas(str(tmp_path), str(tmp_path / "member")) == [3]


def test_the_quota_of_an_inner_cgroup_of_version_1(tmp_path):
    (tmp_path / "member").write_text("5:memory:/other\n4:cpu,cpuacct:/job\n")
    for group, quota in (("cpu", -1), ("cpu/job", 150_000)):
        (tmp_path / group).mkdir()
        (tmp_path / group / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (tmp_path / group / "cpu.cfs_period_us").write_text("100000\n")
    assert system._cgroup_quotas(str(tmp_path), str(tmp_path / "member")) == [2]


def test_stats_are_frozen_and_reset():
    x = computed(random(60_000))
    np.flush(x + 1)
    with pytest.raises(AttributeError):
        np.stats().fallbacks = 0
    np.reset_stats()
    now = np.stats()
    assert (now.kernels_launched, now.peak_bytes) == (0, now.bytes_in_use)
    assert now.bytes_in_use >= x.nbytes


def test_explain_runs_nothing_and_tells_what_a_flush_does():
    x = computed(random(400, 300))
    y = np.exp(x - x.mean(axis=0)) + 12345.678
    with counting() as used:
        explanation = np.explain(y)
        source = explanation.source
    assert used.kernels_launched == used.kernels_built == used.peak_bytes == 0
    assert [kernel.operations[-1] for kernel in explanation.kernels] == ["divide", "add"]
    assert explanation.kernels[1].bytes_saved == 2 * x.nbytes
    assert "2 kernels" in str(explanation) and "float64[400, 300]" in explanation._repr_html_()
    assert source.count("define i64 @run") == 2 and " x double>" in source
    other = np.exp(x[:200] - x[:200].mean(axis=0)) + 1
    assert np.explain(other).source == source
    with counting() as used:
        np.flush(y)
    assert used.kernels_launched == 2
    assert "nothing is pending" in str(np.explain(y))


def test_to_networkx():
    import networkx

    x = computed(random(60_000))
    graph = np.to_networkx(np.sqrt(x) + x)
    assert isinstance(graph, networkx.DiGraph)
    names = dict(graph.nodes(data="op"))
    assert {(names[a], names[b]) for a, b in graph.edges} == {
        ("computed", "sqrt"),
        ("computed", "add"),
        ("sqrt", "add"),
    }


@pytest.mark.parametrize("function", [np.flush, np.explain, np.to_networkx])
def test_only_arrays_can_be_flushed(function):
    with pytest.raises(TypeError, match="expected arrays, but got a str"):
        function("x")


def test_importing_loads_no_heavy_library():
    script = "import sys, fuselazy; fuselazy.ones(5) + 1; print({'llvmlite', 'networkx'} & set(sys.modules))"
    assert run_python(script).stdout.strip() == "set()"


def test_no_c_compiler_is_needed(tmp_path):
    script = "import fuselazy as np; print(np.exp(np.zeros(60_000)).sum(), np.stats().kernels_compiled)"
    assert run_python(script, PATH="", FUSELAZY_CACHE_DIR=tmp_path).stdout.split() == ["60000.0", "1"]


def test_the_demo_checks_its_answers(capsys, monkeypatch):
    assert main(["demo"]) == 0
    assert capsys.readouterr().out.count("same") == len(demo.PROGRAMS)
    monkeypatch.setattr(demo, "PROGRAMS", {lambda module, x: x + (module is np): [(60_000,)]})
    assert main(["demo"]) == 1
