from genbound.report.progress import ProgressReport


def test_the_time_left_leaves_out_the_workers_start(monkeypatch, capsys):
    clock = iter([100, 110])
    with ProgressReport(shown=True) as progress:
        progress.start(done=0, total=8)
        monkeypatch.setattr("genbound.report.progress.time.monotonic", lambda: next(clock, 110))
        progress.advance("key", {})
        progress.advance("key", {})
    assert capsys.readouterr().err == "2 of 8 trainings, about 0:01:00 left\n"
