"""Faint features, which the sample cannot show, are judged on the rows of the whole source."""
