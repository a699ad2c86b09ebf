"""The admin port: health, readiness and the approvals API."""

from tollhouse.admin.app import admin_app
from tollhouse.admin.token import admin_token, generated_secret

__all__ = ["admin_app", "admin_token", "generated_secret"]
