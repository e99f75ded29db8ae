"""What makes a Fabric connection behave as the operator's own ssh does."""
