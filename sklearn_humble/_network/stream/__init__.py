"""All that only `partial_fit` needs. A `fit` never enters this folder."""
