"""The procedure that produces the base weights."""

from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from joblib import Parallel, delayed

from rscs6d_models.refinement.depth_refiner import DepthRefiner
from rscs6d_runtime.atomic_io import PathLike, replace_atomically
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_runtime.system import get_core_count

from ..base_weights import get_refiner_tensors
from ..rng_streams import RngStream
from .contour_training import train_contour_networks
from .pose_network_training import train_pose_networks
from .pose_samples import collect_pose_samples, concatenate_samples
from .verifier_training import train_verifier


class PretrainingSize(NamedTuple):
    """The numbers of procedural parts. The defaults are those of the shipped weights."""

    contour_part_count: int = 150
    group_count: int = 54
    """The verifier's parts are generated in groups, and the parts of one group share their scenes."""
    parts_per_group: int = 50
    sharp_group_count: int = 40
    """The groups after this many have additionally smoothed depth."""
    pose_network_part_count: int = 32
    steps_per_part: int = 100


def pretrain_base_weights(
    output: PathLike,
    size: PretrainingSize = PretrainingSize(),  # noqa: B008  (It is immutable.)
    seed: int = 0,
    report_progress: ProgressCallback = ignore_progress,
) -> None:
    """Train the refiner's networks, the detector and the locator on the CPU, and write them to the file `output`."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        refiner = DepthRefiner(1, has_verifier=True)
    assert refiner.verifier is not None

    rng = np.random.default_rng((seed, 0, RngStream.PRETRAINING_CROPS))
    train_contour_networks(refiner, size.contour_part_count, rng, report_progress)

    rngs = [np.random.default_rng((seed, index, RngStream.PRETRAINING_POSES)) for index in range(size.group_count)]
    jobs = (
        delayed(collect_pose_samples)(refiner, size.parts_per_group, rng, index >= size.sharp_group_count)
        for index, rng in enumerate(rngs)
    )
    groups = []
    for group in Parallel(min(get_core_count(), size.group_count), return_as="generator")(jobs):
        groups.append(group)
        report_progress("Refining poses of procedural parts", len(groups) / size.group_count)

    rng = np.random.default_rng((seed, 0, RngStream.PRETRAINING_STEP))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)  # For dropout.
        train_verifier(refiner.verifier, concatenate_samples(groups), rng, report_progress)
    tensors = train_pose_networks(size.pose_network_part_count, size.steps_per_part, seed, report_progress)
    with replace_atomically(output) as temporary_path:
        safetensors.torch.save_file(tensors | get_refiner_tensors(refiner), temporary_path)
