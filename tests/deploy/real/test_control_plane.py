"""The Kubernetes tree on a real API server, with its controllers and scheduler. The one node is
made up and has no kubelet, so pods are admitted and placed, but never started."""

import json
import shutil
import ssl
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.support.deployment import ROOT, checker, kubernetes_tree_with_every_option, run
from tests.support.servers import Server, free_port, make_certificate, until

pytestmark = pytest.mark.timeout(900)

TOKEN = "for-this-test"
RESOURCES = {"cpu": "32", "memory": "128Gi", "hugepages-1Gi": "8Gi", "pods": "100"}
NODE = [
    {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "lab1"},
        "status": {"capacity": RESOURCES, "allocatable": RESOURCES},
    },
    {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "tenstorrent.com"},
        "spec": {},
    },
    {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": "lab1"},
        "spec": {
            "driver": "tenstorrent.com",
            "nodeName": "lab1",
            "pool": {"name": "lab1", "generation": 1, "resourceSliceCount": 1},
            "devices": [
                {"name": board, "attributes": {"boardName": {"string": board}}}
                for board in ("n150", "n300", "p150")
            ],
        },
    },
]


def program(name):
    return Path(checker("kube-apiserver")).resolve().with_name(name)


class Etcd(Server):
    def command(self):
        url, peer = (f"http://{self.host}:{port}" for port in (self.port, free_port()))
        return [
            *(checker("etcd"), "--unsafe-no-fsync", f"--initial-cluster=default={peer}"),
            *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        ]


class ApiServer(Server):
    def __init__(self, etcd):
        super().__init__()
        self.etcd, self.url = etcd, f"https://{self.host}:{self.port}"
        self.certificate, self.key = make_certificate(self.folder)
        (self.folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
        self.kubeconfig = self.folder / "kubeconfig"
        authority = f"--certificate-authority={self.certificate}"
        self.kubectl("config", "set-cluster", "test", f"--server={self.url}", authority)
        self.kubectl("config", "set-credentials", "admin", f"--token={TOKEN}")
        context = ["--cluster=test", "--user=admin", "--namespace=ttbench"]
        self.kubectl("config", "set-context", "test", *context)
        self.kubectl("config", "use-context", "test")

    def command(self):
        return [
            program("kube-apiserver"),
            f"--etcd-servers=http://{self.etcd.host}:{self.etcd.port}",
            *(f"--bind-address={self.host}", f"--secure-port={self.port}"),
            *(f"--advertise-address={self.host}", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}"),
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self.key}",
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--token-auth-file=tokens", "--authorization-mode=RBAC"),
            "--disable-admission-plugins=TaintNodesByCondition",
        ]

    def answers(self):
        trust = ssl.create_default_context(cafile=self.certificate)
        return super().answers() and httpx.get(f"{self.url}/readyz", verify=trust).is_success

    def kubectl(self, *args, **options):
        files = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'cache'}"]
        return run(checker("kubectl"), *files, *args, **options)

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json"))["items"]


class Component(Server):
    def __init__(self, api, name, *flags):
        super().__init__()
        self.words = [program(name), f"--kubeconfig={api.kubeconfig}", *flags]

    def command(self):
        address = [f"--bind-address={self.host}", f"--secure-port={self.port}"]
        return [*self.words, *address, "--leader-elect=false"]


@pytest.fixture
def cluster():
    controllers = "deployment,replicaset,statefulset,serviceaccount,resource-claim-controller"
    with ExitStack() as servers:
        api = servers.enter_context(ApiServer(servers.enter_context(Etcd())))
        manager = Component(api, "kube-controller-manager", f"--controllers={controllers}")
        servers.enter_context(manager)
        servers.enter_context(Component(api, "kube-scheduler"))
        api.kubectl("create", "--filename=-", input="\n".join(map(json.dumps, NODE)))
        api.kubectl("create", "namespace", "ttbench")
        api.kubectl("create", "secret", "generic", "ttbench", "--from-literal=TTBENCH_LEASE_S=30")
        yield api


def await_placed(cluster, *apps):
    def placed():
        pods = [pod for pod in cluster.items("pods") if pod["spec"].get("nodeName")]
        names = sorted(pod["metadata"]["labels"]["app.kubernetes.io/name"] for pod in pods)
        return names == [f"ttbench-{app}" for app in apps]

    until(placed, f"pods for {apps}", 240, pause_s=1)


def allocated_boards(cluster):
    claims = cluster.items("resourceclaims")
    return [each["status"]["allocation"]["devices"]["results"][0]["device"] for each in claims]


def test_the_tree_applies_again_and_with_a_new_release(cluster, tmp_path):
    tree = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "tree")
    apply = ["apply", "--warnings-as-errors", "--kustomize", tree]
    assert cluster.kubectl(*apply).count(" created") == 4
    await_placed(cluster, "api", "api", "card-worker")
    assert len(allocated_boards(cluster)) == 1
    generations = [each["metadata"]["generation"] for each in cluster.items("deployments")]
    cluster.kubectl(*apply)
    assert [each["metadata"]["generation"] for each in cluster.items("deployments")] == generations
    file = tree / "kustomization.yaml"
    file.write_text(file.read_text().replace("newTag: ", "newTag: next-"))
    cluster.kubectl(*apply)
    pods = [each["spec"]["template"]["spec"] for each in cluster.items("deployments")]
    containers = [
        each for pod in pods for each in pod["containers"] + pod.get("initContainers", [])
    ]
    assert [":next-" in each["image"] for each in containers] == [True] * 3


def test_an_upgrade_as_the_manual_gives_it_brings_every_pod_back(cluster, tmp_path):
    tree = kubernetes_tree_with_every_option(tmp_path)
    apps = ["api", "api", "card-worker", "cpu-worker"]
    cluster.kubectl("apply", "--kustomize", tree)
    await_placed(cluster, *apps)
    ours = "deploy/ttbench-api", "deploy/ttbench-card-worker", "statefulset/ttbench-cpu-worker"
    cluster.kubectl("scale", "--replicas=0", *ours)
    cluster.kubectl("apply", "--kustomize", tree)
    wanted = cluster.items("deployments") + cluster.items("statefulsets")
    assert [each["spec"]["replicas"] for each in wanted] == [2, 1, 1]


def test_every_option_is_admitted_and_the_selector_picks_its_card(cluster, tmp_path):
    tree = kubernetes_tree_with_every_option(tmp_path)
    for _ in range(2):
        cluster.kubectl("apply", "--warnings-as-errors", "--kustomize", tree)
    await_placed(cluster, "api", "api", "card-worker", "cpu-worker")
    assert allocated_boards(cluster) == ["p150"]
    # A server that lacks a feature drops its field in silence.
    specs = [pod["spec"] for pod in cluster.items("pods") if "worker" in pod["metadata"]["name"]]
    kept = [(s["hostUsers"], s["containers"][0]["securityContext"]["procMount"]) for s in specs]
    assert kept == [(False, "Unmasked")] * 2
