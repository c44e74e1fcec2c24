"""What `doctor` reports whatever the device. `test_devices.py` runs it with and without a GPU."""

from fuselazy.cli import doctor


def test_a_failure_after_the_last_step_is_named(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_CHILD", f"{doctor._CHILD}; sys.exit(9)")
    monkeypatch.setattr(doctor.settings, "device", "cpu")
    assert doctor.run() == 1
    report = " ".join(capsys.readouterr().out.split())
    assert "the answer is right exit FAILED: the process ended with status 9" in report
