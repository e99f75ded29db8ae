"""Stand-ins for GPU tools and for engines that need a GPU. All that they say is synthetic."""
