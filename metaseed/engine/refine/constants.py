"""The constants that the local searches share. Work is in rough nanoseconds of one core."""

# Over-relaxation moves a centre this many times the way to its mean. Any factor below 2 still
# lowers the SSE, and in fewer iterations.
OVER_RELAXATION = 1.6
# `refine.tiles` keeps no Hamerly bounds or dual variables for a longer step to invalidate.
TILE_OVER_RELAXATION = 1.85

# Relative gains in SSE below which a descent has converged. One with surplus centres only has to
# show which of them are the least useful.
TOLERANCE, COARSE_TOLERANCE = 1e-4, 3e-4
# A descent is abandoned if this many more iterations like its last would not reach the best SSE.
LOOKAHEAD = 4

MOST_RELOCATED = 5  # centres in one perturbation: the breathing depth of Fritzke (2020)
PATIENCE = 8  # rejected perturbations of a single centre that a candidate outlasts, in all
# Scores for splitting are divided by u ** noise, and losses by removal multiplied, with u uniform,
# so that a rejected perturbation is not repeated.
SPLIT_NOISE, REMOVAL_NOISE = 0.2, 0.06
# A new centre starts this share of the way from the old one to a point, and so bisects the cluster.
BISECTION_STEP = 0.05
TAIL_PROBABILITY = 0.25  # that it starts on the point instead, and so splits off a tail

LONGEST_CALL = 2e7  # work in one kernel call, between looks at the clock and at Ctrl-C
CALL_WORK = 20_000  # of the Python around one kernel call
