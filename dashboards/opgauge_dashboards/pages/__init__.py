"""The routes, a module for each view."""

from opgauge_dashboards.pages import (
    badge,
    compare,
    findings,
    hardware,
    history,
    matrix,
    models,
    plotly_script,
    project_settings,
    projects,
    runs,
    settings,
    sign_in,
    since,
)

_VIEWS = (projects, runs, models, findings, compare, since, history, matrix, hardware, settings, project_settings)
ROUTERS = [module.router for module in (*_VIEWS, badge, sign_in, plotly_script)]
