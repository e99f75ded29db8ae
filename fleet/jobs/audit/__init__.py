"""Check services across the fleet without changing them."""
