"""Random CAD-like parts, on which the object-independent networks are pretrained.

A part is about 1 unit long, and any axis of symmetry is a coordinate axis. The numbers in this module are the ranges of
its dimensions in that unit.
"""

import numpy as np
from manifold3d import CrossSection, Manifold

from .mesh import Mesh

CIRCLE_SEGMENT_COUNT = 24
HOLE_SEGMENT_COUNT = 12
TOOTH_COUNTS = (6, 8, 10, 12, 15, 20)
BOLT_COUNTS = (2, 3, 4, 5, 6, 8)
PRINT_PROBABILITY = 0.45
"""That a part with vertex colors has fine detail, as a package does."""
PRINT_EDGE_LENGTH = 0.025
COLOR_EDGE_LENGTH = 0.05
"""The faces of a part with and without a print are subdivided to these edge lengths."""
MIN_VOLUME = 1e-3


def generate_part(rng: np.random.Generator, diameter: float, has_colors: bool) -> Mesh:
    """Generate a plate, bracket, shaft, housing or free-form part of `diameter` meters."""
    generators = (_generate_plate, _generate_bracket, _generate_shaft, _generate_housing, _generate_free_form)
    generator = generators[rng.integers(len(generators))]
    solid = Manifold()
    while solid.volume() < MIN_VOLUME:
        solid = max(generator(rng).decompose(), key=Manifold.volume, default=solid)

    vertices, faces = _convert_to_arrays(solid)
    scale = diameter / Mesh(vertices, faces).diameter
    arrays = {"simplified_vertices": vertices * scale, "simplified_faces": faces}
    if has_colors:
        has_print = rng.random() < PRINT_PROBABILITY
        edge_length = PRINT_EDGE_LENGTH if has_print else COLOR_EDGE_LENGTH
        vertices, faces = _convert_to_arrays(solid.refine_to_length(edge_length))
        colors = _generate_vertex_colors(rng, vertices)
        arrays["colors"] = _add_print(rng, vertices, colors) if has_print else colors
    return Mesh.from_arrays({"vertices": vertices * scale, "faces": faces, **arrays})


def _convert_to_arrays(solid: Manifold) -> tuple[np.ndarray, np.ndarray]:
    mesh = solid.to_mesh()
    return np.array(mesh.vert_properties[:, :3], float), np.array(mesh.tri_verts, int)


def _generate_vertex_colors(rng: np.random.Generator, vertices: np.ndarray) -> np.ndarray:
    """Color the regions in which random plane waves exceed a threshold. With no region, the color is nearly uniform."""
    colors = np.tile(rng.uniform(0.05, 0.95, 3), (len(vertices), 1))
    for _ in range(rng.integers(5)):
        waves = np.sin(vertices @ rng.normal(0, rng.uniform(3, 14), (3, 3)) + rng.uniform(0, 2 * np.pi, 3)).sum(axis=1)
        colors[waves > rng.uniform(0.3, 2)] = rng.uniform(0.05, 0.95, 3)
    return np.clip(colors + rng.normal(0, 0.02, (len(vertices), 1)), 0, 1)


def _add_print(rng: np.random.Generator, vertices: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Paint axis-aligned boxes, in which a random fraction of the vertices has a second color, as text does."""
    colors = colors.copy()
    for _ in range(rng.integers(4, 20)):
        is_inside = (np.abs(vertices - rng.choice(vertices)) < rng.uniform(0.03, 0.3, 3)).all(axis=1)
        is_foreground = rng.random(is_inside.sum()) < rng.uniform(-0.3, 0.5)
        colors[is_inside] = np.where(is_foreground[:, None], rng.random(3) ** 2, rng.random(3) ** 0.5)
    return colors


def _generate_outline(rng: np.random.Generator) -> CrossSection:
    """Generate a disc, a gear, a convex polygon or a union of rectangles."""
    choice = rng.random()
    if choice < 0.15:
        return CrossSection.circle(0.5, rng.choice([CIRCLE_SEGMENT_COUNT, CIRCLE_SEGMENT_COUNT, 6]))
    if choice < 0.22:
        tooth_count = rng.choice(TOOTH_COUNTS)
        tooth = CrossSection.square((1, 1.3 / tooth_count), True)
        teeth = (tooth.rotate(angle) for angle in np.arange(tooth_count) * 360 / tooth_count)
        return sum(teeth, CrossSection.circle(rng.uniform(0.3, 0.45), CIRCLE_SEGMENT_COUNT))
    width = rng.uniform(0.2, 1)
    if choice < 0.4:
        return CrossSection.hull_points(rng.uniform(-0.5, 0.5, (rng.integers(5, 12), 2)) * (1, width))
    outline = CrossSection.square((1, width * rng.uniform(0.4, 1)), True)
    for _ in range(rng.integers(4)):
        rectangle = CrossSection.square(rng.uniform(0.1, 0.6, 2), True).rotate(rng.choice([0, 0, 0, 30, 45]))
        rectangle = rectangle.translate(rng.uniform(-0.45, 0.45, 2) * (1, width))
        outline = outline + rectangle if rng.random() < 0.6 else outline - rectangle
    corner_radius = rng.uniform(0.01, 0.05)
    return outline.offset(corner_radius, quality=HOLE_SEGMENT_COUNT) if rng.random() < 0.5 else outline


def _generate_plate(rng: np.random.Generator) -> Manifold:
    thickness = np.exp(rng.uniform(np.log(0.02), np.log(0.3)))
    plate = _generate_outline(rng).extrude(thickness)
    for _ in range(rng.integers(4)):
        feature = _generate_outline(rng).scale([rng.uniform(0.1, 0.6)] * 2).extrude(rng.uniform(0.03, 0.3))
        feature = feature.translate((*rng.uniform(-0.3, 0.3, 2) * rng.integers(2), thickness * rng.uniform(0.3, 0.9)))
        plate = plate + feature if rng.random() < 0.6 else plate - feature
    return _drill_holes(rng, plate, axes=(2,))


def _generate_bracket(rng: np.random.Generator) -> Manifold:
    """Bend a sheet along parallel lines, as for an L, U or Z bracket."""
    thickness = np.exp(rng.uniform(np.log(0.012), np.log(0.1)))
    width = rng.uniform(0.2, 0.9)
    bracket = Manifold()
    start = np.zeros(3)
    angle = 0.0
    flange_lengths = rng.uniform(0.15, 0.7, rng.integers(2, 6))
    if rng.random() < 0.3:
        flange_lengths = (flange_lengths + flange_lengths[::-1]) / 2
    for length in flange_lengths:
        flange_width = width * rng.choice([1, 1, rng.uniform(0.4, 1)])
        flange = Manifold.cube((length + thickness, thickness, flange_width), True).translate((length / 2, 0, 0))
        bracket += flange.rotate((0, 0, angle)).translate(start)
        start += length * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle)), 0])
        angle += rng.choice([90, 90, 90, -90, -90, 45, -30])
    if rng.random() < 0.3:
        bracket += bracket.hull() ^ Manifold.cube((4, 4, thickness), True).translate((0, 0, rng.choice([0, width / 3])))
    return _drill_holes(rng, bracket, axes=(0, 1))


def _generate_shaft(rng: np.random.Generator) -> Manifold:
    """Stack coaxial cylinders, cones and hexagons, as for a shaft, a bolt, a bushing or a fitting."""
    max_radius = np.exp(rng.uniform(np.log(0.1), np.log(0.7)))
    lengths = rng.dirichlet(np.full(rng.integers(1, 6), 2))
    radii = max_radius * rng.uniform(0.4, 1, len(lengths))
    shaft = Manifold()
    for radius, length, end in zip(radii, lengths, np.cumsum(lengths), strict=True):
        end_radius = radius * rng.choice([1, 1, rng.uniform(0.6, 1.3)])
        segment = Manifold.cylinder(length + 1e-3, radius, end_radius, rng.choice([*[CIRCLE_SEGMENT_COUNT] * 5, 6]))
        shaft += segment.translate((0, 0, end - length))
    if rng.random() < 0.25:
        shaft -= shaft.scale((0.9, 0.9, 1)).translate((0, 0, 0.04))
    elif rng.random() < 0.5:
        shaft -= Manifold.cylinder(4, radii.min() * rng.uniform(0.3, 0.85), -1, CIRCLE_SEGMENT_COUNT, True)
    if rng.random() < 0.3:
        shaft = _attach_ports(rng, shaft)
    return _drill_holes(rng, shaft, axes=(0, 2)) if rng.random() < 0.4 else shaft


def _generate_housing(rng: np.random.Generator) -> Manifold:
    outline = _generate_outline(rng)
    height = rng.uniform(0.15, 0.8)
    housing = _attach_ports(rng, outline.extrude(height))
    if rng.random() < 0.4:
        housing += outline.offset(rng.uniform(0.05, 0.15), quality=HOLE_SEGMENT_COUNT).extrude(rng.uniform(0.02, 0.08))
    if rng.random() < 0.6:
        wall = rng.uniform(0.015, 0.08)
        housing -= outline.offset(-wall, quality=HOLE_SEGMENT_COUNT).extrude(2).translate((0, 0, wall))
    return _drill_holes(rng, housing, axes=(0, 1, 2))


def _generate_free_form(rng: np.random.Generator) -> Manifold:
    """Join convex hulls of ellipsoids, as for a cast or molded part."""
    extent = rng.uniform(0.2, 0.5, 3)
    centers = [np.zeros(3)]
    ellipsoids = [Manifold.sphere(rng.uniform(0.1, 0.25), 20).scale(rng.uniform(0.6, 1.3, 3))]
    part = ellipsoids[0]
    for _ in range(rng.integers(3, 8)):
        parent_index = rng.integers(len(centers))
        centers.append(centers[parent_index] + rng.uniform(-1, 1, 3) * extent)
        ellipsoid = Manifold.sphere(rng.uniform(0.04, 0.2), 12).scale(rng.uniform(0.6, 1.3, 3))
        ellipsoids.append(ellipsoid.translate(centers[-1]))
        part += (ellipsoids[-1] + ellipsoids[parent_index]).hull() if rng.random() < 0.6 else ellipsoids[-1]
    return part + part.mirror((0, 1, 0)) if rng.random() < 0.5 else part


def _attach_ports(rng: np.random.Generator, solid: Manifold) -> Manifold:
    """Add cylinders and blocks that protrude along x or y."""
    lower, upper = np.reshape(solid.bounding_box(), (2, 3))
    for _ in range(rng.integers(4)):
        port = Manifold.cylinder(rng.uniform(0.2, 0.7), rng.uniform(0.05, 0.18), -1, rng.choice([4, 6, 16, 16]))
        port = port.rotate((0, 0, 45)).rotate((0, 90, 90 * rng.integers(4)))
        solid += port.translate((rng.uniform(lower[0], upper[0]) / 2, 0, rng.uniform(lower[2], upper[2])))
    return solid


def _drill_holes(rng: np.random.Generator, solid: Manifold, axes: tuple[int, ...]) -> Manifold:
    """Subtract holes and slots along some of the coordinate `axes`, singly, in mirrored pairs or in bolt circles."""
    lower, upper = np.reshape(solid.bounding_box(), (2, 3))
    center = (lower + upper) / 2
    solid = solid.translate(-center)
    for _ in range(rng.integers(6)):
        axis = rng.choice(axes)
        profile = CrossSection.circle(np.exp(rng.uniform(np.log(0.02), np.log(0.13))), HOLE_SEGMENT_COUNT)
        if rng.random() < 0.25:
            profile = (profile + profile.translate(rng.permutation([rng.uniform(0.05, 0.3), 0]))).hull()
        hole = profile.extrude(4).translate((0, 0, -2)).rotate(((0, 90, 0), (90, 0, 0), (0, 0, 0))[axis])
        hole = hole.translate(rng.uniform(-0.42, 0.42, 3) * (upper - lower) * (rng.random() < 0.85))
        copy_count = rng.choice(BOLT_COUNTS) if axis == 2 and rng.random() < 0.3 else 1
        for angle in np.arange(copy_count) * 360 / copy_count:
            solid -= hole.rotate((0, 0, angle))
        if rng.random() < 0.3:
            solid -= hole.mirror(np.eye(3)[(axis + 1) % 3])
    return solid
