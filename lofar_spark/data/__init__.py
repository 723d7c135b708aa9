"""From logs to ID lists: sources, column roles, the sample and the feeders."""
