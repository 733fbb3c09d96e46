"""The pytest plugin. Every pytest run loads it, so it imports the recorder only once --opgauge is given."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opgauge", "recording numerical assertions")
    group.addoption("--opgauge", action="store_true", help="Seed the tests, and measure the error of each assertion.")
    group.addoption(
        "--opgauge-search",
        action="store_true",
        help="Then move each test's parametrize rows to other sizes and flags, and print those that fail.",
    )
    group.addoption("--opgauge-search-time", metavar="TIME", default="30s", help="The most for one test's search.")
    group.addoption("--opgauge-row", metavar="NAME=VALUE,...", help="Run the tests with these parameters moved.")
    group.addoption("--opgauge-report", metavar="FILE", help="Write the assertions to FILE, as a JSON report.")
    group.addoption("--opgauge-seed", metavar="N", type=int, default=0, help="Draw other random inputs.")
    group.addoption(
        "--opgauge-assertion",
        metavar="NAME",
        action="append",
        default=[],
        help="Record a comparison of your own too: a method's name, or module:function. Repeatable.",
    )


# Before any conftest.py, which may import an assertion by name.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    is_wanted = options.opgauge or options.opgauge_report or options.opgauge_search or options.opgauge_row
    if is_wanted and not early_config.pluginmanager.has_plugin("opgauge-host"):
        from opgauge_runner.pytest_plugin.session import install

        install(early_config)
