"""The numerics of the humble network, in NumPy and SciPy alone.

To predict, `predictor` sends rows through the `layers`. To train, `recipe` chooses the
batch size and the like, `start` makes the networks and their rows, and `train` runs the
epochs. An epoch is a `stack` of networks that steps through its `batches`, with the
gradient of `loss` and the update of `adam`. `stream` does the same for `partial_fit`.

Shapes: M networks, of which S are stepped as one stack, B rows in a batch, K classes.
"""
