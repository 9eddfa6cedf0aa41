"""Chromium, a real Limbo under a URL prefix, and a real OpenID provider on loopback."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import oidc_provider_mock
import pytest
import requests
from playwright.sync_api import expect

from tests.support.server import Limbo

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def provider():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        with oidc_provider_mock.run_server_in_thread() as server:
            yield f"http://localhost:{server.server_port}"


@pytest.fixture(scope="module")
def limbo(plane, provider):
    sso = {"ISSUER": provider, "CLIENT_ID": "limbo", "CLIENT_SECRET": "only the provider knows", "NAME": "Example ID"}
    sso |= {"VIEWER_GROUPS": "staff", "OPERATOR_GROUPS": "oncall", "ADMIN_GROUPS": "sre"}
    env = {f"LIMBO_OIDC_{name}": value for name, value in sso.items()}
    config = {"exclude": ["*"], "teams": [{"name": "shop", "namespaces": ["shop-*"], "groups": ["shopkeepers"]}]}
    with Limbo(plane, config=config, env=env, prefix="/limbo", wait=False) as limbo:
        yield limbo


@pytest.fixture
def at_provider(limbo, new_page):
    """A new browser that asked for the account page, and has been sent on to the provider."""

    def go():
        page = new_page()
        page.route(re.compile("^https:"), lambda route: route.abort())  # the provider's page links a CDN's style
        page.goto(f"{limbo.url}/account")
        page.get_by_role("link", name="Continue with Example ID").click()
        page.wait_for_url(re.compile("/oauth2/authorize"))
        return page

    return go


@pytest.fixture
def sign_in(limbo, provider, at_provider):
    def sign_in(subject, **claims):
        requests.put(f"{provider}/users/{subject}", json=claims, timeout=60).raise_for_status()
        page = at_provider()
        page.get_by_placeholder("sub").fill(subject)
        page.get_by_role("button", name="Authorize").click()
        page.wait_for_url(re.compile(f"^{limbo.url}"))
        return page

    return sign_in


def test_groups_give_a_role_and_teams_and_are_read_again_at_each_sign_in(limbo, sign_in):
    first = sign_in("1", preferred_username="ada", groups=["oncall", "shopkeepers"])
    assert first.url == f"{limbo.url}/account"
    expect(first.locator("main")).to_contain_text(re.compile(r"sso:ada.*Operator.*shop-\*", re.DOTALL))
    first.goto(f"{limbo.url}/tokens")
    first.get_by_label("Name", exact=True).fill("ci")
    first.get_by_role("button", name="Create token").click()
    expect(first.locator("#new-token")).to_contain_text("limbo_")  # the page may be only partly parsed
    token = re.search(r"limbo_[\w-]+", first.locator("#new-token").inner_text())[0]
    assert limbo.request("GET", "/audit", token=token).status_code == 200

    second = sign_in("1", preferred_username="ada", groups=["staff"])
    expect(second.locator("main")).to_contain_text(re.compile("Viewer.*Nothing", re.DOTALL))

    third = sign_in("1", preferred_username="ada", groups=[])
    expect(third.get_by_role("alert")).to_contain_text("no group that has a role")
    first.goto(f"{limbo.url}/account")
    assert "/login" in first.url
    assert limbo.request("GET", "/audit", token=token).status_code == 401


def test_a_login_with_no_mapped_group_gets_nothing_and_is_audited(limbo, sign_in):
    page = sign_in("2", preferred_username="guest", groups=["shopkeepers"])

    expect(page.get_by_role("alert")).to_contain_text("no group that has a role")
    page.goto(f"{limbo.url}/account")
    assert "/login" in page.url
    assert [entry["action"] for entry in limbo.items("/audit", q="sso:guest")] == ["session.refused"]


def test_claiming_a_local_admin_s_name_and_address_does_not_make_one_that_admin(limbo, sign_in):
    limbo.token("admin", "root@example.com")
    name = {"preferred_username": "root@example.com", "email": "root@example.com", "email_verified": True}

    page = sign_in("3", groups=["staff"], **name)

    expect(page.locator("h1")).to_have_text("sso:root@example.com")
    assert page.goto(f"{limbo.url}/users").status == 403
    logged = [json.loads(line)["audit"] for line in limbo.log().splitlines() if line.startswith('{"audit"')]
    assert ("session.signed-in", "sso:root@example.com") in [(entry["action"], entry["actor"]) for entry in logged]
    assert "only the provider knows" not in limbo.log()


def test_a_sign_in_that_is_denied_at_the_provider_says_so(limbo, at_provider):
    page = at_provider()
    asked = parse_qs(urlsplit(page.url).query)
    assert (asked["code_challenge_method"], asked["redirect_uri"]) == (["S256"], [f"{limbo.url}/sso/callback"])

    page.get_by_role("button", name="Deny").click()

    expect(page.get_by_role("alert")).to_contain_text("cancelled", timeout=60_000)


def test_a_callback_works_only_in_the_browser_that_started_the_sign_in(limbo):
    asker, other = requests.Session(), requests.Session()
    question = asker.get(f"{limbo.url}/sso/login", params={"next": "//example.invalid"}, allow_redirects=False)
    question = question.headers["Location"]
    requests.put(question.replace(question[question.index("/oauth2") :], "/users/4"), json={"groups": ["sre"]})
    answer = requests.post(question, {"sub": "4"}, allow_redirects=False).headers["Location"]

    assert other.get(answer, allow_redirects=False).status_code == 401
    assert asker.get(answer, allow_redirects=False).headers["Location"] == "/limbo/"
    assert asker.get(answer, allow_redirects=False).status_code == 401
    assert asker.get(f"{limbo.url}/audit.csv", allow_redirects=False).text.startswith('"id","at","action"')
