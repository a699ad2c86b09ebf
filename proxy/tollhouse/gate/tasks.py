"""A task belongs to the call that began it: the same principal, credentials, masks and timeout."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tollhouse.gate.call import Call, Caller, Request
from tollhouse.gate.outcome import Outcome
from tollhouse.gate.records import Records
from tollhouse.gate.results import Results, masked, masking
from tollhouse.upstreams import Chores, Connection, Exchange, own_request
from tollhouse.wire import messages, protocol
from tollhouse.wire.messages import Message, ProtocolError, members_of, text_of

# For each principal. Past either, its oldest task is forgotten.
MAX_TASKS = 1000
LIFETIME_SECONDS = 24 * 3600

_UNFINISHED = ("working", "input_required")


@dataclass(slots=True)
class _Task:
    id: str
    call: Call
    connection: Connection
    watch: asyncio.Task[None] | None = None
    # Set when its end is on record.
    facts: dict[str, Any] | None = None


class Tasks:
    def __init__(self, results: Results, records: Records) -> None:
        self._results = results
        self._records = records
        # By subject, then by upstream and id.
        self._tasks: dict[str, dict[tuple[str, str], _Task]] = defaultdict(dict)
        self._chores = Chores()

    def register(self, call: Call, outcome: Outcome) -> None:
        assert call.target is not None
        assert outcome.reply is not None
        result = members_of(outcome.reply.payload)
        id = text_of((members_of(result.get("task")) or result).get("taskId")) or ""
        task = _Task(id, call, call.target.connection)
        task.watch = self._chores.start(self._enforce_timeout(task))
        owned = self._tasks[call.subject]
        owned.pop((task.connection.name, id), None)
        owned[task.connection.name, id] = task
        for key, oldest in list(owned.items()):
            if len(owned) <= MAX_TASKS and time.monotonic() - oldest.call.started < LIFETIME_SECONDS:
                break
            del owned[key]

    async def answer(self, caller: Caller, request: Request) -> Message:
        """For any `tasks/…` request."""
        message, exchange = request.message, request.exchange
        if message.method == "tasks/list":
            return await self._list(caller, message)
        if (task := self._find(caller, message.params.get("taskId"))) is None:
            text = "Task not found: it has expired, or this principal did not start it through this Tollhouse"
            raise ProtocolError(protocol.INVALID_PARAMS, text)
        exchange.headers = task.call.request.exchange.headers
        exchange.sink = masking(task.call, exchange.sink)
        reply = await caller.view.connections[task.connection.name].request(message, exchange)
        if message.method == "tasks/result":
            return self._conclude(task, reply)
        return self._report(task, reply)

    def screen(self, caller: Caller, notification: Message) -> Message | None:
        """A report on a task, if it is this caller's."""
        task = self._find(caller, notification.params.get("taskId"))
        return self._report(task, notification) if task else None

    def _find(self, caller: Caller, id: object) -> _Task | None:
        owned = self._tasks.get(caller.principal.subject, {})
        found = [task for name in caller.view.connections if (task := owned.get((name, str(id))))]
        return max(found, key=lambda task: task.call.started, default=None)

    def _report(self, task: _Task, report: Message) -> Message:
        """In the stateless era a report on a finished task holds its result."""
        members = members_of(report.payload)
        report = masked(task.call, self._results.cleaned(report))
        if "result" in members and report.payload_key != "error":
            final = self._conclude(task, messages.result(None, members["result"]))
            return report.with_members({"result": final.payload})
        status = text_of(members.get("status"))
        if status == "cancelled" or (status == "failed" and "error" in members):
            self._record(task, Outcome("cancelled" if status == "cancelled" else "tool_error"))
        return report

    def _conclude(self, task: _Task, reply: Message) -> Message:
        outcome = self._results.from_upstream(task.call, reply)
        return self._records.answer(task.call, outcome, self._record(task, outcome))

    def _record(self, task: _Task, outcome: Outcome) -> dict[str, Any]:
        if task.facts is None:
            task.facts = self._records.outcome(task.call, outcome)
            if task.watch and outcome.status != "timeout":
                task.watch.cancel()
        return task.facts

    async def _list(self, caller: Caller, request: Message) -> Message:
        """Only this principal's, since upstreams take all of Tollhouse's clients for one."""
        owned = self._tasks.get(caller.principal.subject, {})
        listed = []
        for name in caller.view.connections.keys() & {upstream for upstream, _ in owned}:
            for item in (await caller.view.connections[name].pages(request)).items:
                if task := owned.get((name, text_of(members_of(item).get("taskId")) or "")):
                    listed.append(masked(task.call, messages.result(None, item)).payload)
        return self._results.cleaned(messages.result(request.id, {"tasks": listed}))

    async def _enforce_timeout(self, task: _Task) -> None:
        call = task.call
        await asyncio.sleep(call.decision.timeout_seconds)

        async def ask(method: str) -> Message:
            request = own_request(method, call.message).with_members({"taskId": task.id})
            return await task.connection.request(request, Exchange(headers=call.request.exchange.headers))

        if text_of(members_of((await ask("tasks/get")).payload).get("status")) in _UNFINISHED:
            reason = (
                f"The task did not end within {call.decision.timeout_seconds:g} s, and was told to cancel."
            )
            self._record(task, Outcome("timeout", reasons=[reason]))
            await ask("tasks/cancel")

    async def close(self) -> None:
        await self._chores.close()
