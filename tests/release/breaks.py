"""How today's answers and interfaces fail to keep a release's. Each function yields sentences."""

import json

_METHODS = ("get", "put", "post", "delete", "patch", "head", "options")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_RULES = ("pattern", "format", "multipleOf", "uniqueItems", "not")
# Lists leave out new values of these fields unless asked for them. `counts` is keyed by verdict.
_OPEN_SETS = ("unit", "kind", "backend", "verdict", "counts")
_POSITIONAL = ("positional_only", "positional_or_keyword")


def in_data(old, new, where=""):
    """Objects may gain keys. Nothing else may differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from in_data(value, new[key], f"{where}.{key}")
            else:
                yield f"{where}.{key} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{where} had {len(old)} items, and has {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from in_data(*pair, f"{where}[{index}]")
    elif old != new or type(old) is not type(new):
        yield f"{where} was {old!r:.200}, and is {new!r:.200}"


def in_commands(old, new):
    """Both are as `surface.commands` gives them."""
    for command, inputs in old.items():
        if command not in new:
            yield f"{command} is gone"
            continue
        yield from (f"{command} {name} is gone" for name in inputs if name not in new[command])
        for name, now in new[command].items():
            where, was = f"{command} {name}", inputs.get(name)
            if now.get("required") and not (was or {}).get("required"):
                yield f"{where} is newly required"
            if was is not None:
                yield from _in_input(was, now, where)


def _in_input(was, now, where):
    if was["value"] != now["value"]:
        yield f"{where} differs in whether it takes a value"
    if was.get("repeats") and not now.get("repeats"):
        yield f"{where} can no longer be repeated"
    if not was.get("required") and was.get("default") != now.get("default"):
        yield f"{where} has another default"
    if "choices" in now and not set(was.get("choices", [None])) <= set(now["choices"]):
        yield f"{where} has fewer choices"
    yield from _in_bounds(was, now, where, ["min"], ["max"])


def _in_bounds(was, now, where, lower, upper):
    for key in [*lower, *upper]:
        sign = 1 if key in lower else -1
        if key in now and (key not in was or sign * now[key] > sign * was[key]):
            yield f"{where} has a tighter {key}"


def in_python(old, new):
    """Both are as `surface.python_names` gives them."""
    for name, was in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        now = new[name]
        for base in set(was.get("bases", [])) - set(now.get("bases", [])):
            yield f"{name} is no longer a {base}"
        if "parameters" in was and "parameters" not in now:
            yield f"{name} can no longer be called as it was"
        elif "parameters" in was:
            yield from _in_signature(was["parameters"], now["parameters"], name)


def _in_signature(old, new, where):
    def key(parameter):  # what `*args` and `**kwargs` are called matters to nobody
        return parameter["kind"] if parameter["kind"].startswith("var_") else parameter["name"]

    before, after = ({key(each): each for each in side} for side in (old, new))
    places = [each["name"] for each in new if each["kind"] in _POSITIONAL]
    for place, (name, was) in enumerate(before.items()):
        if name not in after:
            yield f"{where} no longer takes {name}"
        elif was["kind"] in _POSITIONAL and places[place : place + 1] != [name]:
            yield f"{where} no longer takes {name} in place {place + 1}"
        elif after[name]["kind"] == "positional_only" != was["kind"]:
            yield f"{where} no longer takes {name} by name"
        elif "default" in was and was["default"] != after[name].get("default"):
            yield f"{where} has another default for {name}, or none"
    for name, now in after.items():
        if name not in before and "default" not in now and name != now["kind"]:
            yield f"{where} newly requires {name}"


def in_openapi(old, new):
    schemas = _Schemas(old, new)
    for path, item in old["paths"].items():
        for method in (each for each in _METHODS if each in item):
            where = f"{method.upper()} {path}"
            if (operation := new["paths"].get(path, {}).get(method)) is None:
                yield f"{where} is gone"
            else:
                yield from _in_operation(item[method], operation, schemas, where)


def _in_operation(old, new, schemas, where):
    if old.get("operationId") != new.get("operationId"):
        yield f"{where} has another operationId"
    ways_in = [each.get("security") or [{}] for each in (old, new)]
    if {} not in ways_in[1] and any(way not in ways_in[1] for way in ways_in[0]):
        yield f"{where} needs other credentials"

    before, after = (
        {f"{each['in']} {each['name']}": each for each in side.get("parameters", [])}
        | ({"body": side["requestBody"]} if "requestBody" in side else {})
        for side in (old, new)
    )
    for name, now in after.items():
        if now.get("required") and not before.get(name, {}).get("required"):
            yield f"{where} {name} is newly required"
    yield from _in_parts(before, after, schemas, where, request=True)
    yield from _in_parts(old["responses"], new["responses"], schemas, where, request=False)


def _in_parts(old, new, schemas, where, *, request):
    """Parameters, a body, responses, or the media types of one of those."""
    for name, was in old.items():
        here = f"{where} {name}"
        if name not in new:
            yield f"{here} is gone"
        elif "content" in was:
            now = new[name].get("content", {})
            yield from _in_parts(was["content"], now, schemas, here, request=request)
        else:
            yield from schemas.breaks(was.get("schema"), new[name].get("schema"), here, request)


class _Schemas:
    """A request must accept all that it did. A response must give all that it did, and nothing
    that a reader of the old one would refuse."""

    def __init__(self, old, new):
        self._old, self._new = old, new
        self._open = set()  # the pairs being compared, as a schema may refer to itself
        self._sound = set()  # those with no break, as most are met many times

    def breaks(self, old, new, where, request):
        pair = json.dumps([old, new, request, _is_open_set(where)])
        if pair in self._open or pair in self._sound:
            return []
        self._open.add(pair)
        found = list(self._in_unions(old, new, where, request))
        self._open.remove(pair)
        if not found:
            self._sound.add(pair)
        return found

    def _in_unions(self, old, new, where, request):
        before, after = _alternatives(old, self._old), _alternatives(new, self._new)
        if request and _default(before) is not None and _default(before) != _default(after):
            yield f"{where} has another default"
        for was in before:
            if was.get("type") == "null" and not request:
                continue  # no reader minds a field that is always there
            heirs = [
                now for now in after if _covers(now if request else was, was if request else now)
            ]
            found = [list(self._in_one(was, now, where, request)) for now in heirs]
            yield from min(found, key=len, default=[f"{where} is no longer {_type(was)}"])
        for now in [] if request else after:
            found = [
                list(self._in_one(was, now, where, request)) for was in before if _covers(was, now)
            ]
            if len(after) > 1 or not found:
                yield from min(found, key=len, default=[f"{where} may now be {_type(now)}"])

    def _in_one(self, was, now, where, request):
        yield from _in_enum(was, now, where, request)
        yield from _in_request(was, now, where) if request else _in_response(was, now, where)
        for name, field in was.get("properties", {}).items():
            if name in now.get("properties", {}):
                yield from self.breaks(field, now["properties"][name], f"{where}.{name}", request)
            else:
                yield f"{where}.{name} is gone"
        for key in ("items", "additionalProperties", "propertyNames"):
            parts = [side.get(key) for side in (was, now)]
            if False not in parts and any(isinstance(part, dict) for part in parts):
                if key == "propertyNames":
                    parts = [{"type": "string"} | (part or {}) for part in parts]
                yield from self.breaks(*parts, f"{where}[]", request)
        places = [side.get("prefixItems", []) for side in (was, now)]
        if len(places[0]) != len(places[1]):
            yield f"{where} has another number of items"
        for index, parts in enumerate(zip(*places, strict=False)):
            yield from self.breaks(*parts, f"{where}[{index}]", request)


def _alternatives(schema, document):
    """The schemas that a value may meet: each has one type or none, and no `$ref` at its top."""
    own = dict(schema) if isinstance(schema, dict) else {}
    if "const" in own:
        own["enum"] = [own.pop("const")]
    if "$ref" in own:
        target = document
        for step in own.pop("$ref").split("/")[1:]:
            target = target[step]
        choices = [target]
    elif "allOf" in own:
        choices = own.pop("allOf")
        assert len(choices) == 1, "an allOf of several schemas cannot be checked"
    elif isinstance(own.get("type"), list):
        choices = [{"type": name} for name in own.pop("type")]
    elif not (choices := own.pop("anyOf", None) or own.pop("oneOf", None)):
        return [own]
    return [each | own for choice in choices for each in _alternatives(choice, document)]


def _default(alternatives):
    return alternatives[0].get("default")


def _covers(wide, narrow):
    return "type" not in wide or wide["type"] == narrow.get("type")


def _type(schema):
    return schema.get("type", "anything")


def _is_open_set(where):
    return where.removesuffix("[]").rpartition(".")[2] in _OPEN_SETS


def _in_enum(was, now, where, request):
    before, after = was.get("enum"), now.get("enum")
    if before and after:
        yield from (f"{where} lost the value {each}" for each in before if each not in after)
    if request and after and not before:
        yield f"{where} takes only some values now"
    grew = before and (not after or any(each not in before for each in after))
    if grew and not request and not _is_open_set(where):
        yield f"{where} may now have a value that old clients refuse"


def _in_request(was, now, where):
    for name in set(now.get("required", [])) - set(was.get("required", [])):
        yield f"{where}.{name} is newly required"
    yield from _in_bounds(was, now, where, _LOWER_BOUNDS, _UPPER_BOUNDS)
    yield from (
        f"{where} has a new {key}" for key in _RULES if now.get(key, was.get(key)) != was.get(key)
    )
    if now.get("additionalProperties") is False and was.get("additionalProperties") is not False:
        yield f"{where} now refuses unknown keys"


def _in_response(was, now, where):
    for name in set(was.get("required", [])) - set(now.get("required", [])):
        yield f"{where}.{name} is now optional"
    if "format" in was and was["format"] != now.get("format"):
        yield f"{where} has another format"
    # Clients check what they read by the same bounds, as of a result's labels.
    for loosened in _in_bounds(now, was, where, _LOWER_BOUNDS, _UPPER_BOUNDS):
        yield loosened.replace("tighter", "looser")
