"""Errors: our own, which each protocol writes in its shape, and the backend's."""

from typing import Literal

from msgspec import Struct

from repair.internal import MARK

# The statuses with which a server rejects a request. A template that raises gives a 500, or on
# mlx-lm a 404.
REJECTIONS = (400, 404, 422, 500)
BUSY = (429, 503)


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.message = message if message.startswith(MARK) else f"{MARK} {message}"


class RelayedError(ApiError):
    """An error of the backend's, which keeps its words and gets no mark of ours."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, "The backend failed.")
        self.message = message or self.message


class WindowFull(ApiError):
    """The prompt does not fit. `in_a_stream` says how a client that asked for a stream is told."""

    def __init__(
        self,
        message: str,
        in_a_stream: Literal["by status", "as an event", "as a finished reply"] = "by status",
    ) -> None:
        super().__init__(400, "context_length_exceeded", message)
        self.in_a_stream = in_a_stream


class BackendError(Struct, frozen=True):
    """What an error body or event said. An event has the status 200.

    One that is not fatal is only the reason why a reply was halted, and comes with that reply.
    """

    message: str
    kinds: tuple[str, ...] = ()
    status: int = 200
    is_fatal: bool = True
    param: str = ""

    @property
    def text(self) -> str:
        """The message's start and the `param`, which is what patterns for errors are tried on."""
        words = self.message[:2000]
        return f"{words}\nparam: {self.param}" if self.param else words


def relayed(error: BackendError) -> ApiError:
    """For an error that cannot go out as it came. Clients act on its words and code, which stay."""
    code = next((kind for kind in reversed(error.kinds) if not kind.isdigit()), "upstream_error")
    return RelayedError(error.status if error.status >= 400 else 502, code, error.message)


def over_limit(what: str) -> ApiError:
    return ApiError(502, "upstream_limit", f"The backend's reply is over a limit: {what}.")


def broken(how: str) -> ApiError:
    return ApiError(502, "upstream_broken", f"The backend's reply {how}.")
