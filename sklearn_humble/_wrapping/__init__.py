"""What only wrappers need: nesting, the cross-fit, fit parameters and outside scores."""
