"""The SQLite schema. A released migration never changes: append another."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE rate_calls (
            subject TEXT NOT NULL,
            name TEXT NOT NULL,
            seq INTEGER NOT NULL,
            called_at REAL NOT NULL,
            expires_at REAL NOT NULL,
            PRIMARY KEY (subject, name, seq)
        ) WITHOUT ROWID""",
        "CREATE INDEX rate_calls_by_expiry ON rate_calls (expires_at)",
        """CREATE TABLE idempotency_keys (
            subject TEXT NOT NULL,
            key_hash TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            state TEXT NOT NULL,
            lease_until REAL NOT NULL,
            expires_at REAL NOT NULL,
            size INTEGER NOT NULL DEFAULT 0,
            result BLOB,
            PRIMARY KEY (subject, key_hash)
        )""",
        "CREATE INDEX keys_by_expiry ON idempotency_keys (expires_at)",
        "CREATE INDEX keys_with_results ON idempotency_keys (subject, expires_at) WHERE size > 0",
        # Running totals, so that a claim costs the same however many keys there are.
        """CREATE TABLE key_usage (
            subject TEXT PRIMARY KEY,
            key_count INTEGER NOT NULL,
            size INTEGER NOT NULL
        )""",
        """CREATE TRIGGER key_added AFTER INSERT ON idempotency_keys BEGIN
            INSERT INTO key_usage VALUES (new.subject, 1, new.size)
            ON CONFLICT (subject) DO UPDATE SET key_count = key_count + 1, size = size + new.size;
        END""",
        """CREATE TRIGGER key_resized AFTER UPDATE OF size ON idempotency_keys BEGIN
            UPDATE key_usage SET size = size + new.size - old.size WHERE subject = new.subject;
        END""",
        """CREATE TRIGGER key_removed AFTER DELETE ON idempotency_keys BEGIN
            UPDATE key_usage SET key_count = key_count - 1, size = size - old.size
            WHERE subject = old.subject;
            DELETE FROM key_usage WHERE subject = old.subject AND key_count = 0;
        END""",
        """CREATE TABLE labels (
            subject TEXT NOT NULL,
            name TEXT NOT NULL,
            expires_at REAL NOT NULL,
            changed_at REAL NOT NULL,
            PRIMARY KEY (subject, name)
        )""",
        "CREATE INDEX labels_by_change ON labels (changed_at)",
        """CREATE TABLE tickets (
            id TEXT PRIMARY KEY,
            subject TEXT NOT NULL,
            binding TEXT,
            state TEXT NOT NULL,
            keeper TEXT NOT NULL,
            created_at REAL NOT NULL,
            expires_at REAL NOT NULL,
            lifetime REAL NOT NULL,
            call TEXT NOT NULL,
            required TEXT NOT NULL,
            answers TEXT NOT NULL
        )""",
        "CREATE INDEX tickets_by_binding ON tickets (binding)",
        "CREATE INDEX tickets_by_state ON tickets (state, subject)",
        "CREATE INDEX tickets_by_expiry ON tickets (expires_at)",
        """CREATE TABLE ticket_details (
            ticket_id TEXT PRIMARY KEY,
            size INTEGER NOT NULL,
            context BLOB NOT NULL,
            arguments BLOB NOT NULL
        )""",
        """CREATE TABLE continuations (
            id INTEGER PRIMARY KEY,
            binding TEXT NOT NULL,
            expires_at REAL NOT NULL,
            approval TEXT NOT NULL
        )""",
        "CREATE INDEX continuations_by_binding ON continuations (binding)",
        """CREATE TABLE unrecorded_steps (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            ticket_id TEXT NOT NULL,
            recorder TEXT NOT NULL,
            taken INTEGER NOT NULL,
            reserved_until REAL NOT NULL,
            event TEXT NOT NULL,
            fields TEXT NOT NULL
        )""",
    ),
)
