import traceback

import pytest
from rich.pretty import pretty_repr

from limbo.config.errors import ConfigFileError
from limbo.config.load import load_config

SECRET = "hunter2"
URL = f"https://hooks.example.com/{SECRET}"


def receiver(*lines, type="webhook"):
    return f"alerts:\n  receivers:\n  - name: ops\n    type: {type}\n" + "".join(f"    {line}\n" for line in lines)


def test_variables_are_expanded_once_and_trimmed(load, monkeypatch):
    monkeypatch.setenv("HOOK_HOST", "hooks.example.com\n")
    monkeypatch.setenv("HOOK_KEY", "a: ${HOOK_HOST} #b")
    monkeypatch.delenv("HOOK_PATH", raising=False)
    lines = "url: https://${HOOK_HOST}/${HOOK_PATH:-limbo}", "secret: ${HOOK_KEY}", "headers:", "  X-A: $${b} $c"

    [hook] = load(receiver(*lines)).alerts.receivers

    assert (hook.url, hook.secret) == ("https://hooks.example.com/limbo", "a: ${HOOK_HOST} #b")
    assert hook.headers == {"X-A": "${b} $c"}


def test_an_empty_variable_does_not_silently_turn_signing_off(load, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "")
    with pytest.raises(ConfigFileError, match=r":6: alerts.receivers\[0\].secret: the environment variable HOOK_KEY"):
        load(receiver(f"url: {URL}", "secret: ${HOOK_KEY}"))


def test_a_command_that_sends_nothing_needs_no_variables(load):
    config = load("exclude: [secrets]\n" + receiver("url: ${NOT_SET_ANYWHERE}"), alerts=False)
    assert (config.exclude, config.alerts.receivers) == (("secrets",), ())


def test_printing_a_config_shows_no_secret(load):
    config = load(receiver(f"url: {URL}", f"secret: {SECRET}", f"headers: {{Authorization: {SECRET}}}"))
    for shown in (repr(config), str(config), pretty_repr(config)):
        assert "ops" in shown
        assert SECRET not in shown


MISTAKES = {
    "url: is missing": receiver(f"secret: {SECRET}"),
    "url: is not an HTTP URL": receiver(f"url: hooks.example.com/{SECRET}"),
    "is not an HTTP URL": receiver(f"url: https://user:{SECRET}/"),
    "is not an Apprise URL": receiver(f"url: {SECRET}", type="apprise"),
    "routing_key: is missing": receiver(f"url: {URL}", type="pagerduty"),
    "routing_key: is only for": receiver(f"url: {URL}", f"routing_key: {SECRET}"),
    "secret: is only for": receiver(f"url: {URL}", f"secret: {SECRET}", type="alertmanager"),
    "headers: are not sent": receiver(f"url: {URL}", f"headers: {{A: {SECRET}}}", type="apprise"),
    "flood_limit: is not for `type: webhook`": receiver(f"url: {URL}", "flood_limit: 10"),
    "flood_window: is not for": receiver(f"url: {URL}", "flood_window: 1h", type="alertmanager"),
    "flood_limit: .* is not a whole number": receiver(f"routing_key: {SECRET}", "flood_limit: -1", type="pagerduty"),
    "must be 1 minute to 1 day": receiver(f"routing_key: {SECRET}", "flood_window: 10", type="pagerduty"),
    "HTTP does not allow": receiver(f"url: {URL}", f"headers: {{Bearer {SECRET}: x}}"),
    "has no value": receiver(f"url: {URL}", f"headers: {{Authorization:{SECRET}}}"),
    "line break": receiver(f"url: {URL}", f'headers: {{A: "{SECRET}\\r\\nB: c"}}'),
    "no-break space": receiver(f"url: {URL}", f"headers: {{A: Bearer\u00a0{SECRET}}}"),
    "in ASCII": receiver(f"url: {URL}", f"headers: {{A: {SECRET}é}}"),
    "malformed variable": receiver(f"url: {URL}${{"),
    "type: this value is not allowed": receiver(type=SECRET),
    "Put a space after the colon": receiver(f"url:{URL}: x"),
    "must be keys with values": f"alerts:\n  receivers:\n  - {URL}",
    "no receiver is called that": f"alerts:\n  routes:\n  - receivers: {URL}",
    "Close the quote": receiver(f'url: "{URL}'),
    "has no complete anchor": receiver(f"secret: *{SECRET}"),
    "tags are not supported": receiver(f"secret: !{SECRET}"),
    "not valid YAML": receiver(f"secret: {SECRET}: x"),
    "is not UTF-8": receiver(f"secret: {SECRET}é").encode("latin-1"),
}


@pytest.mark.parametrize("problem", MISTAKES)
def test_a_mistake_in_a_receiver_is_explained_without_its_secrets(load, problem):
    with pytest.raises(ConfigFileError, match=problem) as caught:
        load(MISTAKES[problem])

    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)


@pytest.mark.parametrize("url", ["slak://T0/B0/s3cr3t", "slack://T0/B0/s3cr3t!"])
def test_a_thorough_load_finds_a_url_that_apprise_cannot_use(tmp_path, caplog, url):
    path, text = (
        tmp_path / "limbo.yaml",
        "alerts:\n  receivers:\n    - name: chat\n      type: apprise\n      url: {}\n",
    )
    path.write_text(text.format("slack://T0/B0/s3cr3t"))
    assert load_config(path, thorough=True).alerts.receivers

    path.write_text(text.format(url))
    with pytest.raises(ConfigFileError, match=r"5: alerts.receivers\[0\].url: is not a URL that Apprise") as raised:
        load_config(path, thorough=True)

    assert "s3cr3t" not in str(raised.value) + caplog.text
