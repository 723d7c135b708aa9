"""What we add to LO-FAR: background rows, fractional counts and the learning curve."""
