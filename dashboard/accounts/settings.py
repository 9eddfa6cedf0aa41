"""The settings of signing in and of browser security, which dashboard.settings takes over."""

AUTH_USER_MODEL = "accounts.User"
ACCOUNT_APPS: list[str] = []
ACCOUNT_MIDDLEWARE: list[str] = []
