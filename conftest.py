"""`pytest --benchmark-only` needs only the `bench` extra, so it leaves the tests alone."""

from pathlib import Path

TESTS = Path(__file__).parent / "tests"


def pytest_ignore_collect(collection_path, config):
    only_benchmarks = config.getoption("benchmark_only")
    return (only_benchmarks and TESTS in (collection_path, *collection_path.parents)) or None


def pytest_configure(config):
    if not config.getoption("benchmark_only"):
        from hypothesis import HealthCheck, settings

        quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
        settings.register_profile("seeded", derandomize=True, **quiet)
        settings.load_profile("seeded")
