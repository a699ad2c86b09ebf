-- A store at schema version 1. Every release must open it, so this file never changes.
CREATE TABLE rate_calls (
    subject TEXT NOT NULL,
    name TEXT NOT NULL,
    seq BIGINT NOT NULL,
    called_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (subject, name, seq)
);
CREATE INDEX rate_calls_by_expiry ON rate_calls (subject, expires_at);
CREATE TABLE idempotency_keys (
    subject TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    lease_until DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    size BIGINT NOT NULL DEFAULT 0,
    result {bytes},
    PRIMARY KEY (subject, key_hash)
);
CREATE INDEX keys_by_subject ON idempotency_keys (subject, expires_at);
CREATE INDEX keys_with_results ON idempotency_keys (subject, expires_at) WHERE size > 0;
CREATE TABLE key_usage (
    subject TEXT PRIMARY KEY,
    key_count BIGINT NOT NULL,
    size BIGINT NOT NULL
);
CREATE TABLE labels (
    subject TEXT NOT NULL,
    name TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    changed_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (subject, name)
);
CREATE INDEX labels_by_change ON labels (changed_at);
CREATE TABLE tickets (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    binding TEXT,
    state TEXT NOT NULL,
    keeper TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    lifetime DOUBLE PRECISION NOT NULL,
    call TEXT NOT NULL,
    required TEXT NOT NULL,
    answers TEXT NOT NULL
);
CREATE INDEX tickets_by_binding ON tickets (binding);
CREATE INDEX tickets_by_state ON tickets (state, subject);
CREATE INDEX tickets_by_expiry ON tickets (expires_at);
CREATE TABLE ticket_details (
    ticket_id TEXT PRIMARY KEY,
    size BIGINT NOT NULL,
    context {bytes} NOT NULL,
    arguments {bytes} NOT NULL
);
CREATE TABLE continuations (
    id {serial},
    binding TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    approval TEXT NOT NULL
);
CREATE INDEX continuations_by_binding ON continuations (binding);
CREATE TABLE unrecorded_steps (
    id {serial},
    ticket_id TEXT NOT NULL,
    recorder TEXT NOT NULL,
    taken BIGINT NOT NULL,
    reserved_until DOUBLE PRECISION NOT NULL,
    event TEXT NOT NULL,
    fields TEXT NOT NULL
);
INSERT INTO continuations (binding, expires_at, approval) VALUES('18ae2cc7950438a669cc32c7f3445fcfe170be59d69fb286f3997740f5c1320a',1800000900.0,'{"id": "apr_0000000000000002", "approvers": ["ann"], "comment": ""}');
INSERT INTO idempotency_keys VALUES('ann','8254c329a92850f6d539dd376f4816ee2764517da5e0235514af433164480d7a','f','done',1800000030.0,1800086400.0,11,X'7B226F6B223A747275657D');
INSERT INTO key_usage VALUES('ann',1,11);
INSERT INTO rate_calls VALUES('ann','search',1,1800000000.0,1800000060.0);
INSERT INTO ticket_details VALUES('apr_0000000000000001',79,X'7B22726561736F6E73223A5B227072696F726974792069732068696768225D2C226772616E7473223A7B226E6574776F726B223A22696E7465726E616C5F6F6E6C79227D7D',X'7B226E223A312E31307D');
INSERT INTO labels VALUES('ann','private_data',1800003600.0,1800000000.0);
INSERT INTO tickets VALUES('apr_0000000000000001','agent','6d31b4e00d4ab108ff0499824225560d4739afeb37e2f2bf7cfc70f33ac93107','pending','b53141c8b91c9008',1800000000.0,1800000900.0,900.0,'{"decision_id": "d1", "method": "tools/call", "upstream": "helpdesk", "tool": "create_ticket", "tier": "medium"}','{"approvers": 2}','[{"subject": "ann", "groups": ["approvers"], "approves": true, "comment": "", "at": 1800000000.0}]');
INSERT INTO tickets VALUES('apr_0000000000000002','agent',NULL,'used','b53141c8b91c9008',1800000000.0,1800000900.0,900.0,'{"decision_id": "d1", "method": "tools/call", "upstream": "helpdesk", "tool": "asks", "tier": "medium"}','{"approvers": 1}','[{"subject": "ann", "groups": ["approvers"], "approves": true, "comment": "", "at": 1800000000.0}]');
INSERT INTO tickets VALUES('apr_0000000000000003','agent','df8bf6bae67b6545ff2e36154133e82119f457522516f30023ac165da2ec7faa','denied','b53141c8b91c9008',1800000000.0,1800000900.0,900.0,'{"decision_id": "d1", "method": "tools/call", "upstream": "helpdesk", "tool": "refused", "tier": "medium"}','{"approvers": 1}','[{"subject": "ann", "groups": ["approvers"], "approves": false, "comment": "no", "at": 1800000000.0}]');
INSERT INTO unrecorded_steps (ticket_id, recorder, taken, reserved_until, event, fields) VALUES('apr_0000000000000003','b53141c8b91c9008',1,0.0,'denied','{"approval_id": "apr_0000000000000003", "decision_id": "d1", "method": "tools/call", "upstream": "helpdesk", "tool": "refused", "tier": "medium", "subject": "agent", "required": [{"group": "approvers", "count": 1}], "at": "2027-01-15T08:00:00.000Z", "approver": "ann", "groups": ["approvers"], "comment": "no", "state": "denied"}');
