"""Runs a pod in Podman, in the kubelet's order.

`podman kube play` knows neither native sidecars nor a ConfigMap that changes. A container's field that this
does not carry out fails the test, so that none is passed over.
"""

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

from tests.e2e.harness import wait_for
from tests.executors.cluster import quantity

# On loopback, and yet out of reach for what binds to 127.0.0.1.
ADDRESS = "127.0.0.2"
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_CARRIED_OUT = {
    *("name", "image", "command", "args", "env", "resources", "securityContext", "volumeMounts"),
    *("restartPolicy", "startupProbe", "readinessProbe", "livenessProbe", "lifecycle"),
}
_WITHOUT_EFFECT = {"imagePullPolicy", "ports", "terminationMessagePath", "terminationMessagePolicy"}
_numbers = itertools.count()


def _own_network():
    return f"/proc/{os.getpid()}/task/{threading.get_native_id()}/ns/net"


@contextlib.contextmanager
def private_network():
    """Moves this thread, and what it starts, to a network that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path(_own_network()).open() as before:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


def publish(link, files, mode=0o644):
    """As the kubelet and git-sync do: a new folder, a swapped link, and then the old folder goes."""
    new, old = link.with_name(f"..revision-{next(_numbers)}"), link.resolve()
    for name, text in files.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).write_text(text)
        (new / name).chmod(mode)
    link.with_name("..next").symlink_to(new.name)
    link.with_name("..next").replace(link)
    shutil.rmtree(old, ignore_errors=True)


class Pod:
    def __init__(self, engine, release, pod, folder, stand_ins):
        """`stand_ins` has Podman's arguments, ending with an image, for each image that is not to be had."""
        self._engine, self._release, self._stand_ins = engine, release, stand_ins
        self.spec, self._prefix = release.admit(pod)["spec"], f"pod{next(_numbers)}"
        self.folder, self._running = folder / self._prefix, {}
        self._group = self.spec["securityContext"].get("fsGroup")
        for volume in self.spec.get("volumes", []):
            path = self.folder / volume["name"]
            path.mkdir(parents=True)
            os.chown(path, 0, self._group or 0)
            path.chmod((0o770 if "persistentVolumeClaim" in volume else 0o777) | 0o2000 * bool(self._group))
        self.folder.mkdir(exist_ok=True)
        self.sync_volumes()

    def sync_volumes(self):
        for volume in self.spec.get("volumes", []):
            if source := volume.get("configMap"):
                files = self._release.files("configmaps", source["name"])
            elif source := volume.get("secret"):
                files = self._release.files("secrets", source["secretName"])
            else:
                continue
            files = {item["path"]: files[item["key"]] for item in source.get("items", [])} or files
            folder = self.folder / volume["name"]
            publish(folder / "..data", files, source["defaultMode"])
            for name in files:
                with contextlib.suppress(FileExistsError):
                    (folder / name).symlink_to(f"..data/{name}")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        names = [f"{self._prefix}-{name}" for name in self._running]
        subprocess.run([self._engine, "rm", "--force", "--time=0", "--ignore", *names], capture_output=True)
        for name, process in self._running.items():
            process.wait()
            if failure:
                print(f"--- {name}: {process.returncode}\n{self.output(name)[-4000:]}")

    def start(self):
        for container in self.spec.get("initContainers", []):
            process = self._start(container)
            if container.get("restartPolicy") == "Always":
                self._await(container, "startupProbe")
            else:
                assert process.wait() == 0, container["name"]
        for container in self.spec["containers"]:
            self._start(container)

    def await_ready(self):
        for container in self.lasting():
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                self._await(container, probe)

    def finish(self):
        """Runs a pod of one container to its end."""
        [container] = self.spec["containers"]
        return self._start(container).wait(), self.output(container["name"])

    def terminate(self):
        """Returns each container's exit status."""
        with ThreadPoolExecutor(len(self.spec["containers"])) as together:
            list(together.map(self._stop, self.spec["containers"]))
        for sidecar in reversed(self._sidecars()):
            self._stop(sidecar)
        return {each["name"]: self._running[each["name"]].wait() for each in self.lasting()}

    def exec(self, name, *command):
        argv = [self._engine, "--log-level=error", "exec", f"{self._prefix}-{name}", *command]
        return subprocess.run(argv, capture_output=True, text=True)

    def output(self, name):
        return (self.folder / f"{name}.output").read_text()

    def resident_bytes(self, name):
        return psutil.Process(int((self.folder / f"{name}.pid").read_text())).memory_info().rss

    def log_file(self, name):
        """In the format that a node keeps, and a collector reads."""
        return self.folder / f"{name}.log"

    def passes(self, container, probe):
        if "exec" in container[probe]:
            return self.exec(container["name"], *container[probe]["exec"]["command"]).returncode == 0
        with contextlib.suppress(httpx.TransportError):
            url = "http://{}:{port}{path}".format(ADDRESS, **container[probe]["httpGet"])
            return httpx.get(url, verify=False, trust_env=False).is_success

    def _sidecars(self):
        return [each for each in self.spec.get("initContainers", []) if "restartPolicy" in each]

    def lasting(self):
        return [*self._sidecars(), *self.spec["containers"]]

    def _await(self, container, probe):
        def passes():
            assert self._running[container["name"]].poll() is None, f"{container['name']} has exited"
            return probe not in container or self.passes(container, probe) or time.sleep(0.5)

        wait_for(passes, f"the {probe} of {container['name']}", 90)

    def _stop(self, container):
        hook = container.get("lifecycle", {}).get("preStop", {})
        time.sleep(hook.get("sleep", {}).get("seconds", 0))
        if "exec" in hook:
            assert self.exec(container["name"], *hook["exec"]["command"]).returncode == 0
        grace = f"--time={self.spec['terminationGracePeriodSeconds']}"
        subprocess.run([self._engine, "stop", grace, f"{self._prefix}-{container['name']}"], check=True)

    def _value(self, variable):
        if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
            return self._release.files("secrets", secret["name"])[secret["key"]]
        return variable["value"]

    def _security(self, container):
        given = dict(container["securityContext"])
        assert (self.spec["securityContext"] | given)["seccompProfile"] == {"type": "RuntimeDefault"}
        assert given.keys() - {"seccompProfile", "runAsNonRoot", "runAsGroup"} == {
            *("runAsUser", "readOnlyRootFilesystem", "allowPrivilegeEscalation", "capabilities")
        }
        return [
            f"--user={given['runAsUser']}:{given.get('runAsGroup', 0)}",
            f"--read-only={given['readOnlyRootFilesystem']}",
            *(f"--cap-drop={name}" for name in given["capabilities"]["drop"]),
            *["--security-opt=no-new-privileges"] * (not given["allowPrivilegeEscalation"]),
            *[f"--group-add={self._group}"] * bool(self._group),
            # Podman's own comforts, which a cluster does not give.
            *("--read-only-tmpfs=false", "--passwd=false"),
        ]

    def _start(self, container):
        assert not container.keys() - _CARRIED_OUT - _WITHOUT_EFFECT
        name, limits = container["name"], container["resources"]["limits"]
        env = {each["name"]: self._value(each) for each in container.get("env", [])}

        def expand(text):
            return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)

        cores = int(limits["cpu"][:-1]) / 1000 if limits["cpu"].endswith("m") else limits["cpu"]
        argv = [
            *(self._engine, "--log-level=error", "run", "--pull=never", f"--name={self._prefix}-{name}"),
            *("--log-driver=k8s-file", f"--log-opt=path={self.log_file(name)}"),
            *(f"--network=ns:{_own_network()}", f"--memory={quantity(limits['memory'])}", f"--cpus={cores}"),
            *(f"--add-host={each['metadata']['name']}:{ADDRESS}" for each in self._release.list("services")),
            *(f"--env={key}={value}" for key, value in env.items()),
            f"--pidfile={self.folder / name}.pid",
            *self._security(container),
        ]
        for mount in container.get("volumeMounts", []):
            assert mount.keys() <= {"name", "mountPath", "readOnly", "subPath"}
            mode = "ro" if mount.get("readOnly") else "rw"
            source = (self.folder / mount["name"] / mount.get("subPath", "")).resolve()
            argv.append(f"--volume={source}:{mount['mountPath']}:{mode}")
        if "command" in container:
            argv.append(f"--entrypoint={json.dumps([*map(expand, container['command'])])}")
        argv += self._stand_ins.get(container["image"].split(":")[0], [container["image"]])
        with (self.folder / f"{name}.output").open("w") as output:
            argv += map(expand, container.get("args", []))
            process = self._running[name] = subprocess.Popen(argv, stdout=output, stderr=output)
        started = self.folder / f"{name}.pid"
        wait_for(lambda: started.exists() or process.poll() is not None, f"{name} to start")
        return process
