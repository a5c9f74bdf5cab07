"""What every estimator shares: decisions, saving and progress."""
