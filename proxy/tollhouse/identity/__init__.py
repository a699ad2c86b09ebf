"""Who is calling: static tokens, OpenID providers and Kubernetes service accounts."""

from tollhouse.identity.authenticator import Authenticator
from tollhouse.identity.protected_resource import ProtectedResource
from tollhouse.identity.refusals import MissingScope, NotAccepted

__all__ = ["Authenticator", "MissingScope", "NotAccepted", "ProtectedResource"]
