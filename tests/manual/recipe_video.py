"""The files and the model of "Video classification" in docs/video.md."""

from tests.video.videos import write_video_folder


def prepare(folder):
    from transformers import VideoMAEConfig, VideoMAEModel

    write_video_folder(folder / "videos", each=12, count=20)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = VideoMAEConfig(patch_size=56, tubelet_size=8, **sizes)
    VideoMAEModel(config).save_pretrained(folder / "MCG-NJU/videomae-base")  # It is taken before the Hub is asked.
    return folder
