import re
import shutil

import pytest
import yaml

from tests.support.deployment import LONGEST_STOP_S, ROOT, checker, run


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """The tree, built with every line that it offers in a comment."""
    tree = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("tree") / "tree")
    for file in (tree / "kustomization.yaml", tree / "base/card-worker.yaml"):
        file.write_text(re.sub(r"(?m)^( *)# ( *(?:- |\w+:))", r"\1\2", file.read_text()))
    built = tree.parent / "built.yaml"
    built.write_text(run(checker("kubectl"), "kustomize", tree))
    return built


def test_it_meets_the_schemas_of_kubernetes(manifest):
    shipped = manifest.with_name("shipped.yaml")
    shipped.write_text(run(checker("kubectl"), "kustomize", "deploy/kubernetes"))
    for option in ("ttbench-cpu-worker", "hugepages-1Gi", "boardName"):
        assert option in manifest.read_text() and option not in shipped.read_text()
    report = run(checker("kubernetes-validate"), "--strict", "-k", "1.34", shipped, manifest)
    documents = [each for f in (shipped, manifest) for each in yaml.safe_load_all(f.read_text())]
    assert report.count("INFO") == len(documents), report  # one with no schema is only a warning


@pytest.mark.parametrize("name", ["ttbench-card-worker", "ttbench-cpu-worker"])
def test_a_worker_has_a_host_name_and_time_to_stop(manifest, name):
    named = {each["metadata"]["name"]: each for each in yaml.safe_load_all(manifest.read_text())}
    pod = named[name]["spec"]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > LONGEST_STOP_S
    assert [each["name"] for each in pod["containers"][0]["env"]] == ["TTBENCH_HOST_NAME"]
    assert all(each["resourceClaimTemplateName"] in named for each in pod.get("resourceClaims", []))
