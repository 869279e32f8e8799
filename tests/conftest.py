"""The profiles of the property tests, and what a run does without the corpus."""

from pathlib import Path

from hypothesis import HealthCheck, Phase, settings

from helpers.support import CORPUS

collect_ignore = ["data", "helpers", "oracles", "soak"]

# Here `max_examples` multiplies the number that each test gives to `seeded`.
_common = settings(
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", _common, max_examples=1, derandomize=True)
settings.register_profile("long", _common, max_examples=50, derandomize=False, print_blob=True)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    if not CORPUS.is_dir():
        items[:] = [item for item in items if not item.get_closest_marker("corpus")]


def pytest_terminal_summary(terminalreporter):
    if not CORPUS.is_dir():
        terminalreporter.write_line(
            "no ../shared/vyre-lower: its 150 real kernels and the crate's own cases "
            "would add about 750 tests"
        )


def pytest_make_parametrize_id(val):
    return f"{val.parent.name}/{val.name}" if isinstance(val, Path) else None
