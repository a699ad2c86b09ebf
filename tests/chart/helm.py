"""The real `helm`: rendering, and releases in a real API server."""

import base64
import functools
import json
import os
import shutil
import subprocess

import yaml

from tests.conftest import ROOT

CHART, EXAMPLES = ROOT / "charts/tollhouse", ROOT / "examples/kubernetes"
_GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "poddisruptionbudgets": "apis/policy/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    **dict.fromkeys(("configmaps", "secrets", "services", "serviceaccounts", "pods"), "api/v1"),
}


class Refused(Exception):
    pass


def helm(*arguments, values=None):
    given = ["--values=-"] if values is not None else []
    done = subprocess.run(
        ["helm", *map(str, arguments), *given], input=json.dumps(values), capture_output=True, text=True
    )
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


def example(name):
    return [f"--values={EXAMPLES / name}.yaml"] if name else []


def parent_chart(folder):
    """A copy, since resolving its dependency writes into it."""
    shutil.copytree(CHART, folder / CHART.relative_to(ROOT))
    copy = shutil.copytree(EXAMPLES / "parent-chart", folder / EXAMPLES.relative_to(ROOT) / "parent-chart")
    helm("dependency", "update", "--skip-refresh", copy)
    return copy


class Rendered:
    def __init__(self, text):
        self.text = text
        self.objects = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]

    def all(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def one(self, kind, name="t-tollhouse"):
        [found] = [each for each in self.all(kind) if each["metadata"]["name"] == name]
        return found

    @property
    def template(self):
        [workload] = self.all("Deployment", "StatefulSet")
        return workload["spec"]["template"]

    @property
    def containers(self):
        spec = self.template["spec"]
        return {each["name"]: each for each in [*(spec.get("initContainers") or []), *spec["containers"]]}

    def mounting(self, volume):
        return {
            name
            for name, container in self.containers.items()
            if any(mount["name"] == volume for mount in container.get("volumeMounts", []))
        }

    @property
    def config(self):
        return self.one("ConfigMap")["data"]["tollhouse.yaml"]


@functools.cache
def _rendered(arguments, values):
    return Rendered(helm("template", *arguments, values=json.loads(values)))


def render(name=None, *options, chart=CHART, release="t", **values):
    return _rendered((release, chart, *example(name), *options), json.dumps(values))


class Release:
    """One release, in a new namespace that enforces `restricted`."""

    def __init__(self, cluster, namespace, example_name=None, chart=CHART):
        self._api, self.namespace, self._source = cluster.admin, namespace, [chart, *example(example_name)]
        self._options = [
            *(f"--namespace={namespace}", f"--kube-apiserver={cluster.url}", "--kube-token=admin"),
            *(f"--kube-ca-file={cluster.ca}", f"--kubeconfig={os.devnull}"),
        ]
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def helm(self, *arguments, values=None):
        return helm(*arguments, *self._options, values=values)

    def install(self, **values):
        return self.helm("install", "t", *self._source, values=values)

    def upgrade(self, **values):
        return self.helm("upgrade", "t", *self._source, values=values)

    def _path(self, kind):
        return f"/{_GROUPS[kind]}/namespaces/{self.namespace}/{kind}"

    def list(self, kind):
        return self._api.get(self._path(kind)).raise_for_status().json()["items"]

    def everything(self):
        return {(kind, each["metadata"]["name"]) for kind in _GROUPS for each in self.list(kind)}

    def files(self, kind, name):
        data = self._api.get(f"{self._path(kind)}/{name}").raise_for_status().json()["data"]
        return {k: base64.b64decode(v).decode() if kind == "secrets" else v for k, v in data.items()}

    def add_secret(self, name, **data):
        body = {"metadata": {"name": name}, "stringData": data}
        self._api.post(self._path("secrets"), json=body).raise_for_status()

    def pod(self):
        """What a controller would make of the workload's template."""
        [workload] = self.list("deployments") + self.list("statefulsets")
        pod = workload["spec"]["template"]
        for claim in workload["spec"].get("volumeClaimTemplates", []):
            name = claim["metadata"]["name"]
            pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
        return pod | {"metadata": pod["metadata"] | {"name": "replica"}}

    def test_pod(self):
        return yaml.safe_load(self.helm("get", "hooks", "t"))

    def admit(self, pod):
        """Pod Security only warns about a Deployment, so the pod itself is offered."""
        answer = self._api.post(f"{self._path('pods')}?dryRun=All&fieldValidation=Strict", json=pod)
        if not answer.is_success:
            raise Refused(answer.json()["message"])
        return answer.json()
