"""Images in one folder a class."""

from feedline._sources.class_folder import ClassFolder

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".gif"),
    *(".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)


class ImageFolder(ClassFolder):
    """`{"image", "label", "path"}` for each image below `root/<class>/`."""

    tag = "ImageFolder"
    field = "image"
    suffixes = IMAGE_SUFFIXES
    noun = "images"
