"""The parts of the labelling job: its certificate, and the sources of its guesses."""
