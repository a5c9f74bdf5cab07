"""Rules turn probabilities into answers and abstentions. They never see X or an estimator.

`limits` reads what the user asks for, `scored` holds the held-out rows, and `thresholds`
chooses the `cuts` from both, by way of `average`, `budget` and `guarantee`.
"""
