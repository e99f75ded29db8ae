"""Documents as people read them. Text from hosts and models stays text."""
