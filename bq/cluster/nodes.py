"""The nodes of a running Ray: what they have, what more the cluster may launch, and whether they reach storage."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bq.cluster.resources import Machine, Placement
from bq.config.section import parse_yaml
from bq.console import say
from bq.errors import BqError
from bq.storage import Location, probe, write_text

NODE_TYPES = "BQ_NODE_TYPES"
MAX_NODES = 1000
OWN_DISKS = {"btrfs", "ext3", "ext4", "overlay", "tmpfs", "xfs", "zfs"}
ADVICE = "use s3://BUCKET/PATH, or a folder that every node mounts"


def cluster_machine(private: bool = False) -> Machine:
    """What the cluster has or may launch, or before Ray has started, what this machine has."""
    if not ray.is_initialized():
        return Machine.local()
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    head = next((resources for resources in alive if "node:__internal_head__" in resources), alive[0])
    more = [] if private else [{"memory": head.get("memory", 0)} | resources for resources in launchable()]
    return Machine.of([_node(each) for each in ([head, *more] if more else alive)], bool(more))


def _node(resources: dict[str, float]) -> Machine:
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Machine(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), int(memory))


def launchable() -> list[dict[str, float]]:
    """Ray has no call for an autoscaler's limits. `ray up` leaves them in a file on the head, and KubeRay nowhere."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    config: dict[str, Any] = parse_yaml(file.read_bytes(), str(file)) if file.is_file() else {}
    if given := os.environ.get(NODE_TYPES):
        config = {"available_node_types": parse_yaml(given, NODE_TYPES)}
    try:
        kinds = config.get("available_node_types", {}).values()
        most = min(config.get("max_workers", MAX_NODES), MAX_NODES)
        nodes = [
            {name: float(amount) for name, amount in kind["resources"].items()}
            for kind in kinds
            for _ in range(min(most, kind.get("max_workers", most)))
        ]
    except AttributeError, KeyError, TypeError, ValueError:
        example = "{gpu: {max_workers: 6, resources: {CPU: 8, GPU: 1}}}"
        raise BqError(f"{NODE_TYPES if given else file} does not give node types like {example}") from None
    return sorted(nodes, key=lambda resources: -resources.get("GPU", 0))[:most]


def announce_wait(placement: Placement) -> None:
    kind, each = ("GPU", placement.gpus) if placement.gpus else ("CPU", placement.cpus)
    needed, present = each * placement.workers * placement.concurrent, ray.cluster_resources().get(kind, 0)
    if needed > present + 0.01:
        say(f"cluster: {needed:g} {kind}s are needed and {present:g} are up; waiting for the autoscaler")


def require_shared(folder: Location, machine: Machine) -> None:
    """Have every node read a new file in the folder, and write one."""
    if machine.autoscaling and isinstance(folder, Path) and _file_system(folder) in OWN_DISKS:
        raise BqError(f"{folder} is on this node's own disk, and the cluster launches other nodes; {ADVICE}")
    marker = folder / f".probe-{uuid4().hex}"
    write_text(marker, "")
    try:
        task: Any = ray.remote(num_cpus=0, max_retries=0)(probe)
        answers = {
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(marker): node
            for node in ray.nodes()
            if node["Alive"]
        }
        for answer, node in answers.items():
            with suppress(RayError):  # the node has gone meanwhile
                try:
                    ray.get(answer)
                except RayTaskError as error:
                    advice = ADVICE if isinstance(folder, Path) else "give every node the endpoint and credentials"
                    address = node["NodeManagerAddress"]
                    raise BqError(f"the node {address} cannot use {folder} ({error.cause}); {advice}") from None
    finally:
        marker.unlink(missing_ok=True)


def _file_system(folder: Path) -> str:
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype


def beside_driver() -> NodeAffinitySchedulingStrategy:
    """For what must outlive a worker node."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
