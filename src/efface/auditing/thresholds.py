"""Every threshold on which a verdict turns, with its reason. Scores are in percent, and leakage in points."""

# The limit of a fit, and of a scrubber's audit, unless the caller gives one. About 2,000 rows can show it.
DEFAULT_LIMIT = 5.0

# Each interval holds with this probability, for all the adversaries at once.
CONFIDENCE = 0.95

# The tests of all classes, task labels and subgroups share this rate, so that adding some raises no more alarms.
FALSE_ALARM_RATE = 0.01

# Adversaries learn little from rows that cannot show this much leakage, whatever the limit. Such rows pass
# only with a certificate. One class of many has far fewer rows, and gets more room.
MAX_RESOLUTION, MAX_CLASS_RESOLUTION = 10.0, 25.0

# Some rows are always easier to read than the average. A subgroup counts only if it is read almost perfectly.
WHOLLY_EXPOSED = 90.0

# Such a subgroup is significant from about this many independent rows. A pass says that a smaller one may exist.
SMALLEST_SEEN_SUBGROUP = 40

# Rows that an eraser leaves unmerged can be recognised, so they are judged alone. They are the part of the
# rows that carries the leak, and get this multiple of the limit.
UNMERGED_LIMIT_FACTOR = 2.0

# Real data repeats a few rows. Beyond this share, rows that the eraser was fitted on can hide a leak.
MAX_FITTED_SHARE = 0.1

# If this share of the rows is identical, they hide the attribute only because they carry nothing.
MAX_IDENTICAL_SHARE = 0.9
