"""Credentials: read them, hand them to the calls that are granted them, and scrub them from the rest."""

from tollhouse.secrets.grants import Secrets
from tollhouse.secrets.sources import read_source

__all__ = ["Secrets", "read_source"]
