"""The exception that pages and the API share."""


class HttpError(Exception):
    """An HTTP status and a message. It is not django-ninja's, because pages must work without importing that."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(status_code, message)
        self.status_code, self.message = status_code, message

    def __str__(self) -> str:
        return self.message
