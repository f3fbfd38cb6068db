"""Rendering of a run's objects as a labeled test set in the BOP layout."""

from collections.abc import Iterator

import msgspec

from rscs6d_runtime.atomic_io import PathLike, require_new_path
from rscs6d_runtime.errors import InputError
from rscs6d_runtime.progress import ProgressCallback, ignore_progress
from rscs6d_scenes.datasets.bop import read_split
from rscs6d_scenes.datasets.bop_writer import write_dataset
from rscs6d_scenes.rendering.synthetic_views import SyntheticViewSource

from .rng_streams import RngStream
from .runs.storage import load_run
from .validation import MIN_TARGET_VISIBILITY, render_labeled_frames

DEFAULT_FRAME_COUNT = 100
MAX_FRAME_COUNT = 100_000


class RenderedDataset(msgspec.Struct, frozen=True):
    """The result of `render_dataset`.

    Attributes:
        dataset: The dataset's root directory.
        frame_count: The number of RGB-D frames.
        instance_count: The number of labeled poses.
        target_count: The number of those that are at least 70% visible, which `evaluate` must find.
    """

    dataset: str
    frame_count: int
    instance_count: int
    target_count: int


def render_dataset(
    run: PathLike,
    *,
    output: PathLike,
    frames: int = DEFAULT_FRAME_COUNT,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> RenderedDataset:
    """Render a labeled BOP test set of a run's objects, from random scenes that training has not used.

    Args:
        run: A finished run.
        output: The dataset's root directory, which must not exist.
        frames: The number of 640×480 RGB-D frames.
        seed: The seed of the scenes.
        progress: Called with a description and the completed fraction.
    """
    if not 1 <= frames <= MAX_FRAME_COUNT:
        raise InputError(f"frames must be from 1 to {MAX_FRAME_COUNT}, got {frames}.")
    if seed < 0:
        raise InputError(f"seed must be >= 0, got {seed}.")
    require_new_path(output)
    report_progress = progress or ignore_progress
    loaded_run = load_run(run)

    def iterate_seeds() -> Iterator[tuple[int, int, int]]:
        for index in range(frames):
            report_progress("Rendering", index / frames)
            yield seed, index, RngStream.DATASET_RENDERING

    source = SyntheticViewSource(loaded_run.target_objects, loaded_run.reject_meshes)
    write_dataset(
        output,
        meshes={target.info.id: target.mesh for target in source.objects},
        symmetries={target.info.id: target.info.symmetry for target in source.objects},
        labeled_frames=render_labeled_frames(source, iterate_seeds()),
        min_target_visibility=MIN_TARGET_VISIBILITY,
    )
    instances = [instance for image in read_split(output) for instance in image.instances or ()]
    return RenderedDataset(str(output), frames, len(instances), sum(instance.is_target for instance in instances))
