"""The distributions of `SceneSampler`. Lengths are in diameters of the target object unless stated otherwise."""

from dataclasses import dataclass

from .distributions import Normal, Uniform, UniformInt


@dataclass(frozen=True)
class LayoutRandomization:
    """The parameters that differ between objects scattered on a table, in one layer in a bin, and in a pile."""

    large_distractor_probability: float
    same_object_probability: float
    """That a copy is of the subject's object rather than of a random target object."""
    random_orientation_probability: float
    """That an instance has a uniformly random orientation rather than a resting one."""
    subject_offset_scale: float
    """The subject's offset from the layout center, relative to that of the other instances."""
    min_camera_elevation: float
    """In radians above the table."""
    candidate_position_count: int
    """An instance takes the lowest of this many random positions."""
    is_dropped: bool
    """Whether instances rest and settle as after a drop, rather than as a person would put them down."""
    bin_probability: float
    """That walls enclose the instances."""
    plain_floor_probability: float
    occluder_probability: float
    lifted_subject_probability: float


@dataclass(frozen=True)
class SceneRandomization:
    """The distributions of scene contents, layout, camera and background."""

    # Camera.
    log_distance_beta: tuple[float, float] = (1.4, 1.6)
    """The beta distribution of the log distance within the object's distance range."""
    distance_jitter: Uniform = (0.95, 1.05)
    upright_camera_probability: float = 0.65
    upright_camera_roll: Normal = (0, 0.2)

    # Scattered scenes. The instance count and the layout radius grow with the radius of the visible region.
    scattered: LayoutRandomization = LayoutRandomization(
        large_distractor_probability=0.2,
        same_object_probability=0.2,
        random_orientation_probability=0.3,
        subject_offset_scale=0,
        min_camera_elevation=0.08,
        candidate_position_count=3,
        is_dropped=False,
        bin_probability=0,
        plain_floor_probability=0.15,
        occluder_probability=0.25,
        lifted_subject_probability=0.15,
    )
    scattered_base_count: int = 6
    scattered_count_per_radius: int = 8
    scattered_radius_margin: float = 0.6
    scattered_radius_fraction: Uniform = (0.6, 1)
    scattered_target_probability: float = 0.2

    # Scenes with one layer of objects.
    single_layer_probability: float = 0.25
    single_layer: LayoutRandomization = LayoutRandomization(
        large_distractor_probability=0,
        same_object_probability=0.3,
        random_orientation_probability=0,
        subject_offset_scale=0.7,
        min_camera_elevation=0.8,
        candidate_position_count=20,
        is_dropped=True,
        bin_probability=0.7,
        plain_floor_probability=0.7,
        occluder_probability=0,
        lifted_subject_probability=0,
    )
    single_layer_radius_fraction: Uniform = (0.5, 0.9)
    single_layer_density: Uniform = (0.3, 1.5)
    """Instances per square diameter."""
    max_single_layer_count: int = 14

    # Piled scenes.
    pile_probability: float = 0.25
    piled: LayoutRandomization = LayoutRandomization(
        large_distractor_probability=0,
        same_object_probability=0.8,
        random_orientation_probability=0.35,
        subject_offset_scale=0.5,
        min_camera_elevation=0.7,
        candidate_position_count=3,
        is_dropped=True,
        bin_probability=0.6,
        plain_floor_probability=0.6,
        occluder_probability=0.05,
        lifted_subject_probability=0,
    )
    piled_count: UniformInt = (6, 16)
    piled_radius: Uniform = (0.5, 1.2)
    dropped_target_probability: Uniform = (0.3, 1.5)
    """That an instance in a pile or a single layer is a target object."""

    # Piles of one object only.
    single_object_pile_radius: float = 0.22
    """Multiplied by the square root of the instance count."""
    single_object_pile_distance: Uniform = (3.2, 5)
    """In multiples of the pile's outer radius."""

    # Instances.
    distractor_log_scale: Normal = (-0.55, 0.35)
    distractor_axis_log_scale: Normal = (0, 0.35)
    large_distractor_scale: Uniform = (2, 4)
    flat_distractor_probability: float = 0.15
    flat_distractor_z_scale: float = 0.04
    stretched_copy_probability: float = 0.05
    stretched_subject_probability: float = 0.2
    size_matched_subject_probability: float = 0.6
    """That any other distractor at the center is a blob or an assembly with about the target's bounding box."""
    size_matched_log_scale: Normal = (0, 0.15)
    stretch_log_scale: Uniform = (0.25, 0.6)
    hard_negative_scale: Uniform = (1.12, 1.24)
    reject_probability: float = 0.25
    """That an instance of a target object is replaced by a reject mesh."""

    # Placement.
    offset_size_exponent: float = 0.7
    """An instance larger than the target is placed farther out, by its relative size to this power."""
    lifted_subject_height: Uniform = (0.1, 1.5)
    occluder_distance: Uniform = (0.7, 1.6)
    occluder_max_distance_fraction: float = 0.4
    """Of the distance from the subject to the camera."""
    occluder_max_size: float = 0.8
    occluder_lateral_offset: Normal = (0, 0.35)

    # Background. Pairs are (table, room).
    table_log_size: Uniform = (0.9, 3.3)
    table_thickness: float = 0.3
    table_offset_fraction: Uniform = (-0.4, 0.4)
    room_half_size: Uniform = (1.2, 4)
    """In multiples of the camera distance."""
    background_frequency_scale: tuple[float, float] = (2.5, 4)
    background_dropout_probability: float = 0.5
    dead_leaves_probability: float = 0.6
    """That the table and the room have fine detail, as a workbench does."""
    dead_leaves_log_texel_size: Uniform = (-4.3, -2.9)
    dead_leaves_texel_scale: tuple[float, float] = (1, 2)
    dead_leaves_weight: Uniform = (0.5, 2)
    """Clipped to 1."""
    color_only_log_frequency: Normal = (0.2, 0.4)

    plain_floor_max_texture_weight: float = 0.15
    low_contrast_floor_probability: float = 0.2
    """That a plain floor has nearly the subject's color."""
    low_contrast_log_gain: Normal = (0, 0.3)
    plain_floor_dropout_probability: float = 0.3

    # Colors of target objects whose color is unknown.
    uniform_color_probability: float = 0.3
    """That all objects have the subject's material."""
    recolor_probability: float = 0.15
    """That a mesh with colors is treated as one of unknown color."""
    mixed_color_probability: float = 0.15
    """That each instance has its own material."""

    # Distractors in the color of the target.
    color_match_probability: float = 0.08
    subject_color_match_probability: float = 0.5
    color_match_texture_scale: float = 0.3
