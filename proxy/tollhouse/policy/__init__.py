"""One decision for each call, from Rego in OPA: its Wasm build in this process, or a server."""

from tollhouse.policy.decision import Decision, Offers, SandboxedOffer
from tollhouse.policy.engine import Policy, ReloadEvent
from tollhouse.policy.opening import open_policy

__all__ = ["Decision", "Offers", "Policy", "ReloadEvent", "SandboxedOffer", "open_policy"]
