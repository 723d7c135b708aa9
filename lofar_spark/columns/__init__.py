"""What each column is for, and how its values become labels, numbers or ID lists."""
