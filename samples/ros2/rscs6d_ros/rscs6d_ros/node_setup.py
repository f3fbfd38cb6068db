"""Parameters and the life cycle, which both nodes have in common."""

from collections.abc import Callable
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.executors import Executor, ExternalShutdownException
from rclpy.node import Node
from rclpy.parameter import Parameter

from rscs6d import InputError, PoseEstimator, Rscs6dError, __version__


def declare_parameter(node: Node, name: str, default: Any) -> Any:
    """Declare a read-only parameter and return its value, which may be None if `default` is a `Parameter.Type`."""
    return node.declare_parameter(name, default, ParameterDescriptor(read_only=True)).value


def require_parameter(node: Node, name: str, parameter_type: Parameter.Type = Parameter.Type.STRING) -> Any:
    """Declare a read-only parameter without a default, and return its value."""
    value = declare_parameter(node, name, parameter_type)
    if value is None:
        raise InputError(f"The parameter {name} is not set. Set it in the parameter file, or pass -p {name}:=VALUE.")
    return value


def load_estimator(node: Node) -> PoseEstimator:
    """Create the estimator from the parameters `bundle`, `backend` and `min_score`."""
    estimator = PoseEstimator(
        declare_parameter(node, "bundle", "part.rscs6d"),
        backend=declare_parameter(node, "backend", "auto"),
        min_score=declare_parameter(node, "min_score", Parameter.Type.DOUBLE),
    )
    node.get_logger().info(f"rscs6d {__version__} runs bundle {estimator.bundle_id} on {estimator.backend}.")
    return estimator


def run_node(create_node: Callable[[], Node], create_executor: Callable[[], Executor]) -> None:
    """Spin a node until SIGINT or SIGTERM. An invalid configuration exits with status 1 and one line."""
    rclpy.init()
    try:
        rclpy.spin(create_node(), create_executor())
    except (KeyboardInterrupt, ExternalShutdownException):
        pass
    except (Rscs6dError, OSError, ParameterException) as error:
        raise SystemExit(f"error: {error}") from None
    finally:
        rclpy.try_shutdown()
