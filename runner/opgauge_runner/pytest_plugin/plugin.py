"""The pytest plugin. Every pytest run loads it, so it imports the recorder only once --opgauge is given."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opgauge", "recording numerical assertions")
    group.addoption("--opgauge", action="store_true", help="Seed the tests, and measure the error of each assertion.")
    group.addoption("--opgauge-report", metavar="FILE", help="Write the assertions to FILE, as a JSON report.")
    group.addoption("--opgauge-seed", metavar="N", type=int, default=0, help="Draw other random inputs.")
    group.addoption(
        "--opgauge-assertion",
        metavar="NAME",
        action="append",
        default=[],
        help="Record a comparison of your own too: a method's name, or module:function. Repeatable.",
    )
    group.addoption("--opgauge-request", metavar="FILE", help="For opgauge's own use.")


# Before any conftest.py, which may import an assertion by name.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.opgauge or options.opgauge_report or options.opgauge_request:
        from opgauge_runner.pytest_plugin.recorder import install

        install(early_config)
