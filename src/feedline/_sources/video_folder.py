"""Videos in one folder a class."""

from feedline._sources.class_folder import ClassFolder

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".flv", ".wmv", ".ogv"),
)


class VideoFolder(ClassFolder):
    """`{"video", "label", "path"}` for each video below `root/<class>/`."""

    tag = "VideoFolder"
    field = "video"
    suffixes = VIDEO_SUFFIXES
    noun = "videos"
