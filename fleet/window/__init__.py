"""The guarded window: the one place where production is stopped, and always started again."""
