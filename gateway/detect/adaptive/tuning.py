"""The detector's tuned constants, with their reasons. `python -m bench.detection ablation` measures the rules.

Lengths are in blocks (see blocks.py), and "sd" is a channel's standard deviation in training.
"""

from gateway.durations import DAY, MINUTE

# Blocks
LONGEST_BLOCK = MINUTE  # machines change little in less, and a mean is cheaper to judge than its readings
MOST_READINGS = 12  # in a block, so that a large fault is raised soon at any rate
FEWEST_BLOCKS = 512  # that training must give, or blocks are made shorter

# Expectation
LAGS = (3, 24)  # of the moving averages that stand beside each block; `fit` may stretch both
MODES = 4  # that `fit` finds at most, since more did no better. A device may add half as many again.
ROWS_PER_FEATURE = 6  # that each mode needs in training
TAILS = 8.0  # degrees of freedom of Student's t; few, so that the spread soon widens where little is known
RIDGE = 1e-4  # sd², below which no relation is trusted
WINDOW = 32  # blocks that are kept and learned from together; also the weight of the pooled covariance in a mode's
NOVEL = 1.2  # times the usual squared distance from the modes, beyond which running is new and is learned
BLIND = 4.0  # the same; here the spread has doubled, so the device counts as learning
FAR = 1.5  # sd from every mode, as a root mean square, at which new running is a mode of its own
SISTERS = 0.5  # sd; machines of one type differ by less, so more is a fault and never an offset

# Control charts
SCALES = (4, 16, 64, 256, 1024)  # of the level charts. Noise takes the middle one, and offsets settle in the last.
NARROWEST = 1.25  # a spread that is more than this many times narrower than usual adds no more weight
CLIP = 4.0  # times its usual size is the most that one block counts for in an average
CLEAR_STEP = 0.25  # sd; a step this large matters on any channel. It is not clipped, and a smaller jump is ignored.
TRIVIAL = 0.15  # sd within a mode; a smaller difference raises nothing
SIGMAS = 5.8  # the limit for white noise, in its standard deviations; about one false alarm in a million readings
WANDERING = 1.3  # times the spread of white noise, beyond which a residual is not white and needs these margins:
# Times a chart's peak in health. The fewer blocks a statistic rests on, the further beyond its past it goes.
MARGINS = {"level": 2.5, "noise": 3.0, "surprise": 1.6, "residual": 6.0, "jump": 3.0}
CAUTION = 8.0  # a limit is twice as far out if the history is only this many times as long as the chart's average
ISOLATED = 4.0  # times the largest change beside it is a jump; natural changes build up and die away
OUTSIDE = 0.1  # of its range in training, by which a channel must stay outside that range to be named
MATURE = 7 * DAY  # a shorter history has not seen the machine's week, so wandering channels get more room

# Isolation
MOST_FAULTY = 4  # channels that are blamed at once, and never more than half; with more, the process is
AUDIT = (2.0, 3)  # times its first limit that a channel must be from the fitted model, for so many windows in a row
ALIKE = 0.8  # the share of one sensor's evidence that another must explain for the two to be named together

# Alarm states
PATIENCE = (8, 16, 128)  # an alarm clears after a 16th of its age without its fault: at least 8 blocks, at most 128
OTHER_RUNNING = 2.25  # times their own spreads between two modes, beyond which one cannot vouch for the other
WORSE = 4.0  # times its first size, at which a fault is raised again
HYSTERESIS = 1.5  # times its old limit is that of a slow chart whose alarm has passed by itself, if channels wander
NEW_MODE = (DAY, 15 * MINUTE)  # with less history than the first, a process alarm that lasts the second is a new mode

# Accepted changes
DEPENDENCE = 4.0  # the variance expected of an accepted change with the running, over the square of its size
SURE = 0.25  # of a residual's usual size; a correction with less doubt excuses nothing, and learns no more
MISFIT = 0.1  # of a correction's own standard deviation over all running, which is excused for good
