"""The first pick in each real frame of a BOP dataset, from the bundle's own poses, with suction on each flat face.

    python benchmarks/dataset_picks.py BUNDLE DATASET

The labels only judge the picks. It prints one line of JSON for each frame, and the totals. The exit status is 1 unless
every frame's first pick has a correct pose, on a part that the other labeled parts do not cover.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import cyclopts
import numpy as np
import trimesh

import rscs6d
from rscs6d.console import print_json
from rscs6d_runtime.geometry.transforms import transform_points
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD, compute_add_distance
from rscs6d_scenes.datasets.bop import GroundTruthInstance, load_model_mesh, read_models, read_split
from rscs6d_scenes.meshes.mesh import Mesh
from rscs6d_scenes.rendering.rasterizer import render_depth

MAX_COVERED_FRACTION = 0.01
"""Of a part's silhouette. The labels of parts that only touch overlap by a few pixels."""

# Lengths are meters.
CUP_RADIUS = 0.005
RASTER_CELL_SIZE = 0.00025
GRIPPER = rscs6d.Gripper(
    cylinders=(
        rscs6d.GripperCylinder(radius=CUP_RADIUS, length=0.1, center=(0, 0, -0.05)),
        rscs6d.GripperCylinder(radius=0.02, length=0.06, center=(0, 0, -0.13)),
    )
)


def main(bundle: Path, dataset: Path, /) -> None:
    """Plan and judge the first pick of each test frame."""
    estimator = rscs6d.PoseEstimator(bundle)
    models = read_models(dataset, [info.id for info in estimator.objects])
    meshes = {model.id: load_model_mesh(model) for model in models}
    grasps = [grasp for object_id, mesh in meshes.items() for grasp in generate_suction_grasps(mesh, object_id)]
    images = read_split(dataset)
    passed_count = 0
    for image in images:
        frame = image.read_frame()
        poses = estimator(frame)
        picks = rscs6d.plan_picks(poses, frame, grasps, GRIPPER)
        verdict = judge_pick(picks[0], image.instances or (), meshes, frame.intrinsics) if picks else {"passed": False}
        passed_count += verdict["passed"]
        print_json({"image_id": image.image_id, "pose_count": len(poses), "status": picks.status, **verdict})
    print_json({"grasp_count": len(grasps), "frame_count": len(images), "passed_count": passed_count})
    raise SystemExit(0 if passed_count == len(images) else 1)


def generate_suction_grasps(mesh: Mesh, object_id: int) -> Iterator[rscs6d.Grasp]:
    """Yield a grasp for each flat face on which the cup fits, at the point that is farthest from the face's edges."""
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces)
    for faces, normal, origin in zip(surface.facets, surface.facets_normal, surface.facets_origin, strict=True):
        T_plane_object = trimesh.geometry.plane_transform(origin, normal)
        triangles = transform_points(T_plane_object, surface.triangles[faces])[..., :2] / RASTER_CELL_SIZE
        corner = triangles.min(axis=(0, 1)) - 1
        cells = np.rint(triangles - corner).astype(np.int32)
        mask = np.zeros(cells.max(axis=(0, 1))[::-1] + 2, np.uint8)
        for triangle in cells:
            cv2.fillConvexPoly(mask, triangle, (1,))
        _, radius, _, cell = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE))
        if radius * RASTER_CELL_SIZE >= CUP_RADIUS:
            position = transform_points(np.linalg.inv(T_plane_object), (*(cell + corner) * RASTER_CELL_SIZE, 0))
            yield rscs6d.Grasp(position=position, approach=-normal, object=object_id)


def judge_pick(
    pick: rscs6d.Pick,
    instances: Sequence[GroundTruthInstance],
    meshes: Mapping[int, Mesh],
    intrinsics: rscs6d.Intrinsics,
) -> dict:
    """Compare a pick's pose with the nearest label of its object, and measure how much the other labels cover it."""
    pose = pick.pose
    vertices = meshes[pose.object_id].vertices
    distances = {
        instance: compute_add_distance(instance.T_camera_object, pose.T_camera_object, vertices, pose.object.symmetry)
        for instance in instances
        if instance.object_id == pose.object_id
    }
    if not distances:
        return {"object_id": pose.object_id, "passed": False}
    nearest = min(distances, key=distances.__getitem__)
    depths = {each: render_depth(meshes[each.object_id], each.T_camera_object, intrinsics) for each in instances}
    silhouette = depths[nearest] > 0
    all_depths = np.array([depth[silhouette] for depth in depths.values()])
    covered_fraction = float(((all_depths > 0) & (all_depths < depths[nearest][silhouette])).any(axis=0).mean())
    is_correct = distances[nearest] < CORRECT_ADD_THRESHOLD * pose.object.diameter
    return {
        "object_id": pose.object_id,
        "add_mm": round(1000 * distances[nearest], 1),
        "covered_fraction": round(covered_fraction, 3),
        "passed": is_correct and covered_fraction <= MAX_COVERED_FRACTION,
    }


if __name__ == "__main__":
    cyclopts.run(main)
