"""`raybeam status`"""

from dataclasses import replace

from corpora import write_toy
from launches import in_process, plan_of, raiser, wait_for

from raybeam.store import leases
from raybeam.store.leases import Activity, hold_lease

KEYS = "model=simplified strategy=continue hidden_dim=8 beam_size=2 epochs=3"
TRAIN = f"train {KEYS} --data corpus"


def test_status(results_folder, before_epoch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.05)
    write_toy(tmp_path / "corpus", sentences=12)
    plan = plan_of(f"quickstart {KEYS} seed=0,1,2,3", "results", "corpus")
    replace(plan, command="raybeam sweep mine").record()
    in_process(TRAIN)
    for seed, error in (1, KeyError("[/b]")), (2, KeyboardInterrupt):
        before_epoch[3] = raiser(error)
        in_process(f"{TRAIN} seed={seed}")

    def status():
        result = in_process("status results")
        assert result.exit_code == 0
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    lines = status()
    assert lines[0].endswith("runs finished diverged running failed missing")
    assert lines[2].endswith("corpus 4 1 0 0 1 2")
    assert lines[lines.index("Failed:") + 1].endswith("seed1 2/3 epochs done KeyError: '[/b]'")
    assert lines[lines.index("Missing:") + 1].endswith("seed2 2/3 epochs done")
    assert any(
        line.startswith("Nothing is training. Time left") and "0:00:" in line for line in lines
    )
    assert "To resume: raybeam sweep mine" in lines

    ids = [run.id for run in plan.runs]
    with hold_lease(
        results_folder, ids, lambda: Activity(places={ids[1]: "gpu-box GPU 3"}, seconds_left=3723)
    ):
        lines = wait_for(lambda: "Running:" in (lines := status()) and lines)
    assert lines[2].endswith("corpus 4 1 0 1 0 2")
    assert lines[lines.index("Running:") + 1].endswith("on gpu-box GPU 3")
    assert lines[-1].endswith("is training. Time left: 1:02:03.")
