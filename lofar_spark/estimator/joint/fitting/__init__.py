"""The additive logistic model: its terms, how they are fitted, and what they gain."""
