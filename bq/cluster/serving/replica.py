"""What all of bq's replicas do: listen on their node's address only, and call each other through restarts."""

import asyncio
from typing import Any

import ray
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayActorError, RayTaskError
from ray.serve._private import replica
from ray.serve.exceptions import DeploymentUnavailableError, ReplicaUnavailableError

RETRY_SECONDS = (0.0, 0.2, 1.0, 3.0)
LOST = RayActorError, ReplicaUnavailableError, DeploymentUnavailableError


class LostError(Exception):
    """No replica lived to answer."""


def listen_on_node_address() -> None:
    """After its constructor, each replica opens a gRPC port on every interface, for which Serve has no setting."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    vars(replica)["add_port_to_grpc_server"] = lambda server, _: add_port_to_grpc_server(server, address)


async def call(method: Any, *arguments: Any) -> Any:
    """Call another deployment. Summarizing changes nothing, so a call whose replica dies can be made again."""
    for pause in RETRY_SECONDS:
        await asyncio.sleep(pause)
        response = method.remote(*arguments)
        try:
            return await response
        except asyncio.CancelledError:
            response.cancel()
            raise
        except RayTaskError as error:
            raise error.cause from error
        except LOST:
            continue
    raise LostError
