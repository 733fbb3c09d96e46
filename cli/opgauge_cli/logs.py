"""The log of a service or a worker: lines for a person, or JSON for a collector."""

import json
import logging
import os
from datetime import UTC, datetime

from opgauge.errors import OpgaugeError

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "asctime", "color_message"}
_OWN = ("opgauge_cli", "opgauge_runner", "opgauge_service")


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {key: value for key, value in record.__dict__.items() if key not in _STANDARD}
        traceback = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            head = {"time": time.isoformat(), "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(head | {"message": record.getMessage()} | fields | traceback, default=str)
        line = [f"{time.astimezone():%X}", record.getMessage(), *(f"{key}={value}" for key, value in fields.items())]
        return "\n".join([" ".join(line), *traceback.values()])


def start_logging(default_level: str) -> None:
    format = os.environ.get("OPGAUGE_LOG_FORMAT") or "text"
    level = os.environ.get("OPGAUGE_LOG_LEVEL") or ("info" if format == "json" else default_level)
    if format not in ("text", "json") or level.upper() not in ("DEBUG", "INFO", "WARNING", "ERROR"):
        raise OpgaugeError("OPGAUGE_LOG_FORMAT is text or json, and OPGAUGE_LOG_LEVEL debug, info, warning or error")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("dbos").addHandler(handler)  # or DBOS would add one of its own
    logging.getLogger("dbos").propagate = False
    for package in _OWN:
        logging.getLogger(package).setLevel(level.upper())
