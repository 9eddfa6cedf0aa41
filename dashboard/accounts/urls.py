from django.conf import settings
from django.urls import path, re_path

from dashboard.accounts.views import log, own, people, sign_in

urlpatterns = [
    path("login", sign_in.login, name="login"),
    path("logout", sign_in.logout, name="logout"),
    path("link/<str:secret>", sign_in.link, name="sign-in-link"),
    path("account", own.account, name="account"),
    path("tokens", own.token_list, name="tokens"),
    path("tokens/<int:id>/revoke", own.revoke, name="token-revoke"),
    path("users", people.user_list, name="users"),
    path("users/<int:id>", people.user_page, name="user"),
    path("audit", log.entry_list, name="audit"),
    path("audit/<int:id>", log.entry_page, name="audit-entry"),
    re_path(r"^audit\.(?P<format>csv|jsonl)$", log.export, name="audit-export"),
]

if settings.LIMBO_OIDC_ISSUER:
    from dashboard.accounts import adapters

    # allauth reverses these names.
    urlpatterns += [
        re_path(r"^(?P<provider_id>sso)/login$", adapters.start, name="openid_connect_login"),
        re_path(r"^(?P<provider_id>sso)/callback$", adapters.callback, name="openid_connect_callback"),
    ]
