"""Reads a preflight's question: a target, a pasted command, or manifests."""

import json
import re
from dataclasses import replace

from pydantic import BaseModel, Field

from dashboard.common.errors import HttpError
from dashboard.findings.queries.filters import Text
from limbo.config.safe_yaml import MIB
from limbo.diagnosis.core.installers import TargetError, target_forms
from limbo.preflight.targets.parse import Cascade, Target, parse_target
from limbo.records import GroupKind

MAX_BYTES = 2 * MIB
TOO_LARGE = f"The manifests exceed the limit of {MAX_BYTES // MIB} MiB. Use `limbo preflight -f` for larger ones."

Upload = tuple[str, bytes]  # a file's name and content

_COMMANDS = {
    r"(?:kubectl|k|oc)\s+delete\s+|limbo\s+preflight\s+": "",
    r"helm\s+(?:uninstall|delete)\s+": "helm:",
}
# The flags that have a field of their own.
_FIELDS = {"namespace": "-n|--namespace", "cascade": "--cascade", "cluster": "--context|--kube-context"}
# These change how the client waits and reports, but not what is deleted.
_IGNORED = re.compile(r"\s(?:--(?:wait|ignore-not-found|dry-run)(?:=\S+)?|(?:--timeout|--output|-o)[\s=]+\S+)(?!\S)")
# The engine's errors are written for the command line.
_FLAGS_IN_ERRORS = {
    r"a label selector \(-l\) or manifests \(-f\)": "or `-l SELECTOR` as the target, or use manifests",
    r"add -n (\S+)\.$": r"set the namespace to \1.",
    r"(?<!\S)(mean|or) -n ": r"\1 namespace ",
}


class Question(BaseModel):
    cluster: Text = Field("", description="The cluster's name. Optional if there is only one.")
    target: Text = Field(
        "",
        description=f"`KIND/NAME` (one or several), {target_forms()}, `-l SELECTOR` or a kubectl command.",
    )
    manifests: str = Field("", description=f"Instead of a target: YAML or JSON, up to {MAX_BYTES // MIB} MiB.")
    namespace: Text = Field("", description="The target's namespace. Defaults to `default`.")
    cascade: Cascade = Field(Cascade.BACKGROUND, description="The same as `kubectl delete --cascade`.")

    def without_command(self) -> "Question":
        """Return the question with a pasted command reduced to its target, and its flags moved to their fields."""
        text, values = f" {self.target.removeprefix('$')}", {}
        for field, flags in _FIELDS.items():
            if found := re.search(rf"\s(?:{flags})[\s=]+(\S+)", text):
                text, values[field] = text.replace(found[0], ""), found[1].strip("'\"")
        text = _IGNORED.sub("", text).strip()
        for command, prefix in _COMMANDS.items():
            text = re.sub(f"^(?:{command})", prefix, text)
        if values.get("cascade", self.cascade) not in list(Cascade):
            raise TargetError(f"The cascade must be one of {', '.join(Cascade)}.")
        return Question.model_validate(dict(self) | values | {"target": text})

    def parse(self, upload: Upload | None = None) -> Target:
        """Return the target of a question `without_command`."""
        manifests = _sources(self.manifests, upload)
        text, *selector = re.split(r"(?:^|\s)(?:-l|--selector)[\s=]+", self.target, maxsplit=1)
        words = [word for word in text.split() if word != "--all"]
        if flag := next((word for word in words if word.startswith("-")), None):
            advice = "Paste the file under “Or use manifests”" if flag in ("-f", "--filename") else "Remove it"
            raise TargetError(f"Limbo cannot simulate `{flag}` in the target. {advice}.")
        if "--all" not in text.split() or selector:
            return parse_target(
                words, selector[0].strip("'\" ") if selector else None, manifests, self.namespace or None
            )
        if len(words) != 1 or "/" in words[0]:
            raise TargetError("`--all` needs a kind and no names, as in: `pvc --all`.")
        # The parser has no syntax for the empty selector, which matches everything.
        target = parse_target(words, "any", manifests, self.namespace or "default")
        return replace(target, description=f"{words[0]} --all", selector={"matchExpressions": []})


def _sources(manifests: str, upload: Upload | None) -> list[Upload]:
    pasted = ("the manifests", manifests.encode(errors="replace")) if manifests.strip() else None
    sources = [source for source in (pasted, upload) if source]
    if sum(len(data) for _, data in sources) > MAX_BYTES:
        raise HttpError(413, TOO_LARGE)
    return sources


def names_only(manifests: str, upload: Upload | None) -> tuple[str, str]:
    """Return a description of the manifests, and equivalent ones that have only each object's kind and name."""
    target = parse_target((), manifests=_sources(manifests, upload))
    objects = [
        {
            "apiVersion": f"{kind.group}/v1".lstrip("/"),
            "kind": kind.kind,
            "metadata": {"namespace": name.namespace, "name": name.name},
        }
        for name in target.names
        if isinstance(kind := name.kind, GroupKind)
    ]
    return target.description, json.dumps(objects, separators=(",", ":"))


def in_field_terms(error: TargetError) -> str:
    """Return the error's message, with the question's fields in place of command-line flags."""
    message = str(error)
    for flags, fields in _FLAGS_IN_ERRORS.items():
        message = re.sub(flags, fields, message)
    return message
