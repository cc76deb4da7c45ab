import runpy
import sys


def test_the_benchmark_runs_on_a_cpu(request, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device", "cpu"])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    runpy.run_path(str(request.config.rootpath / "bench/gpu.py"), run_name="__main__")
    output = capsys.readouterr().out
    for expected in [
        "The logits are within",
        "| 2 | Free |",
        "| 2 | Words, FSM index |",
        "| 2 | Records, grammar text |",
    ]:
        assert expected in output
    assert "failed" not in output
