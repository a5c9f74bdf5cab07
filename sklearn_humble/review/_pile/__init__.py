"""The parts of the labelling job, in the order in which to read them.

labels        which rows are copies, and what people have said of each
sources       where the guesses for the other rows come from
training      fitting the user's model on the labels so far
trust         how a service's guesses and a model's probabilities are combined
error_model   each guess's chance of being wrong, which steers the job
certificate   the random sample that bounds the wrong guesses
plan          which rows to ask for: rounds of learning, and then the certificate's
stored        the job at the queue's desk, where a team works on it
snapshot      the job's progress as bytes, for that storage
arguments     checks of what users pass to a job
"""
