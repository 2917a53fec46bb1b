from normaleq.study.timing.isolation import Bench


def simulate_quiet_machine(monkeypatch):
    """Record every measurement as undisturbed, whatever else is running."""
    measure = Bench.measure
    monkeypatch.setattr(Bench, "measure", lambda *arguments: measure(*arguments) | {"noisy": False})
