"""Why a request is turned down. The API words these as problem objects, the dashboard as pages."""

from opgauge.errors import OpgaugeError


class Refusal(OpgaugeError):
    status: int


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Invalid(Refusal):
    status = 422


class WrongProtocol(Refusal):
    status = 400
