"""The routes of webhooks, findings and history."""

from fastapi import APIRouter

from opgauge_service.tracking import finding_routes, hook_routes, project_routes

router = APIRouter()
for resource in (hook_routes, finding_routes, project_routes):
    router.include_router(resource.router)
