"""A selection in plain sentences, alike on the terminal and on the page."""
