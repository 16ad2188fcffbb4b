import pytest
import yaml

from tests.support.deployment import LONGEST_STOP_S, checker, kubernetes_tree_with_every_option, run


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    tree = kubernetes_tree_with_every_option(tmp_path_factory.mktemp("tree"))
    built = tree.parent / "built.yaml"
    built.write_text(run(checker("kubectl"), "kustomize", tree))
    return built


def test_it_meets_the_schemas_of_kubernetes(manifest):
    shipped = manifest.with_name("shipped.yaml")
    shipped.write_text(run(checker("kubectl"), "kustomize", "deploy/kubernetes"))
    for option in ("ttbench-cpu-worker", "--commands", "Unconfined", "boardName"):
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


def test_as_shipped_a_card_gets_its_huge_pages_and_nothing_is_immutable():
    shipped = list(yaml.safe_load_all(run(checker("kubectl"), "kustomize", "deploy/kubernetes")))
    assert "Job" not in [each["kind"] for each in shipped]
    (deployment,) = [each for each in shipped if each["metadata"]["name"] == "ttbench-card-worker"]
    (worker,) = deployment["spec"]["template"]["spec"]["containers"]
    assert "hugepages-1Gi" in worker["resources"]["limits"]
    assert worker["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["SYS_NICE"]}
