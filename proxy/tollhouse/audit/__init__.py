"""The signed log of what was decided and what happened, and the redaction that goes before it."""

from tollhouse.audit.keys import check_signing_key
from tollhouse.audit.log import AuditLog
from tollhouse.audit.masking import mask_result
from tollhouse.audit.redaction import Scrubber
from tollhouse.audit.trail import Trail

__all__ = ["AuditLog", "Scrubber", "Trail", "check_signing_key", "mask_result"]
