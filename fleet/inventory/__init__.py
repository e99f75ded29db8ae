"""The inventory: which hosts there are and what runs on them."""
