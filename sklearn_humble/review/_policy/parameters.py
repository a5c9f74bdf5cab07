"""Every number that shapes the queue's policy, with its meaning.

``examples/benchmarks/queue_ablation.py`` measures what the optional parts are worth.
"""

# Audits

# The chance that an answer is audited, unless the user gives another.
DEFAULT_AUDIT = 0.05
# The priorities of so many recent reviews are kept, for audits to draw theirs from.
N_PRIORITIES = 64
# Labels are overdue once so many were asked for, and none has come for so many rows and
# for so many times as long as the last ones took.
OVERDUE_LABELS = 30
OVERDUE_ROWS = 3000
OVERDUE_DELAYS = 3

# The recalibration (recalibration.py)

# Standard deviations of the Gaussian priors on the log of the inverse temperature, on
# each class's bias, and on each group's deviation from that bias.
SCALE_SD = 1.0
BIAS_SD = 0.4
GROUP_BIAS_SD = 0.3
# The same for the curve of all rows, and for each class's and each group's deviation.
CURVE_SD = 0.12
CLASS_CURVE_SD = 0.03
GROUP_CURVE_SD = 0.16
# The curve is linear between these log-odds of an error.
KNOTS = (-14, -11, -9, -7.5, -6, -5, -4, -3.25, -2.5, -2, -1.5, -1, -0.5, 0, 1, 3)
# The curve's prior is smooth over about this distance in log-odds.
CURVE_LENGTH_SCALE = 4
# A label of a lower probability than this is an outlier, and hardly moves the temperature.
OUTLIER = 1e-4

# The recalibration's memory (memory.py)

# The recalibration is fitted again after so many labels.
LABELS_PER_FIT = 25
# A label's weight in the temperature halves with so many later labels.
HALF_LIFE = 120
# Under a backlog the half-life shrinks with the share of the labels that come. That is
# judged on so many labels, and taken as at least this, so that the fit keeps some memory.
BACKLOG_LABELS = 1000
LOWEST_SHARE_DELIVERED = 0.25
# The curve has more parameters, so its half-life is this many times as long.
CURVE_HALF_LIVES = 10
# A label ages by the later labels of its own group, but at most this many times as slowly
# as by all later labels. Many groups would otherwise slow all learning.
SLOWEST_AGEING = 4
# So many labels are kept. Those of a small group or a rare class are kept for up to this
# many times as long as others.
MOST_LABELS = 4000
RARE_LIFE = 20
# The desk asks again about any label that contradicts a guess with a lower chance of error
# than this. So those rows show how often people slip.
SURE_ERROR = 0.2
# A label of another model's row has this weight, which so many of a model's own labels
# halve. At full weight, a new model is long held back for its predecessor's mistakes.
OTHER_MODELS_WEIGHT = 0.2
OWN_LABELS = 200

# A change of models (plan.py)

# So many models may route at once, each with its own recalibration.
MOST_MODELS = 4
# A new model's log-probabilities are rescaled if their median margin differs from its
# predecessor's by more than this factor. That is judged once it has scored so many rows.
LIKE_SCALE = 2.5
ROWS_FOR_A_SCALE = 30

# The controller (controller.py)

# The probabilities are trusted as much as audits among which so many errors are allowed.
PRIOR_ERRORS = 5
# Real errors come in clumps, so their count's standard error is taken as this many times
# that of independent ones.
DISPERSION = 1.3
# A debt is repaid over a horizon in which half as many errors are allowed as have been so
# far, within these bounds. A shorter one would turn the audits' noise into reviews.
SHORTEST_HORIZON = 60
LONGEST_HORIZON = 500
# The bounds of an aim, as shares of the limit's level. A young account may be far off, so
# it may aim lower, until it has allowed so many errors.
LOWEST_FIRST_AIM = 0.5
LOWEST_AIM = 0.73
HIGHEST_AIM = 1.15
MATURE_ERRORS = 200

# The thresholds (thresholds.py)

# Thresholds are set on at least so many of the latest rows, and again after so many rows.
WINDOW = 1000
ROWS_PER_PLAN = 32
# The threshold on a risk has a ceiling, which starts at the level. With a time constant of
# so many rows it moves towards this multiple of the threshold, and so gets past it.
RISING_ROWS = 3000
CEILING_HEADROOM = 1.1
# A limit has stopped the answers when it passes less than the first share of its rows,
# and until it passes the second.
STOPPED_BELOW = 0.02
STARTED_ABOVE = 0.1

# Bounds on the size of the state

MOST_GROUPS = 1000
# So many audit rates are each estimated alone. A further one joins the nearest.
MOST_STRATA = 8
