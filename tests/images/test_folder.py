import os

import pytest
from PIL import Image

from litefuse import InputError
from litefuse.images import find_images


def test_what_counts_as_an_image(tmp_path):
    for name in ["cats", ".thumbnails", "album.jpg"]:
        (tmp_path / name).mkdir()
    images = ["B.JPG", "a.png", "album.jpg/c.Jpeg", "cats/a.png", "download?id=7", "phone.HEIC"]
    for name in [*images, "._a.png", ".thumbnails/a.png"]:
        Image.new("L", (1, 1)).save(tmp_path / name, "PNG")
    (tmp_path / "labels.txt").write_text("cat")
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "cats" / "up").symlink_to(tmp_path)
    (tmp_path / "linked").symlink_to(tmp_path / "cats")
    (tmp_path / "lost.png").symlink_to("nowhere")
    (tmp_path / "circle").symlink_to("circle")

    listing = find_images(tmp_path)
    assert listing.names == sorted([*images, "linked/a.png", "lost.png"])
    assert (listing.hidden, listing.others, listing.unreadable) == (2, 3, {})


def test_a_folder_that_cannot_be_listed(tmp_path, monkeypatch):
    (tmp_path / "locked").mkdir()
    (tmp_path / "a.png").touch()
    scandir = os.scandir

    def guarded(path):  # permissions don't hold for root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    listing = find_images(tmp_path)
    assert listing.names == ["a.png"]
    assert listing.unreadable == {"locked/": f"can't list {tmp_path}/locked/: Permission denied"}
    with pytest.raises(InputError, match="Permission denied"):
        find_images(tmp_path / "locked")
