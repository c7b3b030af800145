"""Expected errors, which are reported to the user without a traceback."""


class AmeanError(Exception):
    """A problem whose message names the cause and, where there is one, the fix."""


class ConfigError(AmeanError):
    """A setting has a wrong key, type or range."""


class DataError(AmeanError):
    """An input file or directory is missing, unreadable or ambiguous."""


class DivergedError(AmeanError):
    """A loss or a weight stopped being finite."""


class JobDiedError(AmeanError):
    """A job's process ended before the job did, for example in an out-of-memory kill."""


class RunNotFoundError(AmeanError):
    """The MLflow store has no run or registered model of that name."""


class TrainingStopped(Exception):
    """A callback ended a run early on purpose, as pruning does."""
