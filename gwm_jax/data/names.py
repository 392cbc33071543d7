"""What a column's name says of it."""

import re
from typing import NamedTuple

_SECONDS = {
    **dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosec", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "usec", "usecs", "micros", "microseconds", "utime"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_STAMP = {"timestamp", "timestamps", "stamp", "datetime", "utime"}
_TIME = {"time", "times", "t", "ts", "clock", "elapsed", "uptime", "runtime", "walltime", "epoch"}
_TIME |= {"sec", "secs", "seconds", "millis", "micros", "nanos"}
_TRUTH = re.compile(r"\b(gt|true|truth|groundtruth)\b")
_COUNTER = re.compile(r"(.* )?(index|idx|id|step|seq|frame)|unnamed.*")
_WEAR = {"battery", "batt", "bat", "vbat", "soc", "voltage", "charge", "fuel", "odometer"}
_WEAR |= {"counter", "count", "tick", "ticks", "iteration", "sample", "row", "temperature", "temp"}
_PLACE = {"x", "y", "z", "px", "py", "pz", "pos", "position", "qpos", "distance", "range", "ranges"}
_PLACE |= {"lat", "lon", "latitude", "longitude", "easting", "northing", "altitude", "height"}
_ANGLE = {"angle", "heading", "theta", "θ", "phi", "psi", "yaw", "pitch", "roll", "direction"}


class Names(NamedTuple):
    """What a file called its numbers, so that another file can be read to match."""

    obs: tuple[str, ...] = ()  # each column, if the observation is columns of a table
    action: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # for which the actions 0, 1, ... stand
    time_unit: float | None = None  # in seconds, if the clock's name gave it
    chosen: tuple[str, ...] = ()  # the roles whose columns the user named


def words(name: str) -> list[str]:
    """ "header.stampNs" has header, stamp and ns."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_truth(name: str) -> bool:
    return bool(_TRUTH.search(" ".join(words(name))))


def is_counter(name: str) -> bool:
    return name.startswith("_") or bool(_COUNTER.fullmatch(" ".join(words(name))))


def is_clock(name: str) -> bool:
    """Whether it can be nothing else, as "timestamp_ns" and "%time" cannot."""
    rest = set(words(name)) - _SECONDS.keys()
    return bool(rest & _STAMP) or rest == {"time"}


def may_be_clock(name: str) -> bool:
    """As "sim_time" is, and "time_to_collision" is not."""
    own = words(name)
    return not is_counter(name) and bool(set(own) & (_TIME | _STAMP)) and not own[-1].isdecimal()


def time_unit(name: str) -> float | None:
    """In seconds."""
    return next((_SECONDS[word] for word in words(name)[::-1] if word in _SECONDS), None)


def is_wear(name: str) -> bool:
    """Whether it names something that runs up or down as time passes."""
    return bool(set(words(name)) & (_WEAR | _TIME))


def is_angle(name: str) -> bool:
    return bool(set(words(name)) & _ANGLE)


def is_place(name: str) -> bool:
    return bool(set(words(name)) & _PLACE) and not is_angle(name)
