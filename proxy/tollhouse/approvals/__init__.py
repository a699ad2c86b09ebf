"""Calls that wait for a person: tickets, holds and answers."""

from tollhouse.approvals.answers import AnswerRefused, BadAnswer, NotAllowed, NotPending, UnknownApproval
from tollhouse.approvals.request import ApprovalRequest, Verdict, binding_of
from tollhouse.approvals.service import Approvals
from tollhouse.approvals.viewing import Onlooker

__all__ = [
    "AnswerRefused",
    "ApprovalRequest",
    "Approvals",
    "BadAnswer",
    "NotAllowed",
    "NotPending",
    "Onlooker",
    "UnknownApproval",
    "Verdict",
    "binding_of",
]
