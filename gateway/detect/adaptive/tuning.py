"""Every tuned constant of the detector, with its reason. `python -m bench.detection ablation` varies them.

Lengths are in blocks (see blocks.py). "sd" is a channel's standard deviation in training.
"""

# Blocks
LONGEST_BLOCK = 60.0  # seconds; machines change little in less, and means are cheaper to judge than readings
MOST_READINGS = 8  # in a block, so that a large fault is raised soon at any rate
FEWEST_BLOCKS = 512  # that training must give, or blocks are made shorter

# Expectation
LAGS = (3, 24)  # of the moving averages that stand beside each block; `fit` may stretch both
MODES = 4  # that `fit` finds at most; more did no better. A device may add half as many again.
ROWS_PER_FEATURE = 6  # that each mode needs in training
TAILS = 8.0  # degrees of freedom of Student's t; few, so that the spread soon widens where little is known
PRIOR_ROWS = 30.0  # of the pooled covariance, added to each mode's so that a rare mode is not too narrow
RIDGE = 1e-4  # variance, in sd², below which no relation is trusted
WINDOW = 32  # blocks that are kept, and learned from together
NOVEL = 1.4  # times the usual distance from the modes; beyond it a window is learned
BLIND = 4.0  # the same; here the spread has doubled, so the device counts as learning
SETTLED = 1024  # blocks in a mode, after which a device's offsets stay as they are

# Control charts
SCALES = (4, 16, 64, 256, 1024)  # of the moving averages of the residual; the others use the first two
CLIP = 4.0  # times its usual size is the most that one block counts for in an average
SIGMAS = 5.8  # the limit for white noise, in its standard deviations; about one false alarm in ten million
MARGIN = 2.3  # times a chart's peak in health is its limit
SURPRISE_MARGIN = 1.2  # the same for the surprise, which is a mean over all channels and so has lighter tails
CAUTION = 8.0  # a limit is doubled if the history is only this many times as long as its average
TRIVIAL = 0.1  # sd within a mode; a smaller difference raises nothing
ISOLATED = 4.0  # times the largest change beside it is a jump; natural changes build up and die away
OUTSIDE = 0.25  # of its range in training, by which a channel must stay outside that range to be named
SENSITIVITY = {"low": 1.5, "normal": 1.0, "high": 0.8}  # factors on the limits

# Isolation
ALIKE = 0.8  # the share of one sensor's evidence that another must explain for the two to be named together

# Alarm states
PATIENCE = (8, 8, 128)  # an alarm clears after an eighth of its age without the fault: at least 8 blocks, at most 128
OTHER_RUNNING = 1.25  # sd between two modes, as a root mean square, beyond which one cannot vouch for the other
WORSE = 4.0  # times its first size, at which a fault is raised again
YOUNG = 86_400.0  # seconds; a shorter history of wandering channels has not seen all that the machine does

# Runs of missing or repeated values
SPARE_READINGS = 7  # beyond twice the longest healthy run, before an alarm; as many good readings clear it

CAP = 1.5
CLIP_SD = 0.25
SURPRISE_SCALE = 8
NOVEL_PEAKS = 1.4
RESIDUAL_MARGIN = 4.0
JUMP_MARGIN = 3.0
TRIAL = 3
NEW_MODE_AFTER = 900.0
LAM = 1.0
CR = 0.01
WITHIN = 1.0
NOISE_MARGIN = 3.0
GATED = 5
WANDER = 1.3
UP = 0.65
WS = 2
WK = 1.0
JP = 0.5
JS = 0
BS = 2.3
BRIEF = 64
MARGINAL = 0
GEN = 1
MATURE = 7 * 86400.0
OFF = ()
NF = 0.55
JR = 0
JC = 0.5
JM = 0.25
NC = 16.0
NS = 64
NL = 0.75
FB = 1.0
FN = 16
FM = 1.0
RS = 0
NW = 0
JQ = 0.3
NT = 1
SP = 1.5
LO = 1.0
PW = 1.0
TF = 6.0
NK = 0.7
