"""The code of docs/video.md that is no recipe."""

from tests.cli.data import write_tar
from tests.manual.pages import blocks_of
from tests.manual.running import run
from tests.video.videos import encoded, write_video_folder


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video_folder(tmp_path / "videos", each=1, count=2)
    (tmp_path / "clips.csv").write_text("name,label\njump/0.mp4,0\n")
    (tmp_path / "video-shards").mkdir()
    write_tar(tmp_path / "video-shards/0.tar", {"0.mp4": encoded(count=2)})
    assert run("video", {}, blocks_of("video")[1:])
