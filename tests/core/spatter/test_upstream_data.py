"""Agreement with what Spatter itself did, where its suites and recorded runs are at hand."""

import json

from tests.support.needs import shared_file
from tests.support.spatter_input import invoke
from ttbench.errors import InvalidInput
from ttbench.spatter.workload import PATTERN_KEYS, Workload


def outcome(record, path):
    words = record.get("args", [])
    if "json" in record:
        path.write_text(json.dumps(record["json"]))
        words = [*words, "-f", path]
    try:
        suite = invoke(*words).suite
    except InvalidInput:
        return None
    found = []
    for case in suite.cases:
        fields = vars(Workload.from_config(case.config, suite.blobs))
        patterns = {key: fields[key].tolist() for key in PATTERN_KEYS}
        found.append(fields | patterns | {"bytes": case.bytes})
    return found


def test_every_binding_record_agrees(tmp_path):
    records = json.loads(shared_file("spatter/oracle.json").read_text())
    binding = [record for record in records if "quirk" not in record]
    assert binding
    for record in binding:
        assert outcome(record, tmp_path / "suite.json") == record.get("expect"), record["id"]


def test_every_standard_suite_loads_without_a_warning():
    paths = sorted(shared_file("spatter/suites").rglob("*.json"))
    assert paths
    for path in paths:
        suite = invoke("-f", path).suite
        assert (len(suite.cases), suite.warnings) == (len(json.loads(path.read_text())), [])
