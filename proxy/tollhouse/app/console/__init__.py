"""The console's place on the admin port, and what it is fed from the parts and the audit log."""
