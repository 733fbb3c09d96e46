"""Why a request is turned down. The API words these as problem objects, the dashboard as pages."""

from opgauge.errors import OpgaugeError


class RequestError(OpgaugeError):
    status: int


class Unauthenticated(RequestError):
    status = 401


class Forbidden(RequestError):
    status = 403


class NotFound(RequestError):
    status = 404


class Conflict(RequestError):
    status = 409


class Invalid(RequestError):
    status = 422


class WrongProtocol(RequestError):
    status = 400
