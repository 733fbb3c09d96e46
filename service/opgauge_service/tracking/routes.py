"""The routes of webhooks, findings and history."""

from fastapi import APIRouter

router = APIRouter()
