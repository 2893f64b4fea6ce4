"""An error of our own. Each protocol writes it in its own shape."""


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.message = message if message.startswith("[toolmend]") else f"[toolmend] {message}"


def over_limit(what: str) -> ApiError:
    return ApiError(502, "upstream_limit", f"The backend's reply is over a limit: {what}.")


def broken(how: str) -> ApiError:
    return ApiError(502, "upstream_broken", f"The backend's reply {how}.")
