import numpy as np
import pytest

from specarm._files.archive import read_archive, write_archive
from specarm._files.atomic import remove_partials, replacing


def test_round_trip_under_the_name_given(tmp_path):
    write_archive(tmp_path / "run.state", "filter", 3, {"mean": np.arange(4.0), "file": "Größe", "time": 2.5})
    entries = read_archive(tmp_path / "run.state", "filter", {3: dict})
    assert [p.name for p in tmp_path.iterdir()] == ["run.state"]
    assert (str(entries["file"]), float(entries["time"])) == ("Größe", 2.5)
    np.testing.assert_array_equal(np.load(tmp_path / "run.state")["mean"], [0, 1, 2, 3])


def test_every_cut_is_refused_by_name(tmp_path):
    file = tmp_path / "run.state"
    write_archive(file, "filter", 1, {"mean": np.arange(40.0)})
    whole = file.read_bytes()
    for size in range(0, len(whole), 37):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"run\.state: not a specarm checkpoint"):
            read_archive(file, "filter", {1: dict})


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "other.npz", mean=np.ones(3))
    np.savez(tmp_path / "objects.npz", specarm_kind="filter", specarm_version=1, mean=np.array([{}]))
    write_archive(tmp_path / "drift.npz", "drift", 1, {})
    for name, cause in [("other", "not a specarm"), ("objects", "allow_pickle=False"), ("drift", "kind 'drift'")]:
        with pytest.raises(ValueError, match=f"{name}.npz.*{cause}"):
            read_archive(tmp_path / f"{name}.npz", "filter", {1: dict})


def test_an_older_version_is_upgraded_and_a_newer_one_refused(tmp_path):
    versions = {1: lambda entries: {"mean": entries["sum"] / 2}, 2: dict}
    for version, entries in [(1, {"sum": 6}), (2, {"mean": 3}), (3, {})]:
        write_archive(tmp_path / f"v{version}", "filter", version, entries)
    assert [read_archive(tmp_path / name, "filter", versions) for name in ("v1", "v2")] == [{"mean": 3}] * 2
    with pytest.raises(ValueError, match=r"version 3.*up to 2"):
        read_archive(tmp_path / "v3", "filter", versions)


def test_objects_are_not_saved(tmp_path):
    with pytest.raises(TypeError, match="'notes' holds Python objects"):
        write_archive(tmp_path / "run.state", "filter", 1, {"notes": {"a": 1}})
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(tmp_path):
    file = tmp_path / "result"
    file.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(file) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == b"old"


def test_links_and_permissions_survive(tmp_path):
    file, link = tmp_path / "result", tmp_path / "link"
    file.write_bytes(b"old")
    file.chmod(0o640)
    link.symlink_to(file)
    with replacing(link) as stream:
        stream.write(b"new")
    assert (link.is_symlink(), file.read_bytes(), file.stat().st_mode & 0o777) == (True, b"new", 0o640)


def test_only_partial_files_are_swept(tmp_path):
    for name in [".r[1].0123456789ab.part", ".r[1].notes.part", "r[1]"]:
        (tmp_path / name).touch()
    remove_partials(tmp_path / "r[1]")
    assert sorted(p.name for p in tmp_path.iterdir()) == [".r[1].notes.part", "r[1]"]
