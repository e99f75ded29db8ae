"""Promote and rollback: applying a measured arm to production, and undoing that."""
