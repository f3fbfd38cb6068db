import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rscs6d_runtime.bundle import archive as archive_module
from rscs6d_runtime.bundle.archive import read_bundle, write_bundle
from rscs6d_runtime.errors import BundleError, InputError
from tests.support.toy_bundle import LOCATE_GRAPH, make_toy_bundle


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("mes modèles") / "toy.rscs6d"
    write_bundle(path, make_toy_bundle())
    return path


def repack_archive(source, target, replacements, compression=zipfile.ZIP_STORED):
    """Copy a zip file, with the members in `replacements` added, replaced or, if None, removed."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(target, "w", compression) as copy:
        members = {name: original.read(name) for name in original.namelist()} | replacements
        for name, data in members.items():
            if data is not None:
                copy.writestr(name, data)
    return target


def read_manifest_json(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))


def test_bundle_round_trips(bundle_path):
    original = make_toy_bundle()
    bundle = read_bundle(bundle_path)
    assert bundle.graphs == original.graphs
    assert bundle.manifest.objects == original.manifest.objects
    assert bundle.manifest.stages == original.manifest.stages
    np.testing.assert_array_equal(bundle.meshes[7].vertices, original.meshes[7].vertices)
    np.testing.assert_array_equal(bundle.meshes[7].faces, original.meshes[7].faces)
    (frame,) = bundle.reference_frames[:5]
    np.testing.assert_array_equal(frame.rgb, original.reference_frames[0].rgb)
    np.testing.assert_array_equal(frame.depth_metres(), original.reference_frames[0].depth_metres())


def test_id_and_bytes_are_determined_by_the_contents(bundle_path, tmp_path):
    write_bundle(tmp_path / "same", read_bundle(bundle_path))
    assert (tmp_path / "same").read_bytes() == bundle_path.read_bytes()
    other = write_bundle(tmp_path / "other", make_toy_bundle(locate=LOCATE_GRAPH.replace("ReduceMean", "ReduceMax")))
    assert other.id == read_bundle(tmp_path / "other").manifest.id != read_bundle(bundle_path).manifest.id


def test_existing_bundle_is_not_overwritten(bundle_path):
    with pytest.raises(InputError, match="already exists"):
        write_bundle(bundle_path, make_toy_bundle())


def test_reference_frame_with_float_depth_is_rejected(tmp_path):
    bundle = make_toy_bundle()
    frame = replace(bundle.reference_frames[0], depth=np.ones((48, 64), np.float32), depth_scale=None)
    with pytest.raises(InputError, match="uint16"):
        write_bundle(tmp_path / "bundle", replace(bundle, reference_frames=[frame]))


def test_errors_for_a_directory_and_a_missing_file_name_the_fix(tmp_path):
    for path in (tmp_path, tmp_path / "absent.rscs6d"):
        with pytest.raises(InputError, match="rscs6d export"):
            read_bundle(path)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"manifest.json": None}, "lacks manifest.json"),
        ({"manifest.json": "[]"}, "corrupt"),
        ({"manifest.json": '{"format_version": 1}'}, "missing required field"),
        ({"manifest.json": '{"format_version": 3, "objects": "a new layout"}'}, "version 3.*Upgrade"),
        ({"graphs/locate.onnx": None}, "lacks graphs/locate.onnx"),
        ({"graphs/locate.onnx": b"other"}, "graphs/locate.onnx does not match its checksum"),
    ],
)
def test_error_names_the_invalid_member(bundle_path, tmp_path, replacements, message):
    with pytest.raises(BundleError, match=message):
        read_bundle(repack_archive(bundle_path, tmp_path / "bundle", replacements))


def test_unlisted_members_are_ignored_and_not_extracted(bundle_path, tmp_path):
    unlisted = {"../unlisted": b"x", "__MACOSX/._manifest.json": b"x"}
    assert read_bundle(repack_archive(bundle_path, tmp_path / "bundle", unlisted)).graphs == make_toy_bundle().graphs
    assert not (tmp_path.parent / "unlisted").exists()


def test_size_limit_applies_to_the_unpacked_size(bundle_path, tmp_path, monkeypatch):
    monkeypatch.setattr(archive_module, "MAX_UNPACKED_BYTES", 1 << 20)
    path = repack_archive(bundle_path, tmp_path / "bundle", {"padding": bytes(2 << 20)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(BundleError, match="limit of 1 MiB"):
        read_bundle(path)


@given(st.data())
def test_corruption_is_reported_or_leaves_the_contents_unchanged(bundle_path, data):
    content = bytearray(bundle_path.read_bytes())
    index = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 500, len(content) - 1))
    content[index] ^= data.draw(st.integers(1, 255))
    corrupt_path = bundle_path.with_name("corrupt")
    corrupt_path.write_bytes(data.draw(st.sampled_from([content, content[:index]])))
    try:
        bundle = read_bundle(corrupt_path)
    except BundleError:
        return
    original = read_bundle(bundle_path)
    assert (bundle.manifest, bundle.graphs) == (original.manifest, original.graphs)


def test_manifest_is_json_with_a_checksum_for_every_member(bundle_path):
    with zipfile.ZipFile(bundle_path) as archive:
        assert set(archive.namelist()) == {"manifest.json", *read_manifest_json(bundle_path)["checksums"]}


def test_manifest_keeps_the_version_1_keys(bundle_path):
    manifest = read_manifest_json(bundle_path)
    assert list(manifest["checks"][0]) == ["intrinsics", "depth_scale", "poses"]
    assert list(manifest["settings"]) == ["focal", "min_score", "min_color_score", "center_step"]
    assert list(manifest["tolerances"]) == ["mm", "degrees", "score", "changed"]
